/* A chat: at a terminal, or with a message on each line of a pipe. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/cli/generate.h"
#include "tools/cli/dialogue.h"

#define MESSAGE_LIMIT (1 * MIB)
#define TERMINAL_LINE 4095 /* Linux drops what is typed past it */
#define QUOTES "\"\"\""
#define HELP                                                                                                 \
    "Put " QUOTES " before and after a message of several lines. /clear forgets the chat so far.\n"          \
    "Ctrl-C stops an answer. Ctrl-D or /exit ends the chat."

typedef struct {
    Job *job;
    Dialogue dialogue;
    bool at_terminal;
    SpanBuffer typed;
    int64_t lines, refused;
    json_t *turns; /* with --json */
} Chat;

static atomic_bool interrupted;

static void on_interrupt(int number)
{
    (void)number;
    interrupted = true;
}

static bool was_interrupted(void)
{
    return interrupted;
}

/* Ctrl-C should break off a read, but never a write. In a pipe it ends heft, as it does any filter. */
static void catch_interrupt(const Chat *chat, int flags)
{
    interrupted = false;
    if (chat->at_terminal)
        sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = flags}, NULL);
}

/* Appends a line to what was typed, without its end. `more` is false once the input is over. */
static Status read_line(Chat *chat, const char *prompt, bool *more)
{
    SpanBuffer *typed = &chat->typed;
    int64_t start = typed->count;
    fputs(chat->at_terminal ? prompt : "", stderr);
    chat->lines++;
    int c;
    while ((c = getchar()) != EOF && c != '\n' && typed->count <= MESSAGE_LIMIT)
        ARRAY_PUSH(typed, (char)c);
    if (typed->count > MESSAGE_LIMIT)
        return FAIL("line %lld: a message is over the limit of %lld MiB; shorten it", (long long)chat->lines,
                    (long long)(MESSAGE_LIMIT / MIB));
    if (ferror(stdin) && errno != EINTR)
        return FAIL("cannot read standard input: %s", strerror(errno));
    *more = !feof(stdin);
    clearerr(stdin);
    fputs(chat->at_terminal && c == EOF ? "\n" : "", stderr);
    if (chat->at_terminal && typed->count - start == TERMINAL_LINE)
        report_note(&CONSOLE, "a terminal keeps only %d bytes of a line; break a longer one up",
                    TERMINAL_LINE);
    if (typed->count > start && typed->items[typed->count - 1] == '\r')
        typed->count--;
    return STATUS_OK;
}

static Span without_prefix(Span text, const char *prefix)
{
    return span_starts_with(text, span_of(prefix)) ? span_slice(text, span_of(prefix).size, text.size) : text;
}

static Span without_suffix(Span text, const char *suffix)
{
    return span_ends_with(text, span_of(suffix)) ? span_slice(text, 0, text.size - span_of(suffix).size)
                                                 : text;
}

static Span typed_text(const Chat *chat)
{
    return chat->typed.count ? without_prefix(SPAN_OF_BUFFER(chat->typed), BYTE_ORDER_MARK) : span_of("");
}

static bool is_quoted(const Chat *chat)
{
    return span_starts_with(typed_text(chat), span_of(QUOTES));
}

/* A line, or the lines between quotes. Ctrl-C empties it. */
static Status read_message(Chat *chat, Span *message, bool *more)
{
    catch_interrupt(chat, 0);
    chat->typed.count = 0;
    TRY(read_line(chat, "> ", more));
    while (*more && !interrupted && is_quoted(chat) &&
           !span_ends_with(without_prefix(typed_text(chat), QUOTES), span_of(QUOTES))) {
        ARRAY_PUSH(&chat->typed, '\n');
        TRY(read_line(chat, "| ", more));
    }
    if (interrupted) {
        chat->typed.count = 0;
        print_message("", "Ctrl-D or /exit ends the chat.");
    }
    *message = typed_text(chat);
    if (is_quoted(chat)) {
        Span inside = without_suffix(without_prefix(*message, QUOTES), QUOTES);
        *message = without_suffix(without_prefix(inside, "\n"), "\n");
    }
    return STATUS_OK;
}

static bool is_made_of(Span text, const char *characters)
{
    for (int64_t i = 0; i < text.size; i++)
        if (!text.bytes[i] || !strchr(characters, text.bytes[i]))
            return false;
    return true;
}

static Status answer(Chat *chat, Span question)
{
    Dialogue *dialogue = &chat->dialogue;
    const Generation *g = &dialogue->generation;
    catch_interrupt(chat, SA_RESTART);
    if (dialogue_ask(chat->job, dialogue, question) != STATUS_OK) {
        Path place = chat->at_terminal ? (Path){""} : path_format("line %lld: ", (long long)chat->lines);
        print_message(path_format("heft: %s", place.text).text, status_message());
        chat->refused++;
        return STATUS_OK;
    }
    FILE *to = !chat->turns ? stdout : chat->at_terminal ? stderr : NULL;
    TRY(dialogue_answer(chat->job, dialogue, &(Listener){to ? print_piece : NULL, was_interrupted, to}));
    if (to)
        print_piece(to, "\n");
    generation_note_ending(chat->job, g);
    fputs(chat->at_terminal ? "\n" : "", stderr);
    if (chat->turns) {
        json_t *turn =
            json_pack("{s:s%, s:I, s:I}", "prompt", question.bytes, (size_t)question.size, "reused_tokens",
                      (json_int_t)g->reused, "dropped_exchanges", (json_int_t)dialogue->dropped);
        json_object_update_new(turn, generation_json(g));
        json_array_append_new(chat->turns, turn);
    }
    return STATUS_OK;
}

/* A slash and one word. A path, a sentence or anything in quotes is a message. */
static bool find_command(const Chat *chat, Span message, Path *word)
{
    while (span_ends_with(message, span_of(" ")))
        message.size--;
    *word = path_format("%.*s", (int)message.size, message.bytes);
    return !is_quoted(chat) && word->text[0] == '/' &&
           is_made_of(without_prefix(message, "/"), "abcdefghijklmnopqrstuvwxyz?");
}

static void obey(Chat *chat, const char *command, bool *more)
{
    if (text_equal(command, "/exit") || text_equal(command, "/quit") || text_equal(command, "/bye")) {
        *more = false;
    } else if (text_equal(command, "/clear")) {
        dialogue_clear(chat->job, &chat->dialogue);
        fputs(chat->at_terminal ? "The chat starts afresh.\n\n" : "", stderr);
    } else {
        print_message("", HELP);
    }
}

static Status converse(Chat *chat)
{
    if (chat->at_terminal)
        print_message("", HELP "\n");
    for (bool more = true; more && !ferror(stdout);) {
        Span message;
        TRY(read_message(chat, &message, &more));
        Path command;
        if (find_command(chat, message, &command))
            obey(chat, command.text, &more);
        else if (!is_made_of(message, " \t\n"))
            TRY(answer(chat, message));
    }
    if (chat->refused > 0 && !chat->at_terminal)
        return FAIL("%lld message%s had no answer", (long long)chat->refused, chat->refused == 1 ? "" : "s");
    return STATUS_OK;
}

static Status load_and_converse(Chat *chat)
{
    TRY(dialogue_plan(chat->job, &chat->dialogue));
    TRY(load_or_explain(chat->job));
    clear_status();
    Status status = converse(chat);
    if (chat->turns) { /* even after a failure, which should not cost the answers before it */
        json_t *result = json_pack("{s:O, s:O}", "turns", chat->turns, "messages", chat->dialogue.messages);
        print_json(result);
        json_decref(result);
    }
    return status;
}

Status hold_chat(Job *job)
{
    Chat chat = {job, .at_terminal = isatty(STDIN_FILENO)};
    chat.turns = job->options.json ? json_array() : NULL;
    Status status = load_and_converse(&chat);
    dialogue_free(&chat.dialogue);
    free(chat.typed.items);
    json_decref(chat.turns);
    return status;
}
