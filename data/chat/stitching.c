#include "data/chat/stitching.h"

#include <stdlib.h>

#include "data/chat/answers.h"
#include "data/chat/jinja/python_strings.h"
#include "data/chat/omissions.h"
#include "data/tokenizer/part.h"

typedef struct {
    const Renderer *renderer;
    Rendering rendering; /* of `messages` */
    json_t *messages;    /* the conversation so far */
    ChatText part;       /* that rendering's text and answers */
    SpanBuffer speech;
    ChatText out;
    int32_t previous; /* the trained answer with which `out` ends, or -1 */
    ChatLoss *loss;
} Stitcher;

static Status render_part(Stitcher *s, bool asks)
{
    const Renderer *r = s->renderer;
    bool any_ended;
    s->rendering.conversation.messages = s->messages;
    s->rendering.conversation.asks = asks;
    TRY(rendering_make(r->m, r->tokens, &s->rendering));
    return answers_find(r->m, &s->rendering, r->tokenizer, r->frame, &s->part, &any_ended);
}

/* Appends what `part` has between the previous answer and the byte `end`, with the answers in it. */
static Status append_new(Stitcher *s, const ChatText *part, int64_t end)
{
    int64_t start = answer_of(part, s->previous).end, shift = s->out.text.count - start;
    if ((s->previous >= 0 && start == 0) || start > end)
        return FAIL(
            "the chat template leaves out or moves message %d once others follow it; " REMEDY_TEMPLATE,
            s->previous + 1);
    if (end + shift > TEMPLATE_TEXT_LIMIT)
        return FAIL("with each answer after its own prompt, the text passes the limit of %d MiB; split the "
                    "conversation",
                    (int)(TEMPLATE_TEXT_LIMIT / MIB));
    span_append(&s->out.text, span_slice(SPAN_OF_BUFFER(part->text), start, end));
    for (int64_t i = 0; i < part->answers.count; i++) {
        Answer answer = part->answers.items[i];
        if (answer.start >= start && answer.end <= end)
            ARRAY_PUSH(&s->out.answers, (Answer){answer.start + shift, answer.end + shift, answer.message});
    }
    return STATUS_OK;
}

/* Where the template printed only the end of the content, as DeepSeek-R1's does after </think>, this gives
 * the whole content and the answer's ending. */
static bool restore_speech(Stitcher *s, Answer answer)
{
    const String *text = s->rendering.text;
    Span content = span_of_json(rendering_field(&s->rendering, answer.message, "content"));
    const Mark *printed = NULL;
    for (const Mark *mark = text->marks; mark < text->marks + text->mark_count; mark++) {
        Piece piece = s->rendering.pieces.items[mark->origin];
        if (mark->kind != MARK_DATA || piece.message != answer.message || piece.kind == PIECE_MESSAGE ||
            piece.kind == PIECE_TOOL_CALL)
            continue;
        if (printed || piece.kind != PIECE_CONTENT)
            return false;
        printed = mark;
    }
    if (!printed || printed->end > answer.end)
        return false;
    Span kept = span_slice(text->span, printed->start, printed->end);
    if (!span_ends_with(content, kept))
        content = span_without_spaces(content, SIDE_RIGHT);
    if (!span_ends_with(content, kept) || kept.size == content.size)
        return false;
    span_append(&s->speech, content);
    span_append(&s->speech, span_slice(text->span, printed->end, answer.end));
    return true;
}

/* The speech without the tag that the prompt has written already, as in "<think>\n". */
static Span after_prefill(Span prompt, Span speech)
{
    Span tagged = span_without_spaces(prompt, SIDE_RIGHT), rest = span_without_spaces(speech, SIDE_LEFT);
    int64_t size = strcspn(rest.bytes, ">]") + 1;
    if (size > rest.size || !span_ends_with(tagged, span_slice(rest, 0, size)))
        return speech;
    for (int64_t at = tagged.size;
         at < prompt.size && size < rest.size && prompt.bytes[at] == rest.bytes[size]; at++)
        size++;
    return span_slice(rest, size, rest.size);
}

/* `s->part` is the rendering that ends with the answer, and lacks something. */
static Status append_after_prompt(Stitcher *s, Answer answer, bool is_restored)
{
    if (!is_restored)
        span_append(&s->speech, span_slice(SPAN_OF_BUFFER(s->part.text), answer.start, answer.end));
    span_append(&s->speech, ZERO_BYTE);
    Span speech = {s->speech.items, s->speech.count - 1};

    json_t *message = json_incref(json_array_get(s->messages, answer.message));
    json_array_remove(s->messages, answer.message);
    Status status = render_part(s, true);
    json_array_append_new(s->messages, message);
    TRY(status);
    TRY(omissions_refuse(s->renderer->m, &s->rendering, EVERY_MESSAGE));
    TRY(append_new(s, &s->part, s->part.text.count));

    if (is_restored)
        speech = after_prefill(SPAN_OF_BUFFER(s->part.text), speech);
    int64_t start = s->out.text.count;
    span_append(&s->out.text, speech);
    if (speech.size > 0)
        ARRAY_PUSH(&s->out.answers, (Answer){start, s->out.text.count, answer.message});
    return STATUS_OK;
}

static Status append_answer(Stitcher *s, int32_t message)
{
    const Renderer *r = s->renderer;
    TRY(render_part(s, false));
    TRY(omissions_refuse(r->m, &s->rendering, message));
    Answer answer = answer_of(&s->part, message);
    if (answer.end == 0)
        return STATUS_OK; /* no {% generation %} block holds it */
    s->speech.count = 0;
    bool is_cut = omissions_cut_answer(&s->rendering, &s->part, r->frame, message) >= 0;
    bool is_restored = is_cut && restore_speech(s, answer);
    if (is_cut && !is_restored && s->loss->cut_message < 0)
        s->loss->cut_message = message;
    if (is_restored || omissions_refuse(r->m, &s->rendering, EVERY_MESSAGE) != STATUS_OK)
        TRY(append_after_prompt(s, answer, is_restored));
    else
        TRY(append_new(s, &s->part, answer.end));
    s->previous = message;
    return STATUS_OK;
}

static Status stitch(Stitcher *s, const json_t *messages, const ChatText *whole)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        json_array_append(s->messages, message);
        if (message_is_assistants(message) && !message_is_off(message))
            TRY(append_answer(s, (int32_t)i));
    }
    TRY(render_part(s, false));
    TRY(omissions_refuse(s->renderer->m, &s->rendering, s->previous));
    return append_new(s, whole, whole->text.count);
}

Status stitch_if_lossy(const Renderer *renderer, const Rendering *whole, ChatText *text, ChatLoss *loss)
{
    *loss = (ChatLoss){.cut_message = -1};
    if (omissions_refuse(renderer->m, whole, EVERY_MESSAGE) == STATUS_OK &&
        !omissions_any_late(whole, text) &&
        omissions_cut_answer(whole, text, renderer->frame, EVERY_MESSAGE) < 0)
        return STATUS_OK;
    Stitcher s = {renderer, *whole, json_array(), .previous = -1, .loss = loss};
    Status status = stitch(&s, whole->conversation.messages, text);
    loss->is_stitched = !spans_equal(SPAN_OF_BUFFER(s.out.text), SPAN_OF_BUFFER(text->text));
    chat_text_free(text);
    *text = s.out;
    chat_text_free(&s.part);
    free(s.speech.items);
    json_decref(s.messages);
    return status;
}
