#include "tools/cli/export/chat_pieces.h"

#include <stdlib.h>

#define MOST_TURNS 7

typedef struct {
    const ChatTemplate *chat;
    const Tokenizer *tokenizer;
} Renderer;

/* Questions and answers in turn, from a question to a question. */
typedef struct {
    const char *system; /* or null */
    const char *const *turns;
    int count;
} Probe;

static const char SYSTEM[] = "Probe system.";
static const char *const MARKS[] = {"Probe one?", "Probe two.", "Probe three?"};

/* Other words than the pieces were found with, in case the template reads them. */
static const char OTHER_SYSTEM[] = "Be \"brief\" & <kind>.\nTwo lines";
static const char *const OTHER_TURNS[MOST_TURNS] = {"a", "B {{ b }}", "c\n\nc", "4", "\xc3\xa9?", "f's", "G"};

/* A new string, or null if the template refuses the conversation. */
static char *render(Renderer renderer, Probe probe)
{
    json_t *messages = json_array();
    for (int i = probe.system ? -1 : 0; i < probe.count; i++)
        json_array_append_new(messages, json_pack("{s:s, s:s}", "role",
                                                  i < 0   ? "system"
                                                  : i % 2 ? "assistant"
                                                          : "user",
                                                  "content", i < 0 ? probe.system : probe.turns[i]));
    ChatText text = {0};
    Status status =
        chat_render(renderer.chat, renderer.tokenizer, (Conversation){messages, .asks = true}, &text);
    char *result = status == STATUS_OK ? text_format("%.*s", (int)text.text.count, text.text.items) : NULL;
    chat_text_free(&text);
    json_decref(messages);
    return result;
}

/* A copy of what lies between two marks, where null stands for the text's start or end; or null. */
static char *between(const char *text, const char *after, const char *before)
{
    const char *start = text && after ? strstr(text, after) : text;
    if (!start)
        return NULL;
    start += after ? strlen(after) : 0;
    const char *end = before ? strstr(start, before) : start + strlen(start);
    return end ? text_format("%.*s", (int)(end - start), start) : NULL;
}

/* Whether the pieces make of the conversation just what the template does. */
static bool agrees(Renderer renderer, const ChatPieces *p, Probe probe)
{
    SpanBuffer made = {0};
    int system_at = !probe.system ? -1 : p->late_opening ? probe.count - 1 : 0;
    for (int i = 0; i < probe.count; i++) {
        if (i == system_at)
            span_append_format(&made, "%s%s%s", i ? p->late_opening : p->system_opening, probe.system,
                               p->system_closing);
        else
            span_append_format(&made, "%s", i == 0 ? p->opening : i % 2 ? p->to_answer : p->to_question);
        span_append_format(&made, "%s", probe.turns[i]);
    }
    span_append_format(&made, "%s", p->asking);
    char *rendered = render(renderer, probe);
    bool same = text_equal(rendered, made.items);
    free(rendered);
    free(made.items);
    return same;
}

static bool agrees_at_any_length(Renderer renderer, const ChatPieces *pieces, const char *system)
{
    for (int count = 1; count <= MOST_TURNS; count += 2)
        if (!agrees(renderer, pieces, (Probe){system, OTHER_TURNS, count}))
            return false;
    return true;
}

static void drop(char **piece)
{
    free(*piece);
    *piece = NULL;
}

static bool find_turns(Renderer renderer, ChatPieces *p)
{
    char *first = render(renderer, (Probe){NULL, MARKS, 1}),
         *later = render(renderer, (Probe){NULL, MARKS, 3});
    p->opening = between(first, NULL, MARKS[0]);
    p->asking = between(first, MARKS[0], NULL);
    p->to_answer = between(later, MARKS[0], MARKS[1]);
    p->to_question = between(later, MARKS[1], MARKS[2]);
    free(first);
    free(later);
    return p->opening && p->asking && p->to_answer && p->to_question &&
           agrees_at_any_length(renderer, p, NULL);
}

static bool find_system(Renderer renderer, ChatPieces *p)
{
    char *first = render(renderer, (Probe){SYSTEM, MARKS, 1}),
         *later = render(renderer, (Probe){SYSTEM, MARKS, 3});
    p->system_opening = between(first, NULL, SYSTEM);
    p->system_closing = between(first, SYSTEM, MARKS[0]);
    p->late_opening = between(later, MARKS[1], SYSTEM);
    free(first);
    free(later);
    return p->system_opening && p->system_closing && agrees_at_any_length(renderer, p, OTHER_SYSTEM);
}

static void note_differences(Renderer renderer, const ChatPieces *pieces, const Reporter *reporter)
{
    static const char *const spaced[] = {" a\n", "\nb ", " c "}, *const thinking[] = {
                                                                     "a", "<think>b</think>c", "d"};
    char lost[256] = "";
    if (!agrees(renderer, pieces, (Probe){NULL, spaced, 3}))
        text_append(lost, sizeof lost, ", trim the spaces round a message");
    if (!agrees(renderer, pieces, (Probe){NULL, thinking, 3}))
        text_append(lost, sizeof lost, ", drop earlier answers' <think> parts");
    if (strstr(chat_template_source(renderer.chat), "tool"))
        text_append(lost, sizeof lost, ", describe tools and their calls");
    if (chat_template_reads_date(renderer.chat))
        text_append(lost, sizeof lost, ", follow the date (it keeps that of --chat-date, or today's)");
    if (lost[0])
        report_warning(reporter, "unlike the chat template, the Modelfile's TEMPLATE does not: %s", lost + 2);
}

void chat_pieces_find(const ChatTemplate *chat, Tokenizer *tokenizer, const Reporter *reporter, ChatPieces *p)
{
    Renderer renderer = {chat, tokenizer};
    p->has_end_token = chat_end_token(chat, tokenizer) != NO_TOKEN;
    if (!find_turns(renderer, p)) {
        drop(&p->to_question);
        report_warning(reporter,
                       "the chat template does more than put fixed texts round messages, so the Modelfile "
                       "has no TEMPLATE, and Ollama will guess one; write one there");
        return;
    }
    if (!find_system(renderer, p)) {
        drop(&p->system_opening);
        drop(&p->late_opening);
        report_warning(reporter,
                       "the chat template has no fixed place for a system message, so the Modelfile's "
                       "TEMPLATE puts one at the start of the first question");
    }
    note_differences(renderer, p, reporter);
}

void chat_pieces_free(ChatPieces *p)
{
    char *pieces[] = {p->opening,        p->to_answer,      p->to_question, p->asking,
                      p->system_opening, p->system_closing, p->late_opening};
    for (int i = 0; i < COUNT_OF(pieces); i++)
        free(pieces[i]);
}
