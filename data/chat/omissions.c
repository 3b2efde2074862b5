#include "data/chat/omissions.h"

#include <stdlib.h>

#include "data/chat/answers.h"
#include "data/chat/jinja/python_strings.h"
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
    bool *traced = host_zeroed(rendering->pieces.count, sizeof *traced);
    for (int64_t i = 0; i < rendering->text->mark_count; i++)
        traced[rendering->text->marks[i].origin] |= rendering->text->marks[i].kind == MARK_DATA;
    /* The template took out what it drops by design, such as old reasoning, and found nothing left. */
    for (int64_t i = 0; i < m->emptied.count; i++)
        traced[m->emptied.items[i]] |= rendering->pieces.items[m->emptied.items[i]].kind == PIECE_CONTENT;
    Status status = STATUS_OK;
    for (int64_t i = 0; i < rendering->pieces.count && status == STATUS_OK; i++)
        if (!traced[i] && rendering->pieces.items[i].message >= first)
            status = refuse_missing(rendering, rendering->pieces.items[i]);
    free(traced);
    return status;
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

int32_t omissions_cut_answer(const Rendering *rendering, const ChatText *text, const AnswerFrame *frame,
                             int32_t first)
{
    int64_t *printed = host_zeroed(rendering->pieces.count, sizeof *printed);
    for (int64_t i = 0; i < rendering->text->mark_count; i++) {
        Mark mark = rendering->text->marks[i];
        if (mark.kind == MARK_DATA &&
            is_trained_speech(rendering, rendering->pieces.items[mark.origin], first))
            printed[mark.origin] += visible_size(span_slice(rendering->text->span, mark.start, mark.end));
    }
    int32_t cut = -1;
    for (int64_t i = 0; i < rendering->pieces.count && cut < 0; i++) {
        Piece piece = rendering->pieces.items[i];
        if (!is_trained_speech(rendering, piece, first) || printed[i] >= visible_size(piece.speech))
            continue;
        /* A template may take tags such as <think> out of the content, and write its own in their place. */
        if (piece.kind != PIECE_CONTENT ||
            !holds_in_order(answer_with_header(text, frame, answer_of(text, piece.message)), piece.speech))
            cut = piece.message;
    }
    free(printed);
    return cut;
}

bool omissions_any_late(const Rendering *rendering, const ChatText *text)
{
    bool *seen = host_zeroed(rendering->pieces.count, sizeof *seen), is_late = false;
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
    free(seen);
    return is_late;
}
