/* A conversation through a template, with the place in the text of each thing that it holds. */
#pragma once

#include "data/chat/chat.h"
#include "data/chat/jinja/jinja.h"

typedef enum {
    PIECE_MESSAGE, /* the object itself, and what describes it, such as its role */
    PIECE_CONTENT,
    PIECE_REASONING,
    PIECE_TOOL_CALL,
    PIECE_TOOL, /* of the conversation's list, in no message */
} PieceKind;

typedef struct {
    PieceKind kind;
    int32_t message; /* -1 for a tool */
    int32_t index;   /* among the calls or the tools */
    Span speech;     /* a content or a reasoning that is a string, as it was given */
} Piece;

/* It lives in the machine's arena, until that renders again. */
typedef struct {
    const Jinja *jinja;
    Conversation conversation;
    const String *text;
    ARRAY(Piece) pieces; /* by the marks' origins */
} Rendering;

/* Fills in the text and the pieces. `tokens` are the special tokens' variables. */
Status rendering_make(Machine *m, const json_t *tokens, Rendering *rendering);

static inline const json_t *rendering_field(const Rendering *rendering, int64_t message, const char *key)
{
    return json_member(json_array_get(rendering->conversation.messages, message), key);
}

/* Whether a message has no content but white space. */
bool rendering_is_blank(const Rendering *rendering, int64_t message);

static inline bool message_is_assistants(const json_t *message)
{
    return text_equal(json_string_value(json_member(message, "role")), "assistant");
}

static inline bool message_is_off(const json_t *message)
{
    return json_is_false(json_member(message, TRAINED_KEY));
}

/* The assistant's turns, trained or not, and any other that is trained. */
static inline bool message_is_answer(const json_t *message)
{
    return message_is_assistants(message) || json_is_true(json_member(message, TRAINED_KEY));
}

/* ---- What a template puts around an answer, learned by rendering a few short conversations ---- */

typedef struct {
    SpanBuffer header; /* what add_generation_prompt adds, which may be nothing */
    int32_t end_token; /* or NO_TOKEN */
} AnswerFrame;

/* `model` gives the template, the extras, and whether there are tools. */
void answer_frame_learn(Machine *m, const json_t *tokens, const Tokenizer *tokenizer, Rendering model,
                        AnswerFrame *frame);

typedef struct {
    int32_t id; /* or NO_TOKEN */
    int64_t end;
} FoundToken;

/* The first added token in text[start, end) that is not just white space. */
FoundToken find_added_token(const Tokenizer *tokenizer, Span text, int64_t start, int64_t end);

/* ---- answers.c: which bytes of a rendering the model writes ---- */

/* Replaces `text` by the rendering's, with its answers, and tells whether any has an end token. Fails if the
 * template has left out an empty answer. */
Status answers_find(Machine *m, const Rendering *rendering, const Tokenizer *tokenizer,
                    const AnswerFrame *frame, ChatText *text, bool *any_ended);

/* From the first to the last byte of a message's answers. It is empty, at 0, where there is none. */
Answer answer_of(const ChatText *text, int32_t message);

/* The answer, and as much before it as a header can be. */
Span answer_with_header(const ChatText *text, const AnswerFrame *frame, Answer answer);

/* ---- omissions.c ----
 * Templates are written for inference, and silently drop what they do not know. Many drop the reasoning of
 * finished turns, and some print the system message only while the last question is open. Such a conversation
 * is put together answer by answer. */

#define EVERY_MESSAGE (-1) /* and the tools */

/* Fails on the first content, tool call or tool of which the rendering has no trace, from message `first` on.
 */
Status omissions_refuse(const Machine *m, const Rendering *rendering, int32_t first);

typedef struct {
    Machine *m;
    const json_t *tokens;
    const Tokenizer *tokenizer;
    const AnswerFrame *frame;
} Renderer;

/* `text` holds the text and the answers of `whole`, the machine's latest rendering. If that loses anything,
 * it is replaced by one in which each trained answer follows its own prompt, and is written as the template
 * writes the latest turn. Fails if a message, a tool or a call is in no rendering. */
Status stitch_if_lossy(const Renderer *renderer, const Rendering *whole, ChatText *text, ChatLoss *loss);
