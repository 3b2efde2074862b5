#include "data/dataset/chat_messages.h"

#include <ctype.h>
#include <stdlib.h>

#include "data/dataset/chat_contents.h"
#include "data/dataset/chat_tools.h"
#include "data/dataset/ignored_keys.h"
#include "data/formats/records.h"
#include "data/string_list.h"
#include "data/tokenizer/part.h"

typedef enum {
    PART_ROLE,
    PART_CONTENT,
    PART_CALLS,
    PART_REASONING,
    PART_NAME, /* from here on, they go to the template as they are */
    PART_CALL_ID,
    PART_COUNT
} MessagePart;

#define SPELLINGS 7 /* at most, with the null that ends them */

/* In each list, the first is what templates know. */
static const char *const PART_KEYS[PART_COUNT][SPELLINGS] = {
    [PART_ROLE] = {"role", "from"},
    [PART_CONTENT] = {"content", "value"},
    [PART_CALLS] = {"tool_calls", "function_call"},
    [PART_REASONING] = {"reasoning_content", "reasoning", "thinking", "thought"},
    [PART_NAME] = {"name"},
    [PART_CALL_ID] = {"tool_call_id"},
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
    return json_is_string(record_value_among(value, PART_KEYS[PART_ROLE])) &&
           (record_value_among(value, PART_KEYS[PART_CONTENT]) ||
            record_value_among(value, PART_KEYS[PART_CALLS]));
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
static void pass_on(Intake *intake, const char *key, json_t *value, json_t *message)
{
    if (!text_equal(key, UNTRAINED_KEY))
        json_object_set(message, key, value);
    if (!is_newly_ignored(intake, path_format("messages.%.200s", key).text) ||
        template_reads(intake->chat, key))
        return;
    Path text =
        path_format("ignoring a message's %s, which the chat template does not read", quoted(key).text);
    tell_ignored(intake, key_hints_at_training(key) || key_is_among(key, PART_KEYS[PART_REASONING]),
                 text.text);
}

/* Tables pad messages with nulls and empty lists, which a template would take for tool calls. Servers give
 * reasoning under two names, or leave one of them empty. */
static Status sort_keys(Intake *intake, json_t *given, json_t *parts[PART_COUNT], json_t *message)
{
    const char *key;
    json_t *value;
    json_object_foreach (given, key, value) {
        MessagePart part = 0;
        while (part < PART_COUNT && !key_is_among(key, PART_KEYS[part]))
            part++;
        if (json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0) ||
            (part == PART_COUNT && is_mark_key(key)) || (part == PART_REASONING && cell_is_blank(value)))
            continue;
        if (part == PART_COUNT || (part == PART_REASONING && !json_is_string(value)))
            pass_on(intake, key, value, message);
        else if (parts[part] && !json_equal(parts[part], value))
            return FAIL("it has \"%s\" twice, in different spellings; keep one of the two",
                        PART_KEYS[part][0]);
        else
            parts[part] = value;
    }
    return STATUS_OK;
}

static json_t *string_of(Span text)
{
    return json_stringn(text.size ? text.bytes : "", text.size);
}

/* Under the name that the template reads. One that reads none but knows <think> wants it in the content. */
static void place_reasoning(Intake *intake, Content *content, json_t *message)
{
    Span reasoning = SPAN_OF_BUFFER(content->reasoning);
    bool is_read = false;
    for (const char *const *key = PART_KEYS[PART_REASONING]; *key && !is_read; key++)
        if ((is_read = template_reads(intake->chat, *key)))
            json_object_set_new(message, *key, string_of(reasoning));
    if (is_read)
        return;
    if (!strstr(chat_template_source(intake->chat), "</think>")) {
        intake_warn(
            intake, REMARK_REASONING,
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
static Status fill_speech(Intake *intake, json_t *given, json_t *parts[PART_COUNT], Verdict verdict,
                          Content *content, json_t *message)
{
    json_t *calls;
    if (parts[PART_CALLS] && json_array_size(content->calls) > 0)
        return FAIL("it has tool calls both in its content and beside it; keep one of the two");
    TRY(normalise_tool_calls(parts[PART_CALLS] ? parts[PART_CALLS] : content->calls, &calls));
    if (calls) {
        json_object_set_new(message, "tool_calls", calls);
        json_array_extend(content->calls, calls);
    }
    if (parts[PART_REASONING] && content->reasoning.count > 0)
        return FAIL("it has reasoning both in its content and beside it; keep one of the two");
    span_append(&content->reasoning, span_of_json(parts[PART_REASONING]));
    if (!calls && !parts[PART_CONTENT] && !parts[PART_REASONING])
        return FAIL("it has no \"content\"; fill it in or remove the message");
    TRY(set_marks(given, verdict, content, message));
    if (content->reasoning.count > 0)
        place_reasoning(intake, content, message);
    json_object_set_new(message, "content", string_of(SPAN_OF_BUFFER(content->text)));
    return STATUS_OK;
}

static Status fill_message(Intake *intake, json_t *given, json_t *message)
{
    json_t *parts[PART_COUNT] = {0};
    const char *role;
    TRY(sort_keys(intake, given, parts, message));
    const char *speaker = json_string_value(parts[PART_ROLE]);
    TRY(find_role(intake->chat, speaker, &role));
    json_object_set_new(message, "role", json_string(role));
    if (key_is_among(speaker, CALLERS) && !parts[PART_CALLS]) {
        parts[PART_CALLS] = parts[PART_CONTENT];
        parts[PART_CONTENT] = NULL;
    }
    Verdict verdict;
    TRY(read_verdict(given, text_equal(role, "assistant"), &verdict));
    Content content;
    Status status = content_read(parts[PART_CONTENT], role, verdict, &content);
    if (status == STATUS_OK)
        status = fill_speech(intake, given, parts, verdict, &content, message);
    content_free(&content);
    TRY(status);
    if (json_object_get(message, "tool_calls") && !text_equal(role, "assistant"))
        return FAIL("it calls a tool, but its role is %s; only \"assistant\" can", quoted(speaker).text);
    for (MessagePart part = PART_NAME; part < PART_COUNT; part++)
        if (parts[part])
            json_object_set(message, PART_KEYS[part][0], parts[part]);
    return STATUS_OK;
}

static Status append_each(Intake *intake, json_t *list, json_t *messages)
{
    if (list && !json_is_array(list))
        return FAIL(
            "the messages are no list; give them as [{\"role\": \"user\", \"content\": \"...\"}, ...]");
    const json_t *conversation = record_value_among(json_array_get(list, 0), CONVERSATION_KEYS);
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *given = json_array_get(list, i), *message = json_object();
        json_array_append_new(messages, message);
        if (conversation && !json_equal(conversation, record_value_among(given, CONVERSATION_KEYS)))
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
