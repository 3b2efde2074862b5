/* Options from a --config file, and back to one. */
#include <stdlib.h>

#include "data/span.h"
#include "tools/train/options/options.h"

/* Appends a value as it would be typed; a list gets commas. Returns false for what cannot be typed. */
static bool append_as_typed(const json_t *value, SpanBuffer *text)
{
    bool typable = !json_is_object(value) && !json_is_null(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        typable &= append_as_typed(json_array_get(value, i), text);
    if (!typable || json_is_array(value))
        return typable;
    char *piece = json_is_string(value) ? text_copy(json_string_value(value))
                                        : json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    if (text->items)
        ARRAY_PUSH(text, ',');
    ARRAY_RESERVE(text, text->count + 1);
    span_append(text, span_of(piece));
    free(piece);
    return true;
}

/* Whether the command line has set the option, or the other way of saying the same thing. */
static bool is_overridden(const Options *options, const OptionInfo *info)
{
    return option_origin(options, info) == GIVEN ||
           (info->rival && option_origin(options, option_named(info->rival)) == GIVEN);
}

static Status take_paths(Options *options, const OptionInfo *info, const json_t *list)
{
    for (size_t i = 0; i < MAX(json_array_size(list), 1); i++) {
        const char *path = json_string_value(json_array_get(list, i));
        if (!path)
            return FAIL_USAGE("--%s takes a path, or a list of paths", info->name);
        TRY(i == 0 ? option_set(options, info, path, CONFIGURED) : option_add_path(options, info, path));
    }
    return STATUS_OK;
}

static Status take_member(Options *options, const char *key, const json_t *value)
{
    bool negated = text_starts_with(key, "no-") && json_is_boolean(value);
    const OptionInfo *info = option_named(key + (negated ? 3 : 0));
    if (!info)
        return option_find(key, options->sets, &info);
    if (text_equal(info->name, "config"))
        return FAIL_USAGE("one --config cannot name another");
    if (json_is_null(value) || !(info->sets & options->sets) || is_overridden(options, info))
        return STATUS_OK;
    if (info->type == TYPE_PATHS && json_is_array(value))
        return take_paths(options, info, value);
    SpanBuffer text = {0};
    bool typable = append_as_typed(negated ? json_boolean(json_is_false(value)) : value, &text) && text.items;
    span_append(&text, ZERO_BYTE);
    Status status = typable ? option_set(options, info, text.items, CONFIGURED)
                            : FAIL_USAGE("--%s takes a number, a string, true or false", key);
    free(text.items);
    return status;
}

Status options_take_config(Options *options, json_t *object)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        TRY(take_member(options, key, value));
    return STATUS_OK;
}

Status options_read_config(Options *options, const char *path)
{
    json_t *file;
    TRY(json_read_object(path, &file));
    /* Another method on the command line replaces the file's, with all its parts. */
    const char *method = json_string_value(json_object_get(file, "method"));
    if (method && options->origin.method == GIVEN && !text_equal(method, OPTION_TEXT(options, "method")))
        EACH_OPTION (info)
            if (info->flags & OF_METHOD)
                json_object_del(file, info->name);
    /* The data and the folder of a run are not what `generate` should answer and replace. */
    if (options->sets == FOR_GENERATE && (json_object_get(file, "seq-len") || json_object_get(file, "lr")))
        for (const char *const *name =
                 NAMES("data", "split", "data-revision", "out", "overwrite", "batch-size");
             *name; name++)
            json_object_del(file, *name);
    Status status = options_take_config(options, file);
    if (status != STATUS_OK)
        status_describe("%s: %s", path, status_message());
    json_decref(file);
    return status;
}

json_t *options_json(const Options *options)
{
    json_t *object = json_object();
    EACH_OPTION (info)
        if (info->sets & options->sets && !(info->flags & UNRECORDED))
            json_object_set_new(object, info->name, option_json(options, info));
    return object;
}
