/* Messages as OpenAI's and ShareGPT's files spell them, in the one form that chat templates expect. */
#include <ctype.h>

#include "data/examples/chat.h"

/* ---- Content, which may be a list of parts: texts, reasoning and tool calls ---- */

typedef struct {
    SpanBuffer text, reasoning;
    json_t *calls;         /* as the parts spell them */
    json_t *gaps;          /* the [start, end) pairs of `text` that are not to be trained */
    bool has_trained_part; /* one is marked for training */
} Content;

static const char *const TEXT_TYPES[] = {"text", "input_text", "output_text", NULL};
static const char *const REASONING_TYPES[] = {"reasoning", "thinking", "reasoning_text", NULL};
static const char *const CALL_TYPES[] = {"tool_call", "tool_use", "function_call", NULL};
static const char *const TEXT_KEYS[] = {"text", "value", "content", "thinking", "reasoning", NULL};

static Status add_part(json_t *part, bool is_answer, bool is_trained, Content *content)
{
    const char *type = json_string_value(record_value(part, "type"));
    json_t *text = json_is_string(part) ? part : record_value_among(part, TEXT_KEYS);
    bool is_call = key_is_among(type, CALL_TYPES), is_reasoning = key_is_among(type, REASONING_TYPES);
    if (type && !is_call && !is_reasoning && !key_is_among(type, TEXT_TYPES))
        return FAIL("its content has a part of type %s, but heft trains on text alone; remove that part",
                    quoted(type).text);
    if (!is_call && !json_is_string(text))
        return FAIL(
            "a part of its content has no \"text\"; give each as {\"type\": \"text\", \"text\": \"...\"}");
    Verdict verdict;
    TRY(read_verdict(part, is_answer, &verdict));
    bool trains = verdict == VERDICT_NONE ? is_trained : verdict == VERDICT_TRAIN;
    if ((is_call || is_reasoning) && trains != is_trained)
        return FAIL("its part of type %s is marked otherwise than the message, which only a text can be; "
                    "remove that mark",
                    quoted(type).text);
    if (is_call) {
        json_array_append(content->calls, text ? text : part);
        return STATUS_OK;
    }
    json_int_t start = content->text.count;
    span_append(is_reasoning ? &content->reasoning : &content->text, span_of_json(text));
    content->has_trained_part |= verdict == VERDICT_TRAIN;
    if (!trains && content->text.count > start)
        json_array_append_new(content->gaps, json_pack("[II]", start, (json_int_t)content->text.count));
    return STATUS_OK;
}

static bool starts_like_parts(json_t *content)
{
    const char *type = json_string_value(record_value(json_array_get(content, 0), "type"));
    return key_is_among(type, TEXT_TYPES) || (type && strstr(type, "image"));
}

/* As Python's json.dumps(), with the fewest digits that keep every number. */
static void append_json(SpanBuffer *out, const json_t *value)
{
    bool is_exact = false;
    for (int digits = 15; digits <= 17 && !is_exact; digits++) {
        AUTO_FREE char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
        json_auto_t *again = json_loads(dumped, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        is_exact = json_equal(again, value);
        out->count = 0;
        span_append(out, span_of(dumped));
    }
}

/* `given` may be null. `verdict` is the message's, which holds for the parts that have none. */
static Status content_read(json_t *given, const char *role, Verdict verdict, Content *content)
{
    if (!given || json_is_string(given)) {
        span_append(&content->text, span_of_json(given));
        return STATUS_OK;
    }
    if (text_equal(role, "tool") && !starts_like_parts(given)) {
        append_json(&content->text, given);
        return check_numbers(given);
    }
    if (!json_is_array(given))
        return FAIL("its content is neither a string nor a list of parts; give one text in double quotes");
    bool is_answer = text_equal(role, "assistant");
    bool is_trained = verdict == VERDICT_NONE ? is_answer : verdict == VERDICT_TRAIN;
    for (size_t i = 0; i < json_array_size(given); i++)
        TRY(add_part(json_array_get(given, i), is_answer, is_trained, content));
    if (!is_trained && !content->has_trained_part)
        json_array_clear(content->gaps);
    return STATUS_OK;
}

static void content_free(Content *content)
{
    free(content->text.items);
    free(content->reasoning.items);
    json_decref(content->calls);
    json_decref(content->gaps);
}

/* ---- Keys and roles ---- */

typedef enum {
    MESSAGE_ROLE,
    MESSAGE_CONTENT,
    MESSAGE_CALLS,
    MESSAGE_REASONING,
    MESSAGE_NAME, /* from here on, they go to the template as they are */
    MESSAGE_CALL_ID,
    MESSAGE_COUNT
} MessageField;

#define SPELLINGS 7 /* at most, with the null that ends them */

/* In each list, the first is what templates know. */
static const char *const MESSAGE_KEYS[MESSAGE_COUNT][SPELLINGS] = {
    [MESSAGE_ROLE] = {"role", "from"},
    [MESSAGE_CONTENT] = {"content", "value"},
    [MESSAGE_CALLS] = {"tool_calls", "function_call"},
    [MESSAGE_REASONING] = {"reasoning_content", "reasoning", "thinking", "thought"},
    [MESSAGE_NAME] = {"name"},
    [MESSAGE_CALL_ID] = {"tool_call_id"},
};
static const char *const ROLES[][SPELLINGS] = {
    {"user", "human"},
    {"assistant", "gpt", "chatgpt", "model", "bot", "ai"},
    {"system"},
    {"tool", "function", "observation", "function_response", "tool_response", "ipython"},
};
/* ShareGPT's speaker of an assistant's turn whose text is a call. */
static const char *const CALLERS[] = {"function_call", "tool_call", NULL};
static const char *const CONVERSATION_KEYS[] = {"conversation_id", "chat_id",     "thread_id",
                                                "session_id",      "dialogue_id", NULL};

bool is_message(json_t *value)
{
    return json_is_string(record_value_among(value, MESSAGE_KEYS[MESSAGE_ROLE])) &&
           (record_value_among(value, MESSAGE_KEYS[MESSAGE_CONTENT]) ||
            record_value_among(value, MESSAGE_KEYS[MESSAGE_CALLS]));
}

static bool template_names(const ChatTemplate *chat, const char *role)
{
    const char *source = chat_template_source(chat);
    char single[64] = "", twin[64] = "";
    text_append(single, sizeof single, "'%s'", role);
    text_append(twin, sizeof twin, "\"%s\"", role);
    return *role && strlen(role) + 2 < sizeof single && (strstr(source, single) || strstr(source, twin));
}

/* A role beyond the usual ones stays if the template knows it. */
static Status find_role(const ChatTemplate *chat, const char *given, const char **role)
{
    if (!given)
        return FAIL("it has no \"role\"; give each message as {\"role\": \"user\", \"content\": \"...\"}");
    *role = key_is_among(given, CALLERS) ? "assistant" : NULL;
    for (int i = 0; i < COUNT_OF(ROLES) && !*role; i++)
        if (key_is_among(given, ROLES[i]))
            *role = ROLES[i][0];
    if (!*role && keys_match(given, "developer"))
        *role = template_names(chat, "developer") ? "developer" : "system";
    if (!*role && template_names(chat, given))
        *role = given;
    return *role ? STATUS_OK
                 : FAIL("its role is %s, which the chat template does not know; rename it to \"system\", "
                        "\"user\", \"assistant\" or \"tool\"",
                        quoted(given).text);
}

/* ---- Messages ---- */

/* As in m.key, m['key'] or m.get("key"), not as a word of the template's prose or part of another name. */
static bool template_reads(const ChatTemplate *chat, const char *key)
{
    const char *source = chat_template_source(chat);
    size_t size = strlen(key);
    for (const char *at = source; size > 0 && (at = strstr(at, key)); at++)
        if (at > source && strchr(".'\"", at[-1]) && !isalnum((unsigned char)at[size]) && at[size] != '_')
            return true;
    return false;
}

/* A key that means nothing here goes into `message` as it is, since the template may read it. */
static void pass_on(Encoder *encoder, const char *key, json_t *value, json_t *message)
{
    if (!text_equal(key, UNTRAINED_KEY))
        json_object_set(message, key, value);
    if (!is_newly_ignored(encoder, path_format("messages.%.200s", key).text) ||
        template_reads(encoder->chat, key))
        return;
    report_at(encoder->at, key_hints_at_training(key) || key_is_among(key, MESSAGE_KEYS[MESSAGE_REASONING]),
              "ignoring a message's %s, which the chat template does not read", quoted(key).text);
}

/* Tables pad messages with nulls and empty lists, which a template would take for tool calls. Servers give
 * reasoning under two names, or leave one of them empty. */
static Status sort_keys(Encoder *encoder, json_t *given, json_t *parts[MESSAGE_COUNT], json_t *message)
{
    const char *key;
    json_t *value;
    json_object_foreach (given, key, value) {
        MessageField part = 0;
        while (part < MESSAGE_COUNT && !key_is_among(key, MESSAGE_KEYS[part]))
            part++;
        if (json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0) ||
            (part == MESSAGE_COUNT && is_mark_key(key)) ||
            (part == MESSAGE_REASONING && cell_is_blank(value)))
            continue;
        if (part == MESSAGE_COUNT || (part == MESSAGE_REASONING && !json_is_string(value)))
            pass_on(encoder, key, value, message);
        else if (parts[part] && !json_equal(parts[part], value))
            return FAIL("it has \"%s\" twice, in different spellings; keep one of the two",
                        MESSAGE_KEYS[part][0]);
        else
            parts[part] = value;
    }
    return STATUS_OK;
}

/* Under the name that the template reads. One that reads none but knows <think> wants it in the content. */
static void place_reasoning(Encoder *encoder, Content *content, json_t *message)
{
    Span reasoning = SPAN_OF_BUFFER(content->reasoning);
    bool is_read = false;
    for (const char *const *key = MESSAGE_KEYS[MESSAGE_REASONING]; *key && !is_read; key++)
        if ((is_read = template_reads(encoder->chat, *key)))
            json_object_set_new(message, *key, json_of_span(reasoning));
    if (is_read)
        return;
    if (!strstr(chat_template_source(encoder->chat), "</think>")) {
        warn_once(
            encoder->at,
            "ignoring a message's reasoning, since the chat template reads no \"reasoning_content\" and "
            "knows no <think>; to train on it, put it in \"content\"");
        return;
    }
    SpanBuffer joined = {0};
    span_append(&joined, span_of("<think>\n"));
    span_append(&joined, reasoning);
    span_append(&joined,
                span_of(span_ends_with(reasoning, span_of("\n")) ? "</think>\n\n" : "\n</think>\n\n"));
    for (size_t i = 0; i < 2 * json_array_size(content->gaps); i++) {
        json_t *offset = json_array_get(json_array_get(content->gaps, i / 2), i % 2);
        json_integer_set(offset, json_integer_value(offset) + joined.count);
    }
    span_append(&joined, SPAN_OF_BUFFER(content->text));
    free(content->text.items);
    content->text = joined;
}

static Status set_marks(json_t *given, Verdict verdict, Content *content, json_t *message)
{
    bool has_detail;
    TRY(read_train_detail(given, SPAN_OF_BUFFER(content->text), content->gaps, &has_detail));
    json_int_t untrained = 0;
    for (size_t i = 0; i < json_array_size(content->gaps); i++) {
        const json_t *gap = json_array_get(content->gaps, i);
        untrained += json_integer_value(json_array_get(gap, 1)) - json_integer_value(json_array_get(gap, 0));
    }
    bool is_all_text = json_array_size(content->calls) == 0 && content->reasoning.count == 0;
    if (untrained > 0 && untrained == content->text.count && is_all_text)
        verdict = VERDICT_SKIP;
    else if (content->has_trained_part || (has_detail && verdict == VERDICT_NONE))
        verdict = VERDICT_TRAIN;
    if (verdict != VERDICT_NONE)
        json_object_set_new(message, TRAINED_KEY, json_boolean(verdict == VERDICT_TRAIN));
    if (untrained > 0)
        json_object_set(message, UNTRAINED_KEY, content->gaps);
    return STATUS_OK;
}

/* `content` has what the parts of the content hold, and gets what the message has beside them. */
static Status fill_speech(Encoder *encoder, json_t *given, json_t *parts[MESSAGE_COUNT], Verdict verdict,
                          Content *content, json_t *message)
{
    json_t *calls;
    if (parts[MESSAGE_CALLS] && json_array_size(content->calls) > 0)
        return FAIL("it has tool calls both in its content and beside it; keep one of the two");
    TRY(normalise_tool_calls(parts[MESSAGE_CALLS] ? parts[MESSAGE_CALLS] : content->calls, &calls));
    if (calls) {
        json_object_set_new(message, "tool_calls", calls);
        json_array_extend(content->calls, calls);
    }
    if (parts[MESSAGE_REASONING] && content->reasoning.count > 0)
        return FAIL("it has reasoning both in its content and beside it; keep one of the two");
    span_append(&content->reasoning, span_of_json(parts[MESSAGE_REASONING]));
    if (!calls && !parts[MESSAGE_CONTENT] && !parts[MESSAGE_REASONING])
        return FAIL("it has no \"content\"; fill it in or remove the message");
    TRY(set_marks(given, verdict, content, message));
    if (content->reasoning.count > 0)
        place_reasoning(encoder, content, message);
    json_object_set_new(message, "content", json_of_span(SPAN_OF_BUFFER(content->text)));
    return STATUS_OK;
}

static Status fill_message(Encoder *encoder, json_t *given, json_t *message)
{
    json_t *parts[MESSAGE_COUNT] = {0};
    const char *role;
    TRY(sort_keys(encoder, given, parts, message));
    const char *speaker = json_string_value(parts[MESSAGE_ROLE]);
    TRY(find_role(encoder->chat, speaker, &role));
    json_object_set_new(message, "role", json_string(role));
    if (key_is_among(speaker, CALLERS) && !parts[MESSAGE_CALLS]) {
        parts[MESSAGE_CALLS] = parts[MESSAGE_CONTENT];
        parts[MESSAGE_CONTENT] = NULL;
    }
    Verdict verdict;
    TRY(read_verdict(given, text_equal(role, "assistant"), &verdict));
    AUTO(content_free) Content content = {.calls = json_array(), .gaps = json_array()};
    TRY(content_read(parts[MESSAGE_CONTENT], role, verdict, &content));
    TRY(fill_speech(encoder, given, parts, verdict, &content, message));
    if (json_object_get(message, "tool_calls") && !text_equal(role, "assistant"))
        return FAIL("it calls a tool, but its role is %s; only \"assistant\" can", quoted(speaker).text);
    for (MessageField part = MESSAGE_NAME; part < MESSAGE_COUNT; part++)
        if (parts[part])
            json_object_set(message, MESSAGE_KEYS[part][0], parts[part]);
    return STATUS_OK;
}

Status append_messages(Encoder *encoder, json_t *given, json_t *messages)
{
    json_auto_t *list = NULL;
    if (unpack_json(given, &list) != STATUS_OK)
        return FAIL("the list of messages: %s; fix or remove it", status_message());
    if (list && !json_is_array(list))
        return FAIL(
            "the messages are not a list; give them as [{\"role\": \"user\", \"content\": \"...\"}, ...]");
    const json_t *conversation = record_value_among(json_array_get(list, 0), CONVERSATION_KEYS);
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i), *message = json_object();
        json_array_append_new(messages, message);
        if (conversation && !json_equal(conversation, record_value_among(item, CONVERSATION_KEYS)))
            return FAIL("message %zu belongs to another conversation than the first; give each conversation "
                        "an array of its own",
                        i + 1);
        if (fill_message(encoder, item, message) != STATUS_OK)
            return FAIL("message %zu: %s", i + 1, status_message());
    }
    return STATUS_OK;
}
