#include "data/chat/rendering.h"

#include "data/chat/jinja/python_strings.h"
#include "data/tokenizer/part.h"

/* A template's steps grow with the conversation, up to the limit, so that a runaway stops early. */
#define BASE_STEPS 1000000
#define STEPS_A_STEP_OF_INPUT 4000

static int32_t add_piece(Machine *m, Rendering *rendering, Piece piece)
{
    MACHINE_PUSH(m, &rendering->pieces, piece);
    return (int32_t)rendering->pieces.count - 1;
}

/* Each item of an array is a piece of its own. */
static Value import_each(Machine *m, Rendering *rendering, const json_t *json, Piece piece)
{
    if (!json_is_array(json))
        return json && !json_is_null(json) ? value_from_json(m, json, add_piece(m, rendering, piece)) : NONE;
    int64_t count = (int64_t)json_array_size(json);
    Value *items = machine_allocate(m, count, sizeof *items);
    for (piece.index = 0; piece.index < count; piece.index++)
        items[piece.index] =
            value_from_json(m, json_array_get(json, piece.index), add_piece(m, rendering, piece));
    return value_list(m, VALUE_LIST, items, count);
}

static PieceKind kind_of_field(const char *key)
{
    if (text_equal(key, "content"))
        return PIECE_CONTENT;
    if (text_equal(key, "tool_calls") || text_equal(key, "function_call"))
        return PIECE_TOOL_CALL;
    bool reasons =
        text_equal(key, "reasoning_content") || text_equal(key, "reasoning") || text_equal(key, "thinking");
    return reasons ? PIECE_REASONING : PIECE_MESSAGE;
}

static Value import_message(Machine *m, Rendering *rendering, int32_t index)
{
    Value message = value_dict(m, VALUE_DICT);
    int32_t own = message.dict->origin = add_piece(m, rendering, (Piece){PIECE_MESSAGE, index});
    const char *key;
    json_t *field;
    json_object_foreach (json_array_get(rendering->conversation.messages, index), key, field) {
        Piece piece = {kind_of_field(key), index};
        if (text_equal(key, TRAINED_KEY) || text_equal(key, UNTRAINED_KEY))
            continue;
        if (piece.kind == PIECE_CONTENT || piece.kind == PIECE_REASONING)
            piece.speech = span_of_json(field);
        Entry entry = {value_text(m, key)};
        if (piece.kind == PIECE_TOOL_CALL)
            entry.value = import_each(m, rendering, field, piece);
        else
            entry.value =
                value_from_json(m, field, piece.kind == PIECE_MESSAGE ? own : add_piece(m, rendering, piece));
        MACHINE_PUSH(m, &message.dict->entries, entry);
    }
    return message;
}

static void define(Machine *m, Dict *variables, const char *name, Value value)
{
    MACHINE_PUSH(m, &variables->entries, (Entry){value_text(m, name), value});
}

typedef struct {
    Rendering *rendering;
    const json_t *tokens;
} Request;

static void render(Machine *m, void *context)
{
    Rendering *rendering = ((Request *)context)->rendering;
    Conversation conversation = rendering->conversation;
    Dict variables = {0};
    const char *key;
    json_t *json;
    json_object_foreach ((json_t *)((Request *)context)->tokens, key, json) {
        if (json_is_string(json) && jinja_mentions(rendering->jinja, key))
            define(m, &variables, key, value_from_json(m, json, NO_ORIGIN));
    }
    define(m, &variables, "documents", NONE);
    json_object_foreach ((json_t *)conversation.extras, key, json) {
        define(m, &variables, key, value_from_json(m, json, NO_ORIGIN));
    }

    add_piece(m, rendering, (Piece){PIECE_MESSAGE, -1}); /* NO_ORIGIN */
    int64_t count = (int64_t)json_array_size(conversation.messages);
    Value *messages = machine_allocate(m, count, sizeof *messages);
    for (int32_t i = 0; i < count; i++)
        messages[i] = import_message(m, rendering, i);
    define(m, &variables, "messages", value_list(m, VALUE_LIST, messages, count));
    define(m, &variables, "tools", import_each(m, rendering, conversation.tools, (Piece){PIECE_TOOL, -1}));
    define(m, &variables, "add_generation_prompt", value_boolean(conversation.asks));

    m->step_limit = MIN(BASE_STEPS + STEPS_A_STEP_OF_INPUT * m->steps, TEMPLATE_STEP_LIMIT);
    rendering->text = jinja_render(m, rendering->jinja, &variables);
}

Status rendering_make(Machine *m, const json_t *tokens, Rendering *rendering)
{
    arena_reset(&m->arena);
    *m = (Machine){m->arena, jinja_file(rendering->jinja), 1, .step_limit = TEMPLATE_STEP_LIMIT,
                   .date = m->date};
    *rendering = (Rendering){rendering->jinja, rendering->conversation};
    return machine_try(m, render, &(Request){rendering, tokens});
}

bool rendering_is_blank(const Rendering *rendering, int64_t message)
{
    const json_t *content = rendering_field(rendering, message, "content");
    if (json_is_string(content))
        return span_without_spaces(span_of_json(content), SIDE_LEFT).size == 0;
    return json_array_size(content) == 0 && json_object_size(content) == 0;
}
