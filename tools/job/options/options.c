#include "tools/job/options/options.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "data/files.h"
#include "data/span.h"
#include "engine/base/util.h"
#include "tools/job/suggest.h"

#define EACH_OPTION(info)                                                                                    \
    for (const OptionInfo *(info) = OPTION_TABLE; (info) < OPTION_TABLE + OPTION_TABLE_ROWS; (info)++)       \
        if ((info)->name)

Option *option_at(const Options *options, const OptionInfo *info)
{
    return (Option *)((char *)options + info->offset);
}

/* Reads a number in the option's range, and returns what follows it; or null. */
static const char *parse_number(const OptionInfo *info, const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return end != text && *number >= info->least && *number <= info->most ? end : NULL;
}

static bool parse_bytes(const OptionInfo *info, const char *text, int64_t *bytes)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {
        {"", 1},         {"B", 1},    {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30},
        {"TiB", 0x1p40}, {"kB", 1e3}, {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12},
    };
    char *unit;
    double count = strtod(text, &unit);
    unit += strspn(unit, " ");
    for (int i = 0; i < COUNT_OF(units); i++) {
        double size = count * units[i].bytes;
        if (strcasecmp(unit, units[i].name) == 0 && size >= info->least && size <= info->most) {
            *bytes = (int64_t)size;
            return true;
        }
    }
    return false;
}

/* The index of `text` among choices between bars or commas, or -1. */
static int find_choice(const char *choices, const char *text)
{
    for (int index = 0;; index++) {
        size_t length = strcspn(choices, "|,");
        if (length == strlen(text) && strncmp(choices, text, length) == 0)
            return index;
        if (!choices[length])
            return -1;
        choices += length + 1;
    }
}

static Status parse_set(const OptionInfo *info, const char *text, Option *o)
{
    for (const char *rest = text; !text_equal(text, "none"); rest++) {
        size_t length = strcspn(rest, ",");
        int index = find_choice(info->value, path_format("%.*s", (int)length, rest).text);
        if (index < 0)
            return FAIL_USAGE("--%s takes none, or any of %s, not \"%s\"", info->name, info->value, text);
        o->integer |= 1 << index;
        if (!*(rest += length))
            break;
    }
    return STATUS_OK;
}

static Status parse_device(const OptionInfo *info, const char *text, Option *o)
{
    static const char prefix[] = "cuda:";
    bool numbered = text_starts_with(text, prefix);
    o->integer = numbered ? DEVICE_NUMBERED_CARD : find_choice(info->value, text);
    const char *rest = numbered ? parse_number(info, text + strlen(prefix), &o->number) : "";
    if (o->integer < 0 || !rest || *rest || o->number != floor(o->number))
        return FAIL_USAGE("--%s takes %s, not \"%s\"", info->name, info->value, text);
    return STATUS_OK;
}

static Status parse(const OptionInfo *info, const char *text, Option *o)
{
    const char *name = info->name, *rest = parse_number(info, text, &o->number);
    switch (info->type) {
    case TYPE_SWITCH:
    case TYPE_CHOICE: {
        const char *choices = info->type == TYPE_SWITCH ? "false|true" : info->value;
        o->integer = find_choice(choices, text);
        return o->integer >= 0 ? STATUS_OK : FAIL_USAGE("--%s takes %s, not \"%s\"", name, choices, text);
    }
    case TYPE_SET:
        return parse_set(info, text, o);
    case TYPE_DEVICE:
        return parse_device(info, text, o);
    case TYPE_INTEGER:
        if (!rest || *rest || o->number != floor(o->number))
            return FAIL_USAGE("--%s takes a whole number from %.0f to %.0f, not \"%s\"", name, info->least,
                              info->most, text);
        o->integer = (int64_t)o->number;
        return STATUS_OK;
    case TYPE_PAIR:
        rest = rest && *rest == ',' ? parse_number(info, rest + 1, &o->second_number) : NULL;
        /* fall through */
    case TYPE_NUMBER:
        if (!rest || *rest)
            return FAIL_USAGE("--%s takes %s from %g to %g, not \"%s\"", name,
                              info->type == TYPE_PAIR ? "two numbers, with a comma between," : "a number",
                              info->least, info->most, text);
        return STATUS_OK;
    case TYPE_BYTES:
        return parse_bytes(info, text, &o->integer)
                   ? STATUS_OK
                   : FAIL_USAGE("--%s takes a size such as 8GiB, 500MiB or 12GB, not \"%s\"", name, text);
    case TYPE_TEXT:
        break;
    }
    bool may_be_empty = info->offset == offsetof(Options, prompt);
    return *text || may_be_empty ? STATUS_OK : FAIL_USAGE("--%s is empty; give it a value", name);
}

bool option_takes_paths(const OptionInfo *info)
{
    return info->offset == offsetof(Options, data) || info->offset == offsetof(Options, eval_data);
}

static Status assign(Options *options, const OptionInfo *info, const char *text, Origin origin)
{
    Option parsed = {origin};
    TRY(parse(info, text, &parsed));
    parsed.text = text_copy(text);
    if (option_takes_paths(info))
        path_list_add(&parsed.paths, text);
    option_unset(option_at(options, info));
    *option_at(options, info) = parsed;
    return STATUS_OK;
}

Status options_set(Options *options, const OptionInfo *info, const char *value)
{
    return assign(options, info, value, GIVEN);
}

Status options_add_path(Options *options, const OptionInfo *info, const char *path)
{
    Option *option = option_at(options, info);
    assert(option->paths.count > 0);
    TRY(parse(info, path, &(Option){UNSET}));
    path_list_add(&option->paths, path);
    free(option->text);
    option->text = text_copy(path_list_name(&option->paths).text);
    return STATUS_OK;
}

Options options_create(void)
{
    Options options = {.ranks = ONE_RANK};
    EACH_OPTION (info)
        if (info->fallback)
            option_default_text(&options, option_at(&options, info), info->fallback);
    return options;
}

Options options_copy(const Options *options)
{
    Options copy = *options;
    EACH_OPTION (info) {
        const Option *from = option_at(options, info);
        Option *to = option_at(&copy, info);
        to->text = from->text ? text_copy(from->text) : NULL;
        to->paths = (PathList){0};
        for (int64_t i = 0; i < from->paths.count; i++)
            path_list_add(&to->paths, from->paths.items[i]);
    }
    return copy;
}

void options_free(Options *options)
{
    EACH_OPTION (info)
        option_unset(option_at(options, info));
}

void option_unset(Option *option)
{
    free(option->text);
    path_list_free(&option->paths);
    *option = (Option){UNSET};
}

void option_default_integer(Option *option, int64_t value)
{
    if (option->origin == UNSET)
        *option = (Option){DEFAULTED, .integer = value};
}

void option_replace_integer(Option *option, int64_t value)
{
    option_unset(option);
    option_default_integer(option, value);
}

void option_replace_text(Options *options, Option *option, const char *value)
{
    option_unset(option);
    option_default_text(options, option, value);
}

void option_default_number(Option *option, double value)
{
    if (option->origin == UNSET)
        *option = (Option){DEFAULTED, .number = value};
}

void option_default_text(Options *options, Option *option, const char *value)
{
    EACH_OPTION (info) {
        if (option_at(options, info) == option && option->origin == UNSET) {
            Status status = assign(options, info, value, DEFAULTED);
            assert(status == STATUS_OK);
        }
    }
}

static const OptionInfo *find_any(const char *name)
{
    EACH_OPTION (info)
        if (text_equal(info->name, name))
            return info;
    return NULL;
}

Status option_find(const char *name, Command command, const OptionInfo **found)
{
    *found = find_any(name);
    if (*found && ((*found)->commands & command))
        return STATUS_OK;
    if (*found)
        return FAIL_USAGE("--%s is an option of another command", name);
    Suggestion suggestion = {name};
    EACH_OPTION (info)
        if (info->commands & command)
            suggest(&suggestion, info->name);
    return suggestion.best ? FAIL_USAGE("unknown option --%s; did you mean --%s?", name, suggestion.best)
                           : FAIL_USAGE("unknown option --%s", name);
}

/* What a method decides, unless it is told otherwise. */
static bool is_part_of_method(const Options *o, const Option *option)
{
    return option == &o->precision || option == &o->optimizer || option == &o->master_weights ||
           option == &o->base_bits;
}

/* One of "name", "no-name" and "name=value". */
static Status set_from_word(Options *options, char *word)
{
    const char *name = strsep(&word, "=");
    bool negated = text_starts_with(name, "no-") && !word;
    const OptionInfo *info;
    TRY(option_find(name + (negated ? 3 : 0), COMMAND_TRAIN, &info));
    if (!word && info->type != TYPE_SWITCH)
        return FAIL_USAGE("%s needs a value, as in %s=%s", info->name, info->name, info->value);
    bool listed =
        info->type == TYPE_SET || info->type == TYPE_PAIR || info->offset == offsetof(Options, lora_targets);
    for (char *colon = word; listed && colon && (colon = strchr(colon, ':'));)
        *colon = ','; /* since commas part the entries */
    return options_set(options, info, word ? word : negated ? "false" : "true");
}

Status options_set_method(Options *options, const char *entry)
{
    Path copy = path_format("%s", entry);
    char *rest = copy.text;
    const char *method = strsep(&rest, "+");
    if (options->method.origin == CONFIGURED && !text_equal(options->method.text, method))
        EACH_OPTION (info)
            if (is_part_of_method(options, option_at(options, info)) &&
                option_at(options, info)->origin == CONFIGURED)
                option_unset(option_at(options, info));
    Status status = options_set(options, find_any("method"), method);
    while (status == STATUS_OK && rest)
        status = set_from_word(options, strsep(&rest, "+"));
    return status == STATUS_OK ? status : FAIL_USAGE("--methods %s: %s", entry, status_message());
}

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
        TRY(i == 0 ? assign(options, info, path, CONFIGURED) : options_add_path(options, info, path));
    }
    return STATUS_OK;
}

static Status take_member(Options *options, const char *key, const json_t *value, Command command)
{
    bool negated = text_starts_with(key, "no-") && json_is_boolean(value);
    const OptionInfo *info = find_any(key + (negated ? 3 : 0));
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
    Status status = typable ? assign(options, info, text.items, CONFIGURED)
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
    if (method && options->method.origin == GIVEN && !text_equal(method, options->method.text))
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
