#include "data/chat/chat_labels.h"

#include <stdlib.h>

#include "data/chat/answers.h"
#include "data/chat/jinja/python_strings.h"
#include "data/tokenizer/part.h"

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

static Status encode(Tokenizer *tokenizer, const ChatText *text, const Offsets *offsets, TokenIds *ids,
                     TokenIds *labels)
{
    int64_t *places = host_zeroed(offsets->count + 1, sizeof *places);
    int64_t first_id = ids->count, first_label = labels->count;
    Status status = tokenizer_encode_placing(tokenizer, text->text.items, text->text.count, offsets->items,
                                             offsets->count, ids, places);
    for (int64_t i = first_id; i < ids->count; i++)
        ARRAY_PUSH(labels, IGNORED_LABEL);
    for (int64_t i = 0; i < offsets->count && status == STATUS_OK; i += PLACED_BYTES)
        label_span(tokenizer, places + i, offsets->items[i + FIRST_BYTE] > 0, ids, first_id,
                   labels->items + first_label);
    free(places);
    return status;
}

Status chat_labels_encode(Tokenizer *tokenizer, const ChatText *text, const AnswerFrame *frame,
                          const json_t *messages, TokenIds *ids, TokenIds *labels)
{
    Offsets offsets = {0};
    Status status = STATUS_OK;
    for (int64_t i = 0; i < text->answers.count && status == STATUS_OK; i++) {
        const json_t *message = json_array_get(messages, text->answers.items[i].message);
        if (!message_is_off(message))
            status = add_answer(text, frame, text->answers.items[i], message, &offsets);
    }
    if (status == STATUS_OK)
        status = encode(tokenizer, text, &offsets, ids, labels);
    free(offsets.items);
    return status;
}
