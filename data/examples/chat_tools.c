/* Tools and calls of them, in the form that chat templates expect. */
#include "data/examples/chat.h"

/* Each of these makes a new object. */
typedef Status Normaliser(json_t *given, json_t **normal);

static Status normalise_tool(json_t *given, json_t **tool)
{
    json_t *function = record_value(given, "function");
    if (!json_is_string(record_value(function ? function : given, "name")) && !record_value(given, "type"))
        return FAIL("a tool has no \"name\"; give each as {\"name\": ..., \"parameters\": ...}");
    bool is_bare = !function && record_value(given, "name");
    if (is_bare && text_equal(json_string_value(json_object_get(given, "type")), "function"))
        json_object_del(given, "type");
    *tool = is_bare ? json_pack("{ss sO}", "type", "function", "function", given) : json_incref(given);
    return STATUS_OK;
}

static Status normalise_call(json_t *given, json_t **call)
{
    json_auto_t *object = NULL, *arguments = NULL;
    if (unpack_json(given, &object) != STATUS_OK)
        return FAIL("a tool call: %s; fix it", status_message());
    json_t *function = record_value(object, "function") ? record_value(object, "function") : object;
    json_t *name = record_value(function, "name");
    if (!json_is_string(name))
        return FAIL("a tool call has no \"name\"; give each as {\"name\": ..., \"arguments\": ...}");
    if (unpack_json(record_value_among(function, NAMES("arguments", "parameters", "input", "args")),
                    &arguments) != STATUS_OK)
        return FAIL("the \"arguments\" of %s: %s; fix them", quoted(json_string_value(name)).text,
                    status_message());
    arguments = arguments ? arguments : json_object();
    if (!json_is_object(arguments))
        return FAIL(
            "the \"arguments\" of %s are not an object; give them by name, as in {\"city\": \"Oslo\"}",
            quoted(json_string_value(name)).text);
    *call = json_pack("{sO* ss s{sO sO}}", "id", record_value(object, "id"), "type", "function", "function",
                      "name", name, "arguments", arguments);
    return STATUS_OK;
}

static Status normalise_each(json_t *given, Normaliser *normalise, json_t **list)
{
    json_auto_t *items = NULL, *normal = json_array();
    *list = NULL;
    if (unpack_json(given, &items) != STATUS_OK)
        return FAIL("%s; fix it", status_message());
    if (items && !json_is_array(items))
        items = json_pack("[o]", items);
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item;
        TRY(normalise(json_array_get(items, i), &item));
        json_array_append_new(normal, item);
    }
    TRY(check_numbers(normal));
    *list = json_array_size(normal) > 0 ? json_incref(normal) : NULL;
    return STATUS_OK;
}

Status normalise_tools(json_t *given, json_t **tools)
{
    return normalise_each(given, normalise_tool, tools);
}

Status normalise_tool_calls(json_t *given, json_t **calls)
{
    return normalise_each(given, normalise_call, calls);
}

/* Arrow gives every message the keys of all the others, so even a question has "tool_calls". Likewise it
 * gives every tool all the others' parameters, though null is no schema. */
static bool is_padded(json_t *value, const char *name)
{
    const char *key;
    json_t *member;
    if (json_is_null(json_object_get(value, "tool_calls")) &&
        text_equal(json_string_value(json_object_get(value, "role")), "user"))
        return true;
    json_object_foreach (value, key, member) {
        if (json_is_null(member)
                ? text_equal(name, "properties")
                : !text_equal(key, "arguments") && !text_equal(key, "content") && is_padded(member, key))
            return true;
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        if (is_padded(json_array_get(value, i), NULL))
            return true;
    return false;
}

/* Returns how many values it changed within calls and tools, which reach the model as JSON. */
static int64_t unpad(json_t *value, bool reaches)
{
    int64_t changes = 0;
    const char *key;
    json_t *member, *whole;
    void *next;
    json_object_foreach_safe(value, next, key, member)
    {
        if (json_is_null(member) && reaches)
            changes += json_object_del(value, key) == 0;
        else if (reaches && (whole = whole_number(member)))
            changes += json_object_set_new(value, key, whole) == 0;
        else
            changes +=
                unpad(member, reaches || text_equal(key, "tool_calls") || text_equal(key, "function_call"));
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        changes += unpad(json_array_get(value, i), reaches);
    return changes;
}

bool remove_arrow_padding(json_t *messages, json_t *tools)
{
    return (is_padded(messages, NULL) || is_padded(tools, NULL)) &&
           unpad(messages, false) + unpad(tools, true) > 0;
}
