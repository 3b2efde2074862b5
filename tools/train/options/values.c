#include "tools/train/options/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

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
    o->integer = numbered ? DEVICE_NUMBERED_GPU : find_choice(info->value, text);
    const char *rest = numbered ? parse_number(info, text + strlen(prefix), &o->number) : "";
    if (o->integer < 0 || !rest || *rest || o->number != floor(o->number))
        return FAIL_USAGE("--%s takes %s, not \"%s\"", info->name, info->value, text);
    return STATUS_OK;
}

Status option_parse(const OptionInfo *info, const char *text, Option *o)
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
