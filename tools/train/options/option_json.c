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
static bool is_overridden(const Options *options, const Option *option)
{
    const Option *rivals[][2] = {{&options->epochs, &options->steps},
                                 {&options->eval_data, &options->eval_split}};
    for (int i = 0; i < COUNT_OF(rivals); i++)
        if (option == rivals[i][0] || option == rivals[i][1])
            return rivals[i][0]->origin == GIVEN || rivals[i][1]->origin == GIVEN;
    return option->origin == GIVEN;
}

static Status take_paths(Options *options, const OptionInfo *info, const json_t *list)
{
    for (size_t i = 0; i < MAX(json_array_size(list), 1); i++) {
        const char *path = json_string_value(json_array_get(list, i));
        if (!path)
            return FAIL_USAGE("--%s takes a path, or a list of paths", info->name);
        TRY(i == 0 ? options_assign(options, info, path, CONFIGURED) : options_add_path(options, info, path));
    }
    return STATUS_OK;
}

static Status take_member(Options *options, const char *key, const json_t *value, Command command)
{
    bool negated = text_starts_with(key, "no-") && json_is_boolean(value);
    const OptionInfo *info = option_named(key + (negated ? 3 : 0));
    if (!info)
        return option_find(key, command, &info);
    if (info->offset == offsetof(Options, config))
        return FAIL_USAGE("one --config cannot name another");
    if (json_is_null(value) || !(info->commands & command) ||
        is_overridden(options, option_at(options, info)))
        return STATUS_OK;
    if (option_takes_paths(info) && json_is_array(value))
        return take_paths(options, info, value);
    SpanBuffer text = {0};
    bool typable = append_as_typed(negated ? json_boolean(json_is_false(value)) : value, &text) && text.items;
    span_append(&text, ZERO_BYTE);
    Status status = typable ? options_assign(options, info, text.items, CONFIGURED)
                            : FAIL_USAGE("--%s takes a number, a string, true or false", key);
    free(text.items);
    return status;
}

Status options_take_config(Options *options, json_t *object, Command command)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        TRY(take_member(options, key, value, command));
    return STATUS_OK;
}

Status options_read_config(Options *options, const char *path, Command command)
{
    json_t *file;
    TRY(json_read_object(path, &file));
    /* Another method on the command line replaces the file's, with all its parts. */
    const char *method = json_string_value(json_object_get(file, "method"));
    if (method && options->origin.method == GIVEN && !text_equal(method, options->method.text))
        EACH_OPTION (info)
            if (is_part_of_method(options, option_at(options, info)))
                json_object_del(file, info->name);
    Status status = options_take_config(options, file, command);
    if (status != STATUS_OK)
        status_describe("%s: %s", path, status_message());
    json_decref(file);
    return status;
}

static json_t *paths_json(const PathList *paths)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < paths->count; i++)
        json_array_append_new(list, json_text(paths->items[i]));
    return list;
}

static json_t *option_json(const OptionInfo *info, const Option *option)
{
    if (option->origin == UNSET)
        return json_null();
    switch (info->type) {
    case TYPE_SWITCH:
        return json_boolean(option->integer);
    case TYPE_INTEGER:
    case TYPE_BYTES:
        return json_integer(option->integer);
    case TYPE_NUMBER:
        return json_real(option->number);
    default:
        return option->paths.count > 1 ? paths_json(&option->paths) : json_string(option->text);
    }
}

json_t *options_json(const Options *options, Command command)
{
    json_t *object = json_object();
    EACH_OPTION (info) {
        /* These two say how to read and print a run, and nothing of the run itself. */
        bool of_the_run =
            info->offset != offsetof(Options, config) && info->offset != offsetof(Options, json);
        if (of_the_run && (info->commands & command))
            json_object_set_new(object, info->name, option_json(info, option_at(options, info)));
    }
    return object;
}
