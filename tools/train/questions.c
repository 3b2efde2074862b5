#include "tools/train/questions.h"

#include <ctype.h>

#include "data/examples/question.h"
#include "tools/train/stages/hub_data.h"

/* ---- Scoring ---- */

static Span trimmed(Span text)
{
    while (text.size > 0 && isspace((unsigned char)text.bytes[0]))
        text = span_slice(text, 1, text.size);
    while (text.size > 0 && isspace((unsigned char)text.bytes[text.size - 1]))
        text.size--;
    return text;
}

/* Reasoning ends so in Qwen and SmolLM3, in Ministral, and in Gemma 4. Its start may lie in the prompt. */
static Span after_reasoning(Span text)
{
    for (const char *const *mark = NAMES("</think>", "[/THINK]", "<channel|>"); *mark; mark++)
        for (const char *at; (at = span_find(text, span_of(*mark)));)
            text = span_slice(text, at - text.bytes + span_of(*mark).size, text.size);
    return text;
}

/* The reply's text lacks special tokens, and the mark may be one. */
bool reply_matches(const Generation *g, const Reply *r, Span reference)
{
    int64_t count = r->ids.count - r->prompt_count - (r->ending == ENDED_BY_STOP);
    AUTO_FREE char *whole =
        tokenizer_decode(g->setup->text.tokenizer, r->ids.items + r->prompt_count, count, false);
    Span wanted = trimmed(after_reasoning(reference));
    return spans_equal(trimmed(after_reasoning(span_of(r->text))), wanted) ||
           spans_equal(trimmed(after_reasoning(span_of(whole))), wanted);
}

/* ---- A question's prompt and reference ---- */

typedef struct {
    Reader reader; /* first, since the dataset's options take this for one */
    const Generation *g;
    Questions *all;
    Location said; /* of all the files */

    TokenIds ids, other_ids;
    bool is_answer;
    SpanBuffer shown, reference;
    ChatText asked, answered;
} Prompter;

static void prompter_release(Prompter *p)
{
    location_release(&p->said);
    free(p->ids.items);
    free(p->other_ids.items);
    free(p->shown.items);
    free(p->reference.items);
    chat_text_free(&p->asked);
    chat_text_free(&p->answered);
}

static Span span_of_text(SpanBuffer text)
{
    return (Span){text.count ? text.items : "", text.count};
}

static void append_decoded(const Prompter *p, SpanBuffer *out, const int32_t *ids, int64_t count,
                           bool skip_special)
{
    AUTO_FREE char *text = tokenizer_decode(p->g->setup->text.tokenizer, ids, count, skip_special);
    span_append(out, span_of(text));
}

static void refer_to_tokens(Prompter *p, const int32_t *ids, int64_t count)
{
    append_decoded(p, &p->reference, ids, count - (count > 0 && is_stop_token(&p->g->stops, ids[count - 1])),
                   true);
}

static Status prompt_with_tokens(Prompter *p, Example example)
{
    int32_t end = example.tokens;
    while (end > 0 && example.labels[end - 1] == IGNORED_LABEL)
        end--;
    int32_t first = end;
    while (first > 0 && example.labels[first - 1] != IGNORED_LABEL)
        first--;
    if (first > 0)
        refer_to_tokens(p, example.ids + first, end - first);
    for (int32_t i = 0; i < (first > 0 ? first : example.tokens); i++)
        ARRAY_PUSH(&p->ids, example.ids[i]);
    append_decoded(p, &p->shown, p->ids.items, p->ids.count, false);
    return p->ids.count ? STATUS_OK : FAIL("this record has no token to start from; remove it");
}

/* Training reads the two as one text, where white space at the prompt's end may join the answer's first
 * token. */
static Status prompt_with_text(Prompter *p, Span text, Span completion)
{
    span_append(&p->shown, text);
    span_append(&p->reference, completion);
    TRY(prompt_from_text(p->g, text, &p->ids));
    if (completion.size == 0)
        return STATUS_OK;
    AUTO_FREE SpanBuffer both = {0}, lost = {0};
    span_append(&both, text);
    span_append(&both, completion);
    TRY(prompt_from_text(p->g, SPAN_OF_BUFFER(both), &p->other_ids));
    int64_t shared = 0;
    while (shared < MIN(p->ids.count, p->other_ids.count) &&
           p->ids.items[shared] == p->other_ids.items[shared])
        shared++;
    append_decoded(p, &lost, p->ids.items + shared, p->ids.count - shared, false);
    if (shared > 0 && trimmed(span_of_text(lost)).size == 0)
        p->ids.count = shared;
    return STATUS_OK;
}

static Span content_of(const json_t *message)
{
    const json_t *content = json_member(message, "content");
    return content ? span_of_json(content) : span_of("");
}

static bool has_role(const json_t *message, const char *role)
{
    return text_equal(json_string_value(json_member(message, "role")), role);
}

/* With no template, training takes the messages for the prompt's paragraphs. */
static Status prompt_with_paragraphs(Prompter *p, const json_t *messages)
{
    AUTO_FREE SpanBuffer joined = {0};
    for (size_t i = 0; i < json_array_size(messages); i++) {
        span_append(&joined, span_of(joined.count ? "\n\n" : ""));
        span_append(&joined, content_of(json_array_get(messages, i)));
    }
    return prompt_from_text(p->g, span_of_text(joined), &p->ids);
}

/* Takes what only the whole conversation's text shows: line breaks that training leaves in the prompt, as
 * after an empty "<think>", and the spelling of an answer's tool calls. */
static Status follow_rendering(Prompter *p, Conversation asked, const json_t *whole, bool has_calls)
{
    Tokenizer *tokenizer = p->g->setup->text.tokenizer;
    TRY(chat_render(p->g->chat, tokenizer, (Conversation){whole, asked.tools, asked.extras}, &p->answered));
    TRY(chat_render(p->g->chat, tokenizer, (Conversation){asked.messages, asked.tools, asked.extras, true},
                    &p->asked));
    if (p->answered.answers.count == 0)
        return STATUS_OK;
    Answer last = p->answered.answers.items[p->answered.answers.count - 1];
    Span text = SPAN_OF_BUFFER(p->answered.text), prompt = SPAN_OF_BUFFER(p->asked.text);
    if (last.start > prompt.size && span_starts_with(text, prompt) &&
        trimmed(span_slice(text, prompt.size, last.start)).size == 0) {
        p->ids.count = 0;
        TRY(tokenizer_encode(tokenizer, text.bytes, last.start, &p->ids));
    }
    if (!has_calls)
        return STATUS_OK;
    p->other_ids.count = p->reference.count = 0;
    Span answer = trimmed(span_slice(text, last.start, last.end));
    TRY(tokenizer_encode(tokenizer, answer.bytes, answer.size, &p->other_ids));
    refer_to_tokens(p, p->other_ids.items, p->other_ids.count);
    return STATUS_OK;
}

static Status prompt_with_chat(Prompter *p, Conversation chat)
{
    json_auto_t *whole = has_role(json_array_get(chat.messages, 0), "system")
                             ? json_array()
                             : messages_create(&p->g->setup->settings.options);
    json_array_extend(whole, (json_t *)chat.messages);
    size_t count = json_array_size(whole);
    const json_t *answer = json_array_get(whole, count - 1);
    bool is_answered = has_role(answer, "assistant");
    if (json_array_size(chat.messages) == is_answered)
        return FAIL("this conversation has no message to answer; add the user's, or remove the record");
    json_auto_t *asked = json_copy(whole);
    if (is_answered) {
        json_array_remove(asked, --count);
        span_append(&p->reference, content_of(answer));
    }
    span_append(&p->shown, content_of(json_array_get(asked, count - 1)));
    if (!p->g->chat)
        return prompt_with_paragraphs(p, asked);
    chat.messages = asked;
    p->is_answer = true;
    TRY(prompt_from_chat(p->g, chat, &p->ids));
    if (!is_answered)
        return STATUS_OK;
    /* A template that drops something from a finished chat fails there, and its prompt is right all the same.
     */
    bool has_calls = json_member(answer, "tool_calls");
    Status status = follow_rendering(p, chat, whole, has_calls);
    return has_calls ? status : STATUS_OK;
}

/* ---- Storing them ---- */

typedef struct {
    int64_t tokens, shown_bytes, reference_bytes; /* which follow in this order */
    int64_t is_answer;                            /* as wide as the rest, so that no padding is written */
} StoredSizes;

static Status store(Prompter *p)
{
    Questions *all = p->all;
    Span shown = span_of_text(p->shown), reference = span_of_text(p->reference);
    p->other_ids.count = 0;
    TRY(tokenizer_encode(p->g->setup->text.tokenizer, reference.bytes, reference.size, &p->other_ids));
    all->count++;
    all->longest_prompt = MAX(all->longest_prompt, p->ids.count);
    all->longest_reference = MAX(all->longest_reference, p->other_ids.count);
    all->has_chats |= p->is_answer;
    StoredSizes sizes = {p->ids.count, shown.size, reference.size, p->is_answer};
    TRY(temp_file_append(all->stored, &sizes, sizeof sizes));
    TRY(temp_file_append(all->stored, p->ids.items, p->ids.count * sizeof *p->ids.items));
    TRY(temp_file_append(all->stored, shown.bytes, shown.size));
    return temp_file_append(all->stored, reference.bytes, reference.size);
}

static void note_unused_template(Prompter *p, const Location *at)
{
    p->said.path = at->path;
    p->said.line = at->line;
    if (p->g->setup->settings.options.system)
        warn_once(&p->said, "--system is left out of records like this one, which are no conversations");
    note_once(&p->said,
              "texts, and prompts with a completion, are continued as they are trained, without the chat "
              "template; to ask them in a chat, name them \"instruction\" and \"output\"");
}

static Status add_question(void *context, const Question *q)
{
    Prompter *p = context;
    p->ids.count = p->shown.count = p->reference.count = 0;
    p->is_answer = false;
    TRY_AT(q->at, q->chat.messages ? prompt_with_chat(p, q->chat)
                  : q->text.bytes  ? prompt_with_text(p, q->text, q->completion)
                                   : prompt_with_tokens(p, q->tokens));
    TRY_AT(q->at, prompt_check_length(p->g, p->ids.count));
    if (q->text.bytes && p->g->chat)
        note_unused_template(p, q->at);
    if (!q->is_scored || trimmed(span_of_text(p->reference)).size == 0)
        p->reference.count = 0;
    return store(p);
}

Status questions_read(const Generation *g, Questions *questions)
{
    const Settings *s = &g->setup->settings;
    LocalData local;
    TRY(hub_data_fetch(s, &local));
    TRY(temp_file_open(&questions->stored));
    AUTO(prompter_release) Prompter p = {{s, &g->setup->text}, g, questions, {.reporter = s->reporter}};
    DatasetOptions options = reader_dataset_options(&p.reader, (Labelling){LABELS_NONE});
    options.seq_len = MAX_TOKENS;
    options.files.purpose = FILES_TO_EVALUATE;
    options.on_question = add_question;
    TRY(dataset_open_all(&local.data.list, &options, s->reporter, NULL));
    TRY(find_data_files(&local.data.list, NULL, &questions->files));
    if (questions->count == 0)
        return FAIL("%s: there is no record here; give a file that has some", s->options.data.name);
    return temp_file_flush(questions->stored);
}

void questions_close(Questions *questions)
{
    string_list_free(&questions->files);
    temp_file_close(questions->stored);
}

static Status read_next(Questions *questions, void *bytes, int64_t size)
{
    questions->read_bytes += size;
    return temp_file_read(questions->stored, bytes, size, questions->read_bytes - size);
}

Status questions_next(Questions *questions, Reply *reply, json_t **line)
{
    StoredSizes sizes;
    TRY(read_next(questions, &sizes, sizeof sizes));
    ARRAY_RESERVE(&reply->ids, sizes.tokens);
    reply->ids.count = sizes.tokens;
    reply->is_answer = sizes.is_answer;
    TRY(read_next(questions, reply->ids.items, sizes.tokens * (int64_t)sizeof *reply->ids.items));
    AUTO_FREE char *texts = host_zeroed(sizes.shown_bytes + sizes.reference_bytes + 1, 1);
    TRY(read_next(questions, texts, sizes.shown_bytes + sizes.reference_bytes));
    json_t *reference =
        sizes.reference_bytes ? json_of_span((Span){texts + sizes.shown_bytes, sizes.reference_bytes}) : NULL;
    *line = json_pack("{s:o, s:o*}", "prompt", json_of_span((Span){texts, sizes.shown_bytes}), "reference",
                      reference);
    return STATUS_OK;
}
