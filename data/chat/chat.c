#include "data/chat/chat.h"

#include "data/chat/jinja/builtins.h"
#include "data/chat/rendering.h"
#include "data/chat/sources.h"
#include "data/tokenizer/part.h"

/* ---- From the answers' bytes to the trained tokens ---- */

/* Of each trained span, these bytes are placed among the tokens. */
enum { BYTE_BEFORE, FIRST_BYTE, LAST_BYTE, BYTE_AFTER, PLACED_BYTES };

typedef ARRAY(int64_t) Offsets; /* PLACED_BYTES for each span; they must not fall */

static void add_span(Offsets *offsets, int64_t start, int64_t end)
{
    if (start >= end)
        return;
    int64_t before = MAX(start - 1, 0);
    if (offsets->count > 0) /* the previous span may adjoin this one */
        offsets->items[offsets->count - 1] = MIN(offsets->items[offsets->count - 1], before);
    ARRAY_PUSH(offsets, before);
    ARRAY_PUSH(offsets, start);
    ARRAY_PUSH(offsets, end - 1);
    ARRAY_PUSH(offsets, end);
}

/* The offset in the text that the content's first byte has, or would have if it were not trimmed away. */
static Status place_content(const ChatText *text, const AnswerFrame *frame, Answer answer, Span content,
                            int64_t *offset)
{
    Span all = SPAN_OF_BUFFER(text->text), core = span_without_spaces(content, SIDE_BOTH);
    const char *found = core.size ? span_find(span_slice(all, answer.start, answer.end), core) : NULL;
    if (!found && core.size) /* the header may end with the content's first tag */
        found = span_find(answer_with_header(text, frame, answer), core);
    if (!found)
        return FAIL("message %d is trained only in part, but the chat template rewrites its content, so the "
                    "parts cannot be found; train all of it or none, or " REMEDY_TEMPLATE,
                    answer.message + 1);
    *offset = (found - all.bytes) - (core.bytes - content.bytes);
    return STATUS_OK;
}

static Status add_answer(const ChatText *text, const AnswerFrame *frame, Answer answer, const json_t *message,
                         Offsets *offsets)
{
    const json_t *gaps = json_member(message, UNTRAINED_KEY);
    Span content = span_of_json(json_member(message, "content"));
    int64_t start = answer.start, origin = 0, limit = 0;
    if (json_array_size(gaps) > 0) {
        TRY(place_content(text, frame, answer_of(text, answer.message), content, &origin));
        limit = span_without_spaces(content, SIDE_RIGHT).size;
        if (span_starts_with(span_slice(SPAN_OF_BUFFER(text->text), origin + limit, text->text.count),
                             span_slice(content, limit, content.size)))
            limit = content.size;
    }
    for (size_t i = 0; i < json_array_size(gaps); i++) {
        const json_t *gap = json_array_get(gaps, i);
        int64_t from = origin + MIN(MAX(json_integer_value(json_array_get(gap, 0)), 0), limit);
        int64_t to = origin + MIN(MAX(json_integer_value(json_array_get(gap, 1)), 0), limit);
        add_span(offsets, start, MIN(from, answer.end));
        start = MAX(start, MAX(from, to));
    }
    add_span(offsets, start, answer.end);
    return STATUS_OK;
}

/* A token is trained if it holds a byte of the span, but for a header's special token, which holds only the
 * white space that it swallows. */
static void label_span(const Tokenizer *tokenizer, const int64_t *places, bool follows_text,
                       const TokenIds *ids, int64_t first_id, int32_t *labels)
{
    int64_t end = MAX(places[LAST_BYTE] + 1, places[BYTE_AFTER]); /* one byte can make several tokens */
    for (int64_t i = places[FIRST_BYTE]; i < MIN(end, ids->count); i++)
        if (!follows_text || i != places[BYTE_BEFORE] || !tokenizer_is_special(tokenizer, ids->items[i]))
            labels[i - first_id] = ids->items[i];
}

/* Appends the ids of `text`, and a label for each. `messages` say what is trained. */
static Status encode_with_labels(Tokenizer *tokenizer, const ChatText *text, const AnswerFrame *frame,
                                 const json_t *messages, TokenIds *ids, TokenIds *labels)
{
    AUTO_FREE Offsets offsets = {0};
    for (int64_t i = 0; i < text->answers.count; i++) {
        const json_t *message = json_array_get(messages, text->answers.items[i].message);
        if (!message_is_off(message))
            TRY(add_answer(text, frame, text->answers.items[i], message, &offsets));
    }
    AUTO_FREE int64_t *places = host_zeroed(offsets.count + 1, sizeof *places);
    int64_t first_id = ids->count, first_label = labels->count;
    TRY(tokenizer_encode_placing(tokenizer, text->text.items, text->text.count, offsets.items, offsets.count,
                                 ids, places));
    for (int64_t i = first_id; i < ids->count; i++)
        ARRAY_PUSH(labels, IGNORED_LABEL);
    for (int64_t i = 0; i < offsets.count; i += PLACED_BYTES)
        label_span(tokenizer, places + i, offsets.items[i + FIRST_BYTE] > 0, ids, first_id,
                   labels->items + first_label);
    return STATUS_OK;
}

/* ---- The template ---- */

/* What is kept from one conversation to the next, with what it was made for. */
typedef struct {
    Machine machine;
    const Tokenizer *tokenizer;
    json_t *tokens;
    const Jinja *jinja;
    json_t *extras;
    AnswerFrame frame;
    ChatText text;
    ChatLoss loss;
} Workspace;

struct ChatTemplate {
    ChatSources sources;
    Jinja *usual, *tool_use;
    char *tool_use_refusal; /* which matters only to a conversation with tools */
    Workspace *work;
};

static Status read_date(const char *text, struct tm *date)
{
    time_t now = time(NULL);
    struct tm given = {0}, today;
    const char *end = text ? strptime(text, "%Y-%m-%d", &given) : "";
    const struct tm *day = text ? &given : localtime_r(&now, &today);
    *date = (struct tm){.tm_year = day->tm_year, .tm_mon = day->tm_mon, .tm_mday = day->tm_mday};
    timegm(date); /* finds the weekday, and moves a day that the month lacks */
    if (!end || *end || date->tm_mday != day->tm_mday)
        return FAIL_USAGE("--chat-date %s is not a date; write it as YYYY-MM-DD", text);
    return STATUS_OK;
}

static Status parse(const TemplateSource *source, Jinja **jinja)
{
    return source->size ? jinja_parse(source->name.text, (Span){source->text, (int64_t)source->size}, jinja)
                        : STATUS_OK;
}

static Status load(const ChatSettings *settings, ChatTemplate *chat)
{
    TRY(read_date(settings->date, &chat->work->machine.date));
    TRY(chat_sources_read(settings, &chat->sources));
    if (parse(&chat->sources.tool_use, &chat->tool_use) != STATUS_OK)
        chat->tool_use_refusal = text_copy(status_message());
    return parse(&chat->sources.usual, &chat->usual);
}

Status chat_template_open(const ChatSettings *settings, ChatTemplate **chat)
{
    *chat = host_zeroed(1, sizeof **chat);
    (*chat)->work = host_zeroed(1, sizeof(Workspace));
    Status status = load(settings, *chat);
    if (status != STATUS_OK || !(*chat)->usual) {
        chat_template_close(*chat);
        *chat = NULL;
    }
    return status;
}

void chat_template_close(ChatTemplate *chat)
{
    if (!chat)
        return;
    Workspace *work = chat->work;
    arena_free(&work->machine.arena);
    json_decref(work->tokens);
    json_decref(work->extras);
    free(work->frame.header.items);
    chat_text_free(&work->text);
    free(work);
    chat_sources_free(&chat->sources);
    jinja_free(chat->usual);
    jinja_free(chat->tool_use);
    free(chat->tool_use_refusal);
    free(chat);
}

const char *chat_template_source(const ChatTemplate *chat)
{
    return chat->sources.usual.text;
}

bool chat_template_reads_date(const ChatTemplate *chat)
{
    return jinja_mentions(chat->usual, "strftime_now") ||
           (chat->tool_use && jinja_mentions(chat->tool_use, "strftime_now"));
}

void chat_text_free(ChatText *text)
{
    free(text->text.items);
    free(text->answers.items);
    *text = (ChatText){0};
}

static void name_if_unnamed(json_t *tokens, const char *variable, const Tokenizer *tokenizer, int32_t id)
{
    if (id == NO_TOKEN || json_object_get(tokens, variable))
        return;
    AUTO_FREE char *spelling = tokenizer_decode(tokenizer, &id, 1, false);
    json_object_set_new(tokens, variable, json_string(spelling));
}

/* Files that name no tokens rely on their class in transformers. GPT-2's has its EOS for a BOS. */
static json_t *special_tokens(const ChatTemplate *chat, const Tokenizer *tokenizer)
{
    json_t *tokens = json_copy(chat->sources.tokens);
    name_if_unnamed(tokens, "bos_token", tokenizer, tokenizer_added_bos(tokenizer));
    if (!json_object_get(tokens, "eos_token"))
        name_if_unnamed(tokens, "bos_token", tokenizer, tokenizer_eos(tokenizer));
    name_if_unnamed(tokens, "eos_token", tokenizer, tokenizer_eos(tokenizer));
    return tokens;
}

static void prepare(const ChatTemplate *chat, const Tokenizer *tokenizer, Rendering model)
{
    Workspace *work = chat->work;
    const json_t *extras = json_object_size(model.conversation.extras) ? model.conversation.extras : NULL;
    if (work->tokenizer == tokenizer && work->jinja == model.jinja &&
        (extras ? json_equal(extras, work->extras) : !work->extras))
        return;
    json_decref(work->tokens);
    json_decref(work->extras);
    work->tokenizer = tokenizer;
    work->tokens = special_tokens(chat, tokenizer);
    work->jinja = model.jinja;
    work->extras = json_deep_copy(extras);
    if (model.jinja != chat->tool_use)
        model.conversation.tools = NULL;
    answer_frame_learn(&work->machine, work->tokens, tokenizer, model, &work->frame);
}

static Status render(const ChatTemplate *chat, const Tokenizer *tokenizer, Conversation conversation,
                     Rendering *rendering)
{
    if (json_is_null(conversation.tools))
        conversation.tools = NULL;
    if (conversation.tools && chat->tool_use_refusal)
        return FAIL("%s", chat->tool_use_refusal);
    *rendering =
        (Rendering){conversation.tools && chat->tool_use ? chat->tool_use : chat->usual, conversation};
    prepare(chat, tokenizer, *rendering);
    return rendering_make(&chat->work->machine, chat->work->tokens, rendering);
}

Status chat_render(const ChatTemplate *chat, const Tokenizer *tokenizer, Conversation conversation,
                   ChatText *text)
{
    Workspace *work = chat->work;
    Rendering rendering;
    bool any_ended;
    TRY(render(chat, tokenizer, conversation, &rendering));
    TRY(omissions_refuse(&work->machine, &rendering, EVERY_MESSAGE));
    return answers_find(&work->machine, &rendering, tokenizer, &work->frame, text, &any_ended);
}

Status chat_encode(const ChatTemplate *chat, Tokenizer *tokenizer, Conversation conversation, TokenIds *ids,
                   TokenIds *labels)
{
    Workspace *work = chat->work;
    if (!labels) {
        TRY(chat_render(chat, tokenizer, conversation, &work->text));
        return tokenizer_encode(tokenizer, work->text.text.items, work->text.text.count, ids);
    }
    Rendering rendering;
    bool any_ended;
    TRY(render(chat, tokenizer, conversation, &rendering));
    TRY(answers_find(&work->machine, &rendering, tokenizer, &work->frame, &work->text, &any_ended));
    Renderer renderer = {&work->machine, work->tokens, tokenizer, &work->frame};
    TRY(stitch_if_lossy(&renderer, &rendering, &work->text, &work->loss));
    if (work->text.answers.count > 0 && !any_ended && work->frame.end_token == NO_TOKEN)
        return FAIL(
            "%s ends no answer with a special token of this tokenizer, so the model could not learn "
            "to stop; give --chat-template plain, or another that prints {{ eos_token }} after each answer",
            jinja_file(work->jinja));
    return encode_with_labels(tokenizer, &work->text, &work->frame, conversation.messages, ids, labels);
}

ChatLoss chat_last_loss(const ChatTemplate *chat)
{
    return chat->work->loss;
}

int32_t chat_end_token(const ChatTemplate *chat, Tokenizer *tokenizer)
{
    prepare(chat, tokenizer, (Rendering){chat->usual});
    return chat->work->frame.end_token;
}
