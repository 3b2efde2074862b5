#include "tools/cli/chat.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/cli/console/describe.h"

#define USUAL_CONTEXT 4096
#define MIN_CONTEXT 512 /* that the default shrinks to, to fit in memory */
#define MESSAGE_LIMIT (1 * MIB)
#define TERMINAL_LINE 4095 /* Linux drops what is typed past it */
#define QUOTES "\"\"\""
#define HELP                                                                                                 \
    "Put " QUOTES " before and after a message of several lines. /clear forgets the chat so far.\n"          \
    "Ctrl-C stops an answer. Ctrl-D or /exit ends the chat."

typedef struct {
    const Options *options;
    Generation *generation;
    Reply reply; /* the last */
    int64_t replies;
    json_t *messages; /* the history, kept within the planned context */
    int64_t dropped;  /* the exchanges that the last question pushed out */
    bool at_terminal;
    SpanBuffer typed;
    int64_t lines, refused;
    json_t *turns; /* with --json */
} Chat;

void print_piece(void *stream, const char *piece)
{
    print_prose(stream, piece);
    fflush(stream);
}

json_t *reply_json(const Reply *r)
{
    static const char *const endings[] = {[ENDED_BY_STOP] = "stop",
                                          [ENDED_BY_MAX_TOKENS] = "max-tokens",
                                          [ENDED_BY_CONTEXT] = "context",
                                          [ENDED_BY_USER] = "interrupt"};
    return json_pack("{s:s, s:o, s:o, s:s}", "text", r->text, "token_ids",
                     ids_json(r->ids.items + r->prompt_count, r->ids.count - r->prompt_count), "prompt_ids",
                     ids_json(r->ids.items, r->prompt_count), "ended_by", endings[r->ending]);
}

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

/* Makes the prompt of `messages`, less the oldest exchanges if the answer needs their space. A drop means
 * reading the whole history again, so it frees a quarter more than it must, for the turns to come. */
static Status encode_within_context(Chat *chat, json_t *messages)
{
    Generation *g = chat->generation;
    TokenIds *ids = &chat->reply.ids;
    int64_t context = generation_context(g),
            limit = context - MIN(chat->options->max_tokens - 1, context / 2);
    size_t oldest = chat->options->system != NULL;
    TRY(prompt_from_chat(g, (Conversation){messages}, ids));
    for (chat->dropped = 0; json_array_size(messages) > oldest + 1; chat->dropped++) {
        if (ids->count <= (chat->dropped ? limit - limit / 4 : limit))
            break;
        json_array_remove(messages, oldest);
        json_array_remove(messages, oldest);
        TRY(prompt_from_chat(g, (Conversation){messages}, ids));
    }
    if (ids->count > context)
        return FAIL("this message takes %lld tokens, and the chat holds %lld; shorten it, or raise --context",
                    (long long)ids->count, (long long)context);
    if (chat->dropped > 0)
        report_note(&CONSOLE,
                    "the chat's %lld tokens are full, so the model forgets the oldest %lld exchange%s; "
                    "--context sets how many it holds",
                    (long long)context, (long long)chat->dropped, plural(chat->dropped));
    return STATUS_OK;
}

/* A question that is refused leaves the history as it was. */
static Status add_question(Chat *chat, Span question)
{
    if (span_valid_size(question) < question.size || memchr(question.bytes, 0, question.size))
        return FAIL("this message is not UTF-8 text; convert it, with iconv for example");
    char *text = text_format("%.*s", (int)question.size, question.bytes);
    json_t *messages = json_copy(chat->messages);
    messages_add(messages, "user", text);
    free(text);
    Status status = encode_within_context(chat, messages);
    json_decref(status == STATUS_OK ? chat->messages : messages);
    TRY(status);
    chat->messages = messages;
    return STATUS_OK;
}

static Status answer(Chat *chat, Span question)
{
    Generation *g = chat->generation;
    Reply *reply = &chat->reply;
    catch_interrupt(chat, SA_RESTART);
    if (add_question(chat, question) != STATUS_OK) {
        Path place = chat->at_terminal ? (Path){""} : path_format("line %lld: ", (long long)chat->lines);
        print_message(path_format("heft: %s", place.text).text, status_message());
        chat->refused++;
        return STATUS_OK;
    }
    FILE *to = !chat->turns ? stdout : chat->at_terminal ? stderr : NULL;
    reply_start(g, reply, chat->replies++); /* the same question again gets another draw */
    TRY(generation_finish(g, reply, &(Listener){to ? print_piece : NULL, was_interrupted, to}));
    if (reply->ids.count > reply->prompt_count)
        messages_add(chat->messages, "assistant", reply->text);
    else /* with no answer at all, the question goes too */
        json_array_remove(chat->messages, json_array_size(chat->messages) - 1);
    if (to)
        print_piece(to, "\n");
    generation_note_ending(g, reply->ending, "the answer", 1);
    fputs(chat->at_terminal ? "\n" : "", stderr);
    if (chat->turns) {
        json_t *turn =
            json_pack("{s:s%, s:I, s:I}", "prompt", question.bytes, (size_t)question.size, "reused_tokens",
                      (json_int_t)reply->reused, "dropped_exchanges", (json_int_t)chat->dropped);
        json_object_update_new(turn, reply_json(reply));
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

static void run_command(Chat *chat, const char *command, bool *more)
{
    if (text_equal(command, "/exit") || text_equal(command, "/quit") || text_equal(command, "/bye")) {
        *more = false;
    } else if (text_equal(command, "/clear")) {
        json_decref(chat->messages);
        chat->messages = messages_create(chat->options);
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
            run_command(chat, command.text, &more);
        else if (!is_made_of(message, " \t\n"))
            TRY(answer(chat, message));
    }
    if (chat->refused > 0 && !chat->at_terminal)
        return FAIL("%lld message%s had no answer", (long long)chat->refused, plural(chat->refused));
    return STATUS_OK;
}

/* Without --context, it halves the usual one until the run fits. */
static Status compile_chat(Setup *setup)
{
    Settings *settings = &setup->settings;
    int32_t given = (int32_t)settings->options.context;
    int32_t wanted = given ? given : MIN(USUAL_CONTEXT, settings->source.config.max_positions);
    for (int32_t context = wanted;; context /= 2) {
        settings->workload.generation = generation_size(context, context, 1);
        TRY(setup_compile(setup));
        bool fits = compiled_fits(setup->compiled, setup->machine.budget);
        if (fits && context < wanted)
            report_note(&CONSOLE, "to fit in memory, the chat holds %d tokens and not %d", context, wanted);
        if (fits || given || context / 2 < MIN_CONTEXT)
            return STATUS_OK;
        compiled_free(setup->compiled);
        setup->compiled = NULL;
    }
}

Status hold_chat(Generation *generation)
{
    const Options *o = &generation->setup->settings.options;
    TRY(compile_chat(generation->setup));
    TRY(load_or_explain(generation->setup));
    clear_status();
    Chat chat = {o,
                 generation,
                 {.is_answer = true},
                 .messages = messages_create(o),
                 .at_terminal = isatty(STDIN_FILENO),
                 .turns = o->json ? json_array() : NULL};
    Status status = converse(&chat);
    json_t *result = json_pack("{s:o?, s:o}", "turns", chat.turns, "messages", chat.messages);
    if (o->json) /* even after a failure, which should not cost the answers before it */
        print_json(result);
    json_decref(result);
    free(chat.typed.items);
    reply_free(&chat.reply);
    return status;
}
