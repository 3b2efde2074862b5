#include "data/dataset/chat_messages.h"

#include <ctype.h>
#include <stdlib.h>

#include "data/dataset/cells.h"
#include "data/dataset/chat_tools.h"
#include "data/dataset/keys.h"
#include "data/dataset/name_list.h"
#include "data/tokenizer/part.h"

typedef enum {
    PART_ROLE,
    PART_CONTENT,
    PART_CALLS,
    PART_WEIGHT,
    PART_NAME, /* from here on, they go to the template as they are */
    PART_CALL_ID,
    PART_REASONING,
    PART_COUNT
} Part;

#define MOST_SPELLINGS 6

/* In each list, the first is what templates know. */
static const char *const PART_KEYS[PART_COUNT][MOST_SPELLINGS] = {
    [PART_ROLE] = {"role", "from"},
    [PART_CONTENT] = {"content", "value"},
    [PART_CALLS] = {"tool_calls", "function_call"},
    [PART_WEIGHT] = {"weight", "train", "training"},
    [PART_NAME] = {"name"},
    [PART_CALL_ID] = {"tool_call_id"},
    [PART_REASONING] = {"reasoning_content"},
};
static const char *const ROLES[][MOST_SPELLINGS] = {
    {"user", "human"},
    {"assistant", "gpt", "chatgpt", "model", "bot", "ai"},
    {"system"},
    {"tool", "function", "observation", "function_response", "tool_response", "ipython"},
};
/* ShareGPT's speaker of an assistant's turn whose text is a call. */
static const char *const CALLERS[MOST_SPELLINGS] = {"function_call", "tool_call"};
static const char *const TEXT_TYPES[MOST_SPELLINGS] = {"text", "input_text", "output_text"};
static const char *const CONVERSATION_KEYS[MOST_SPELLINGS] = {"conversation_id", "chat_id", "thread_id",
                                                              "session_id", "dialogue_id"};

static bool is_spelling(const char *word, const char *const spellings[MOST_SPELLINGS])
{
    for (int i = 0; word && i < MOST_SPELLINGS && spellings[i]; i++)
        if (keys_match(word, spellings[i]))
            return true;
    return false;
}

static json_t *value_under_any(json_t *object, const char *const spellings[MOST_SPELLINGS])
{
    json_t *value = NULL;
    for (int i = 0; !value && i < MOST_SPELLINGS && spellings[i]; i++)
        value = record_value(object, spellings[i]);
    return value;
}

bool is_message(json_t *value)
{
    return json_is_string(value_under_any(value, PART_KEYS[PART_ROLE])) &&
           (value_under_any(value, PART_KEYS[PART_CONTENT]) || value_under_any(value, PART_KEYS[PART_CALLS]));
}

/* ---- Roles ---- */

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
    *role = is_spelling(given, CALLERS) ? "assistant" : NULL;
    for (int i = 0; i < COUNT_OF(ROLES) && !*role; i++)
        if (is_spelling(given, ROLES[i]))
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

/* ---- Contents ---- */

static Status join_parts(json_t *parts, SpanBuffer *joined)
{
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i);
        const char *type = json_string_value(record_value(part, "type"));
        json_t *text = json_is_string(part) ? part : record_value(part, "text");
        if (type && !is_spelling(type, TEXT_TYPES))
            return FAIL("its content has a part of type %s, but heft trains on text alone; remove that part",
                        quoted(type).text);
        if (!json_is_string(text))
            return FAIL("a part of its content has no \"text\"; give each as {\"type\": \"text\", \"text\": "
                        "\"...\"}");
        span_append(joined, span_of_json(text));
    }
    return STATUS_OK;
}

static bool starts_like_parts(json_t *content)
{
    json_t *first = json_array_get(content, 0);
    const char *type = json_string_value(record_value(first, "type"));
    return is_spelling(type, TEXT_TYPES) || (type && strstr(type, "image"));
}

/* A new string. A tool's result may be any JSON, which is written as Python's json.dumps() would. */
static Status content_as_text(json_t *content, const char *role, json_t **text)
{
    if (json_is_string(content) || !content) {
        *text = content ? json_incref(content) : json_string("");
        return STATUS_OK;
    }
    if (text_equal(role, "tool") && !starts_like_parts(content)) {
        char *dumped = json_dumps(content, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        *text = json_string(dumped);
        free(dumped);
        return STATUS_OK;
    }
    if (!json_is_array(content))
        return FAIL("its content is neither a string nor a list of parts; give one text in double quotes");
    SpanBuffer joined = {0};
    Status status = join_parts(content, &joined);
    if (status == STATUS_OK)
        *text = json_stringn(joined.count ? joined.items : "", joined.count);
    free(joined.items);
    return status;
}

/* ---- Messages ---- */

static Status set_weight(const json_t *given, json_t *message)
{
    Cell cell = cell_of(given);
    bool is_off = text_equal(cell.text, "0") || text_equal(cell.text, "false");
    if (given && !is_off && !text_equal(cell.text, "1") && !text_equal(cell.text, "true"))
        return FAIL(
            "its \"weight\" is neither 0 nor 1; a turn is trained or not, so give one of those, there "
            "or under \"train\" or \"training\"");
    if (is_off)
        json_object_set_new(message, "weight", json_integer(0));
    return STATUS_OK;
}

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

/* A key that means nothing here goes into `message` as it is, since the template may read it. Tables pad
 * messages with nulls and empty lists, which a template would take for tool calls. */
static Status sort_keys(Intake *intake, json_t *given, json_t *parts[PART_COUNT], json_t *message)
{
    const char *key;
    json_t *value;
    json_object_foreach (given, key, value) {
        Part part = 0;
        while (part < PART_COUNT && !is_spelling(key, PART_KEYS[part]))
            part++;
        if (json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0))
            continue;
        if (part == PART_COUNT) {
            json_object_set(message, key, value);
            if (!intake->remarked[REMARK_MESSAGE_KEYS] && !template_reads(intake->chat, key))
                intake_remark(intake, REMARK_MESSAGE_KEYS,
                              "ignoring a message's %s, which the chat template does not read",
                              quoted(key).text);
        } else if (parts[part]) {
            return FAIL("it has \"%s\" twice, in different spellings; keep one of the two",
                        PART_KEYS[part][0]);
        } else {
            parts[part] = value;
        }
    }
    return STATUS_OK;
}

static Status fill_message(Intake *intake, json_t *given, json_t *message)
{
    json_t *parts[PART_COUNT] = {0}, *text, *calls;
    const char *role;
    TRY(sort_keys(intake, given, parts, message));
    const char *speaker = json_string_value(parts[PART_ROLE]);
    TRY(find_role(intake->chat, speaker, &role));
    json_object_set_new(message, "role", json_string(role));
    if (is_spelling(speaker, CALLERS) && !parts[PART_CALLS]) {
        parts[PART_CALLS] = parts[PART_CONTENT];
        parts[PART_CONTENT] = NULL;
    }
    TRY(content_as_text(parts[PART_CONTENT], role, &text));
    json_object_set_new(message, "content", text);
    TRY(normalise_tool_calls(parts[PART_CALLS], &calls));
    if (calls)
        json_object_set_new(message, "tool_calls", calls);
    if (calls && !text_equal(role, "assistant"))
        return FAIL("it calls a tool, but its role is %s; only \"assistant\" can", quoted(speaker).text);
    if (!calls && !parts[PART_CONTENT] && !parts[PART_REASONING])
        return FAIL("it has no \"content\"; fill it in or remove the message");
    for (Part part = PART_NAME; part < PART_COUNT; part++)
        if (parts[part])
            json_object_set(message, PART_KEYS[part][0], parts[part]);
    if (!cell_is_blank(parts[PART_REASONING]) && !intake->remarked[REMARK_REASONING] &&
        !template_reads(intake->chat, "reasoning_content"))
        intake_remark(
            intake, REMARK_REASONING,
            "ignoring \"reasoning_content\", which the chat template does not read; to train on it, "
            "put it in \"content\"");
    return set_weight(parts[PART_WEIGHT], message);
}

static Status append_each(Intake *intake, json_t *list, json_t *messages)
{
    if (list && !json_is_array(list))
        return FAIL(
            "the messages are no list; give them as [{\"role\": \"user\", \"content\": \"...\"}, ...]");
    const json_t *conversation = value_under_any(json_array_get(list, 0), CONVERSATION_KEYS);
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *given = json_array_get(list, i), *message = json_object();
        json_array_append_new(messages, message);
        if (conversation && !json_equal(conversation, value_under_any(given, CONVERSATION_KEYS)))
            return FAIL("message %zu belongs to another conversation than the first; give each conversation "
                        "an array of its own",
                        i + 1);
        if (fill_message(intake, given, message) != STATUS_OK)
            return FAIL("message %zu: %s", i + 1, status_message());
    }
    return STATUS_OK;
}

Status append_messages(Intake *intake, json_t *given, json_t *messages)
{
    json_t *list;
    if (unpack_json(given, &list) != STATUS_OK)
        return FAIL("the list of messages: %s; mend or remove it", status_message());
    Status status = append_each(intake, list, messages);
    json_decref(list);
    return status;
}
