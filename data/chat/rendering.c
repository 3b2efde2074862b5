#include "data/chat/rendering.h"

#include "data/chat/jinja/builtins.h"
#include "data/tokenizer/part.h"

/* A template's steps grow with the conversation, up to the limit, so that a runaway stops early. */
#define BASE_STEPS 1000000
#define STEPS_PER_INPUT_STEP 4000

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

    m->step_limit = MIN(BASE_STEPS + STEPS_PER_INPUT_STEP * m->steps, TEMPLATE_STEP_LIMIT);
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

/* ---- The frame around an answer ---- */

#define HEADER_LIMIT 1024 /* bytes; the rest of a longer one is trained */

typedef struct {
    Machine *m;
    const json_t *tokens;
    Rendering rendering;
    int32_t first_question; /* 1 for a template that insists on a system message */
} Probe;

FoundToken find_added_token(const Tokenizer *tokenizer, Span text, int64_t start, int64_t end)
{
    while (start < end) {
        size_t from, to;
        int32_t id = tokenizer_find_added(tokenizer, text.bytes + start, end - start, &from, &to);
        if (id == NO_TOKEN)
            break;
        Span spelling = span_slice(text, start + (int64_t)from, start + (int64_t)to);
        start += (int64_t)to;
        if (span_without_spaces(spelling, SIDE_LEFT).size > 0)
            return (FoundToken){id, start};
    }
    return (FoundToken){NO_TOKEN};
}

/* Afterwards the rendering has its text and pieces, but no messages. */
static bool probe_turns(Probe *probe, int turns, bool asks)
{
    json_auto_t *messages = json_array();
    for (int i = -probe->first_question; i < turns; i++)
        json_array_append_new(messages, json_pack("{ssss}", "role",
                                                  i < 0   ? "system"
                                                  : i % 2 ? "assistant"
                                                          : "user",
                                                  "content", "Hello"));
    probe->rendering.conversation.messages = messages;
    probe->rendering.conversation.asks = asks;
    return rendering_make(probe->m, probe->tokens, &probe->rendering) == STATUS_OK;
}

/* What follows a turn's content, up to the next message's text or the end of the loop's pass. */
static Span after_turn(const Probe *probe, int32_t turn, bool within_pass)
{
    const String *text = probe->rendering.text;
    int64_t start = -1, end = text->span.size;
    for (int64_t i = 0; i < text->mark_count; i++) {
        Mark mark = text->marks[i];
        Piece piece = probe->rendering.pieces.items[mark.origin];
        bool is_own = piece.message == probe->first_question + turn;
        if (is_own && piece.kind == PIECE_CONTENT) {
            start = mark.end;
            end = text->span.size;
        } else if (start >= 0 && mark.kind == MARK_DATA && !is_own) {
            end = MIN(end, mark.start);
        } else if (start >= 0 && mark.kind == MARK_ITERATION && is_own && within_pass) {
            end = MIN(end, mark.end);
        }
    }
    return start < 0 ? span_of("") : span_slice(text->span, start, MAX(start, end));
}

/* The header is where a question's ending with add_generation_prompt parts from its ending without. Some
 * templates always print it, after their loop. */
static void learn_header(Probe *probe, SpanBuffer *header)
{
    if (!probe_turns(probe, 1, true))
        return;
    Span asking = after_turn(probe, 0, false);
    int64_t within_pass = after_turn(probe, 0, true).size;
    span_append(header, asking);
    asking = SPAN_OF_BUFFER(*header);
    Span plain = probe_turns(probe, 1, false) ? after_turn(probe, 0, false) : span_of("");
    int64_t same = 0;
    while (same < MIN(asking.size, plain.size) && asking.bytes[same] == plain.bytes[same])
        same++;
    if (same == asking.size)
        same = within_pass;
    while (same < asking.size && (asking.bytes[same] & 0xc0) == 0x80)
        same--;
    Span added = span_without_spaces(span_slice(asking, same, asking.size), SIDE_LEFT);
    header->count = MIN(added.size, HEADER_LIMIT);
    memmove(header->items, added.bytes, header->count);
}

/* The EOS, or else the first special token, or else the last added one. */
static int32_t end_token_in(const Tokenizer *tokenizer, Span ending)
{
    int32_t best = NO_TOKEN;
    for (FoundToken found = {0};
         (found = find_added_token(tokenizer, ending, found.end, ending.size)).id != NO_TOKEN;) {
        if (found.id == tokenizer_eos(tokenizer))
            return found.id;
        if (best == NO_TOKEN || !tokenizer_is_special(tokenizer, best))
            best = found.id;
    }
    return best;
}

void answer_frame_learn(Machine *m, const json_t *tokens, const Tokenizer *tokenizer, Rendering model,
                        AnswerFrame *frame)
{
    json_auto_t *no_tools = json_array();
    Probe probe = {m, tokens, model};
    probe.rendering.conversation.tools = model.conversation.tools ? no_tools : NULL;
    probe.first_question = !probe_turns(&probe, 2, false);
    frame->header.count = 0;
    frame->end_token = NO_TOKEN;
    learn_header(&probe, &frame->header);
    /* An answer in the middle shows the token that ends a turn, apart from one that ends the text. */
    if (probe_turns(&probe, 4, false))
        frame->end_token = end_token_in(tokenizer, after_turn(&probe, 1, true));
    if (frame->end_token == NO_TOKEN && probe_turns(&probe, 2, false))
        frame->end_token = end_token_in(tokenizer, after_turn(&probe, 1, false));
}
