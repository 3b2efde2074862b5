/* Finds what a template leaves out, and stitches a conversation together that loses nothing. */

#include "data/chat/jinja/builtins.h"
#include "data/chat/rendering.h"
#include "data/tokenizer/part.h"

static Status refuse_missing(const Rendering *rendering, Piece piece)
{
    int number = piece.message + 1;
    if (piece.kind == PIECE_TOOL)
        return FAIL("the chat template leaves out tool %d of \"tools\"; describe the tools in a system "
                    "message instead, or " REMEDY_TEMPLATE,
                    piece.index + 1);
    if (piece.kind == PIECE_TOOL_CALL)
        return FAIL("the chat template leaves out tool call %d of message %d; write the call in the "
                    "message's content instead, or " REMEDY_TEMPLATE,
                    piece.index + 1, number);
    if (piece.kind != PIECE_CONTENT || rendering_is_blank(rendering, piece.message))
        return STATUS_OK;
    if (json_array_size(rendering_field(rendering, piece.message, "tool_calls")) > 0)
        return FAIL("the chat template leaves out the content of message %d, which also calls a tool; move "
                    "that text to a message of its own, or " REMEDY_TEMPLATE,
                    number);
    const char *role = json_string_value(rendering_field(rendering, piece.message, "role"));
    return FAIL("the chat template leaves out message %d, whose role is \"%.40s\"; give its text another "
                "role or place, or " REMEDY_TEMPLATE,
                number, role ? role : "");
}

Status omissions_refuse(const Machine *m, const Rendering *rendering, int32_t first)
{
    AUTO_FREE bool *traced = host_zeroed(rendering->pieces.count, sizeof *traced);
    for (int64_t i = 0; i < rendering->text->mark_count; i++)
        traced[rendering->text->marks[i].origin] |= rendering->text->marks[i].kind == MARK_DATA;
    /* The template took out what it drops by design, such as old reasoning, and found nothing left. */
    for (int64_t i = 0; i < m->emptied.count; i++)
        traced[m->emptied.items[i]] |= rendering->pieces.items[m->emptied.items[i]].kind == PIECE_CONTENT;
    for (int64_t i = 0; i < rendering->pieces.count; i++)
        if (!traced[i] && rendering->pieces.items[i].message >= first)
            TRY(refuse_missing(rendering, rendering->pieces.items[i]));
    return STATUS_OK;
}

static int64_t visible_size(Span text)
{
    int64_t size = 0;
    for (int64_t at = 0; at < text.size;)
        size += !character_is_space(span_next_character(text, &at));
    return size;
}

/* Whether `text` has the characters of `wanted` in their order, white space apart. */
static bool holds_in_order(Span text, Span wanted)
{
    for (int64_t at = 0, next = 0; next < wanted.size;) {
        int32_t character = span_next_character(wanted, &next);
        bool is_found = character_is_space(character);
        while (!is_found && at < text.size)
            is_found = span_next_character(text, &at) == character;
        if (!is_found)
            return false;
    }
    return true;
}

static bool is_trained_speech(const Rendering *rendering, Piece piece, int32_t first)
{
    const json_t *message = json_array_get(rendering->conversation.messages, piece.message);
    return piece.speech.size > 0 && piece.message >= first && message_is_assistants(message) &&
           !message_is_off(message);
}

/* The first trained answer from message `first` on that lacks some of its content or reasoning, or -1. */
static int32_t omissions_cut_answer(const Rendering *rendering, const ChatText *text,
                                    const AnswerFrame *frame, int32_t first)
{
    AUTO_FREE int64_t *printed = host_zeroed(rendering->pieces.count, sizeof *printed);
    for (int64_t i = 0; i < rendering->text->mark_count; i++) {
        Mark mark = rendering->text->marks[i];
        if (mark.kind == MARK_DATA &&
            is_trained_speech(rendering, rendering->pieces.items[mark.origin], first))
            printed[mark.origin] += visible_size(span_slice(rendering->text->span, mark.start, mark.end));
    }
    for (int64_t i = 0; i < rendering->pieces.count; i++) {
        Piece piece = rendering->pieces.items[i];
        if (!is_trained_speech(rendering, piece, first) || printed[i] >= visible_size(piece.speech))
            continue;
        /* A template may take tags such as <think> out of the content, and write its own in their place. */
        if (piece.kind != PIECE_CONTENT ||
            !holds_in_order(answer_with_header(text, frame, answer_of(text, piece.message)), piece.speech))
            return piece.message;
    }
    return -1;
}

/* Whether some message is printed only after an answer that should have seen it. */
static bool omissions_any_late(const Rendering *rendering, const ChatText *text)
{
    AUTO_FREE bool *seen = host_zeroed(rendering->pieces.count, sizeof *seen);
    bool is_late = false;
    int64_t passed = 0; /* answers */
    for (int64_t i = 0; i < rendering->text->mark_count && !is_late; i++) {
        Mark mark = rendering->text->marks[i];
        Piece piece = rendering->pieces.items[mark.origin];
        if (mark.kind != MARK_DATA || piece.kind != PIECE_CONTENT || seen[mark.origin])
            continue;
        seen[mark.origin] = true;
        while (passed < text->answers.count && text->answers.items[passed].end <= mark.start)
            passed++;
        is_late = passed > 0 && piece.message < text->answers.items[passed - 1].message;
    }
    return is_late;
}

/* ---- Stitching ---- */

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
