/* A program with settings of its own, which makes the calls that its arguments name:
 *
 *     set|set_number|add NAME VALUE | unset NAME | number NAME | text NAME | left | new | plan | ...
 *
 * It prints a JSON array for each, of the call, its result and the message, and one for each callback. It
 * aborts if a call leaves its settings changed. */
#include <assert.h>
#include <fenv.h>
#include <heft.h>
#include <jansson.h>
#include <locale.h>
#include <omp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOST_THREADS 3

static HeftRun *run;
static char decimal_mark;

static char current_decimal_mark(void)
{
    char text[8];
    snprintf(text, sizeof text, "%.1f", 0.5);
    return text[1];
}

static void print(const char *call, json_t *result, const char *message)
{
    json_t *line = json_pack("[s, o?, s]", call, result, message);
    json_dumpf(line, stdout, 0);
    putchar('\n');
    json_decref(line);
}

static void print_note(void *context, const char *text)
{
    assert(current_decimal_mark() == decimal_mark);
    print("note", json_integer(heft_plan(context)), text);
}

static void print_progress(void *context, const char *what, int64_t done, int64_t total)
{
    assert(context == run && current_decimal_mark() == decimal_mark);
    print("progress", json_pack("[I, I]", (json_int_t)done, (json_int_t)total), what);
}

static void renew(void)
{
    heft_destroy(run);
    run = heft_create();
    heft_on_note(run, print_note, run);
    heft_on_progress(run, print_progress, run);
}

static bool is(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static HeftStatus set_number(const char *name, const char *number)
{
    json_t *value = json_loads(number, JSON_DECODE_ANY, NULL);
    HeftStatus status = heft_set_number(run, name, json_number_value(value));
    json_decref(value);
    return status;
}

/* Moves `*last` past the call's arguments. NaN and a null text give null. */
static json_t *make_call(char ***last)
{
    static const struct {
        const char *name;
        HeftStatus (*call)(HeftRun *);
    } plain[] = {{"plan", heft_plan},         {"start", heft_start},           {"step", heft_step},
                 {"evaluate", heft_evaluate}, {"checkpoint", heft_checkpoint}, {"save", heft_save}};
    const char *call = **last;
    for (size_t i = 0; i < sizeof plain / sizeof *plain; i++)
        if (is(call, plain[i].name))
            return json_integer(plain[i].call(run));
    if (is(call, "left"))
        return json_integer(heft_steps_left(run));
    if (is(call, "new")) {
        renew();
        return json_integer(HEFT_OK);
    }
    const char *name = *++*last;
    if (is(call, "number"))
        return json_real(heft_number(run, name));
    if (is(call, "text"))
        return json_string(heft_text(run, name));
    if (is(call, "unset"))
        return json_integer(heft_set(run, name, NULL));
    const char *value = *++*last;
    if (is(call, "add"))
        return json_integer(heft_add(run, name, value));
    return json_integer(is(call, "set") ? heft_set(run, name, value) : set_number(name, value));
}

/* Two bits for each of the standard signals: whether it has the default action, and whether it is ignored. */
static uint64_t signal_actions(void)
{
    uint64_t bits = 0;
    for (int number = 1; number < 32; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        bits = bits << 2 | (action.sa_handler == SIG_DFL) << 1 | (action.sa_handler == SIG_IGN);
    }
    return bits;
}

int main(int count, char **arguments)
{
    const char *locales = getenv("HOST_LOCALES");
    if (locales) /* not from the start, since a library's newlocale() then leaks in glibc */
        setenv("LOCPATH", locales, 1);
    setlocale(LC_NUMERIC, "");
    unsetenv("LOCPATH");
    decimal_mark = current_decimal_mark();
    print("mark", json_stringn(&decimal_mark, 1), heft_version());
    omp_set_num_threads(HOST_THREADS);
    uint64_t actions = signal_actions();
    renew();
    for (char **word = arguments + 1; word < arguments + count; word++) {
        const char *call = *word;
        int rounding = is(call, "set_number") ? FE_TONEAREST : FE_UPWARD; /* that one reads a number here */
        fesetround(rounding);
        json_t *result = make_call(&word);
        assert(fegetround() == rounding && omp_get_max_threads() == HOST_THREADS);
        assert(current_decimal_mark() == decimal_mark && signal_actions() == actions);
        fesetround(FE_TONEAREST);
        print(call, result, heft_message(run));
    }
    heft_destroy(run);
    return 0;
}
