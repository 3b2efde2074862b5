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
