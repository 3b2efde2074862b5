/* An option's value, from text and back. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tools/train/options/options.h"

/* A field of any type. A choice is an enum, which has the size of an int. */
typedef union {
    bool flag;
    int choice;
    int64_t integer;
    double number;
    Pair pair;
    DeviceChoice device;
    const char *text;
    Paths paths;
} Value;

static Value value_of(const Options *options, const OptionInfo *info)
{
    Value value;
    memset(&value, 0, sizeof value);
    memcpy(&value, (const char *)options + info->offset, info->size);
    return value;
}

static void store(Options *options, const OptionInfo *info, const Value *value, Origin origin)
{
    memcpy((char *)options + info->offset, value, info->size);
    memcpy((char *)options + info->origin_offset, &origin, sizeof origin);
}

Origin option_origin(const Options *options, const OptionInfo *info)
{
    return *(const Origin *)((const char *)options + info->origin_offset);
}

static const char NOTHING[sizeof(Value)];

void option_unset(Options *options, const OptionInfo *info)
{
    store(options, info, (const void *)NOTHING, UNSET);
}

bool option_is_zero(const Options *options, const OptionInfo *info)
{
    return memcmp((const char *)options + info->offset, NOTHING, info->size) == 0;
}

static char *keep_text(const Options *options, const char *text)
{
    return pool_keep(options->pool, text_copy(text), free);
}

/* Reads a number in the option's range, and returns what follows it; or null. */
static const char *parse_number(const OptionInfo *info, const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return end != text && *number >= info->min && *number <= info->max ? end : NULL;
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
        if (strcasecmp(unit, units[i].name) == 0 && size >= info->min && size <= info->max) {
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

static Status refuse(const OptionInfo *info, const char *wanted, const char *text)
{
    return FAIL_USAGE("--%s takes %s, not \"%s\"", info->name, wanted, text);
}

static Status parse_set(const OptionInfo *info, const char *text, int *set)
{
    Path copy = path_format("%s", text);
    for (char *rest = text_equal(text, "none") ? NULL : copy.text; rest;) {
        int index = find_choice(info->value, strsep(&rest, ","));
        if (index < 0)
            return refuse(info, path_format("none, or any of %s", info->value).text, text);
        *set |= 1 << index;
    }
    return STATUS_OK;
}

#define NUMBERED "cuda:"

static Status parse_device(const OptionInfo *info, const char *text, DeviceChoice *device)
{
    bool numbered = text_starts_with(text, NUMBERED);
    int kind = numbered ? DEVICE_NUMBERED_GPU : find_choice(info->value, text);
    double index = 0;
    const char *rest = numbered ? parse_number(info, text + strlen(NUMBERED), &index) : "";
    if (kind < 0 || !rest || *rest || index != floor(index))
        return refuse(info, info->value, text);
    *device = (DeviceChoice){kind, (int)index};
    return STATUS_OK;
}

static Status parse_numbers(const Options *options, const OptionInfo *info, const char *text, Value *value)
{
    double first, second = 0;
    const char *rest = parse_number(info, text, &first);
    if (info->type == TYPE_INTEGER) {
        bool is_word = info->word && text_equal(text, info->word);
        if (!is_word && (!rest || *rest || first != floor(first)))
            return refuse(info,
                          path_format("a whole number from %.0f to %.0f%s%s", info->min, info->max,
                                      info->word ? ", or " : "", info->word ? info->word : "")
                              .text,
                          text);
        value->integer = is_word ? AS_WORD : (int64_t)first;
        return STATUS_OK;
    }
    bool is_pair = info->type == TYPE_PAIR;
    if (is_pair)
        rest = rest && *rest == ',' ? parse_number(info, rest + 1, &second) : NULL;
    if (!rest || *rest) {
        const char *what = is_pair ? "two numbers, with a comma between," : "a number";
        return refuse(info, path_format("%s from %g to %g", what, info->min, info->max).text, text);
    }
    if (is_pair)
        value->pair = (Pair){first, second, keep_text(options, text)};
    else
        value->number = first;
    return STATUS_OK;
}

/* A list that is full stays where it is, since copies of the options may share it. */
static Paths with_path(const Options *options, StringList list, const char *path)
{
    if (list.count == list.capacity) {
        StringList larger = {0};
        ARRAY_RESERVE(&larger, 2 * list.count + 1);
        for (int64_t i = 0; i < list.count; i++)
            ARRAY_PUSH(&larger, list.items[i]);
        pool_keep(options->pool, larger.items, free);
        list = larger;
    }
    list.items[list.count++] = keep_text(options, path);
    return (Paths){list, keep_text(options, string_list_name(&list).text)};
}

/* A path is added to those in `value`. */
static Status parse(const Options *options, const OptionInfo *info, const char *text, Value *value)
{
    switch (info->type) {
    case TYPE_SWITCH:
        value->flag = text_equal(text, "true");
        return value->flag || text_equal(text, "false") ? STATUS_OK : refuse(info, "false|true", text);
    case TYPE_CHOICE:
        value->choice = find_choice(info->value, text);
        return value->choice >= 0 ? STATUS_OK : refuse(info, info->value, text);
    case TYPE_SET:
        return parse_set(info, text, &value->choice);
    case TYPE_DEVICE:
        return parse_device(info, text, &value->device);
    case TYPE_INTEGER:
    case TYPE_NUMBER:
    case TYPE_PAIR:
        return parse_numbers(options, info, text, value);
    case TYPE_BYTES:
        return parse_bytes(info, text, &value->integer)
                   ? STATUS_OK
                   : refuse(info, "a size such as 8GiB, 500MiB or 12GB", text);
    case TYPE_TEXT:
        value->text = keep_text(options, text);
        break;
    case TYPE_PATHS:
        value->paths = with_path(options, value->paths.list, text);
        break;
    }
    return *text || info->flags & MAY_BE_EMPTY ? STATUS_OK
                                               : FAIL_USAGE("--%s is empty; give it a value", info->name);
}

Status option_set(Options *options, const OptionInfo *info, const char *text, Origin origin)
{
    Value value;
    memset(&value, 0, sizeof value);
    TRY(parse(options, info, text, &value));
    store(options, info, &value, origin);
    return STATUS_OK;
}

Status option_add_path(Options *options, const OptionInfo *info, const char *path)
{
    assert(info->type == TYPE_PATHS && option_origin(options, info) != UNSET);
    Value value = value_of(options, info);
    TRY(parse(options, info, path, &value));
    store(options, info, &value, option_origin(options, info));
    return STATUS_OK;
}

/* The choices that `chosen` has a bit for, between commas. */
static Path choices_text(const OptionInfo *info, unsigned chosen)
{
    Path choices = path_format("%s", info->value), text = {""};
    for (char *rest = choices.text; rest; chosen >>= 1) {
        const char *choice = strsep(&rest, "|,");
        if (chosen & 1)
            text_append(text.text, sizeof text.text, "%s%s", text.text[0] ? "," : "", choice);
    }
    return text.text[0] ? text : (Path){"none"};
}

Path option_text(const Options *options, const OptionInfo *info)
{
    if (option_origin(options, info) == UNSET)
        return (Path){""};
    Value value = value_of(options, info);
    switch (info->type) {
    case TYPE_SWITCH:
        return path_format("%s", value.flag ? "true" : "false");
    case TYPE_INTEGER:
    case TYPE_BYTES:
        return value.integer == AS_WORD ? path_format("%s", info->word)
                                        : path_format("%lld", (long long)value.integer);
    case TYPE_NUMBER:
        return path_format("%.15g", value.number);
    case TYPE_CHOICE:
        return choices_text(info, 1u << value.choice);
    case TYPE_SET:
        return choices_text(info, value.choice);
    case TYPE_DEVICE:
        return value.device.kind == DEVICE_NUMBERED_GPU ? path_format(NUMBERED "%d", value.device.index)
                                                        : choices_text(info, 1u << value.device.kind);
    default:
        return path_format("%s", info->type == TYPE_PAIR    ? value.pair.text
                                 : info->type == TYPE_PATHS ? value.paths.name
                                                            : value.text);
    }
}

static json_t *paths_json(StringList paths)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < paths.count; i++)
        json_array_append_new(list, json_text(paths.items[i]));
    return list;
}

json_t *option_json(const Options *options, const OptionInfo *info)
{
    if (option_origin(options, info) == UNSET)
        return json_null();
    Value value = value_of(options, info);
    switch (info->type) {
    case TYPE_SWITCH:
        return json_boolean(value.flag);
    case TYPE_INTEGER:
    case TYPE_BYTES:
        return value.integer == AS_WORD ? json_string(info->word) : json_integer(value.integer);
    case TYPE_NUMBER:
        return json_real(value.number);
    case TYPE_TEXT:
        return json_text(value.text);
    case TYPE_PATHS:
        return value.paths.list.count > 1 ? paths_json(value.paths.list) : json_text(value.paths.name);
    default:
        return json_text(option_text(options, info).text);
    }
}
