/* Notes, progress and JSON. Of several ranks, the first shows all that they have in common. */
#include "tools/cli/console/console.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utf8proc.h>

#include "tools/cli/console/signals.h"
#include "tools/launch/launch.h"
#include "tools/train/result/summary.h"

#define TERMINAL_INTERVAL 0.1 /* seconds between status lines */
#define LOG_INTERVAL 10.0

static bool status_showing;

/* `kept` lists the control characters that may pass. */
static void print_escaped(FILE *to, const char *text, const char *kept)
{
    while (*text) {
        utf8proc_int32_t character;
        utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &character);
        bool plain =
            size > 0 && (utf8proc_category(character) != UTF8PROC_CATEGORY_CC || strchr(kept, *text));
        if (plain)
            fwrite(text, 1, size, to);
        else
            fprintf(to, "\\x%02x", (unsigned char)*text);
        text += plain ? size : 1;
    }
}

static void put(const char *text, size_t size)
{
    if (!relay_take(text, size))
        fwrite(text, 1, size, stderr);
}

/* In one write, since other ranks may be printing too. */
static void put_escaped(const char *prefix, const char *text, const char *end)
{
    char *whole = NULL;
    size_t size = 0;
    FILE *memory = open_memstream(&whole, &size), *to = memory ? memory : stderr;
    fputs(prefix, to);
    print_escaped(to, text, end);
    fputs(end, to);
    if (memory && fclose(memory) == 0)
        put(whole, size);
    free(whole);
}

void clear_status(void)
{
    static const char erase[] = "\r\033[K";
    fflush(stdout);
    if (status_showing)
        put(erase, strlen(erase));
    status_showing = false;
}

void show_status(bool final, const char *format, ...)
{
    static double last_shown = -LOG_INTERVAL;
    bool terminal = isatty(STDERR_FILENO);
    double now = seconds_now();
    bool due = now - last_shown >= (terminal ? TERMINAL_INTERVAL : LOG_INTERVAL) && !relay_is_behind();
    if (!launch_is_rank_0() || !(final || due))
        return;
    last_shown = final ? -LOG_INTERVAL : now;

    char line[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    clear_status();
    status_showing = terminal && !final;
    struct winsize window = {0}; /* a line that wrapped could not be replaced */
    if (status_showing && ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0)
        line[MIN((size_t)window.ws_col, sizeof line) - 1] = '\0';
    if (status_showing)
        put_escaped("", line, "");
    else
        print_message("", line);
}

void print_plain(FILE *to, const char *text)
{
    print_escaped(to, text, "");
}

void print_prose(FILE *to, const char *text)
{
    print_escaped(to, text, "\n\t");
}

void print_line(FILE *to, const char *format, ...)
{
    char line[2 * sizeof(Path)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    print_plain(to, line);
    fputc('\n', to);
}

bool takes_colour(FILE *stream)
{
    const char *refusal = getenv("NO_COLOR");
    return isatty(fileno(stream)) && !(refusal && *refusal) && !text_equal(getenv("TERM"), "dumb");
}

void print_message(const char *prefix, const char *text)
{
    if (!launch_is_rank_0() || launch_role() == SUPERVISOR) /* rank 0's line may be showing */
        status_showing = isatty(STDERR_FILENO);
    clear_status();
    put_escaped(prefix, text, "\n");
}

static void print_said(void *context, Message message)
{
    (void)context;
    if (!message.own && !launch_is_rank_0())
        return;
    Ranks world = launch_process().world;
    Path rank = message.own && world.count > 1 ? path_format("rank %d: ", world.own) : (Path){""};
    print_message(path_format("%s: %s", message.warns ? "warning" : "note", rank.text).text, message.text);
}

static void print_progress(void *context, const char *what, int64_t done, int64_t total)
{
    (void)context;
    static const char full[] = "########################";
    int width = (int)strlen(full), filled = total > 0 ? (int)(MIN(done, total) * width / total) : 0;
    show_status(done == total, "[%-*.*s] %.0f of %.0f MiB  %s", width, filled, full, (double)done / MIB,
                (double)total / MIB, what);
}

static Warnings warnings;
const Reporter CONSOLE = {print_said, print_progress, NULL, &warnings};

FILE *text_stream(const Options *options)
{
    static FILE *nowhere;
    if (!launch_is_rank_0() && (nowhere || (nowhere = fopen("/dev/null", "we"))))
        return nowhere;
    clear_status();
    return options->json ? stderr : stdout;
}

void print_json(const json_t *object)
{
    if (!launch_is_rank_0())
        return;
    clear_status();
    json_t *whole = json_copy((json_t *)object);
    if (json_is_object(whole) && !json_object_get(whole, "warnings")) /* a run's summary has its own */
        json_object_set_new(whole, "warnings", warnings_json(&CONSOLE));
    json_dumpf(whole, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    json_decref(whole);
    putchar('\n');
}

json_t *ids_json(const int32_t *ids, int64_t count)
{
    json_t *array = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(array, json_integer(ids[i]));
    return array;
}

double number_in(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}
