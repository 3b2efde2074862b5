/* The methods of strings, dicts, lists and loops. */
#include <utf8proc.h>

#include "data/chat/jinja/builtins.h"

static Value method_strip(Machine *m, const Invocation *call)
{
    return value_string(string_strip(m, call->self.string, call->given[0], call->variant));
}

static Value method_split(Machine *m, const Invocation *call)
{
    int64_t max_count = integer_or(m, call->given[1], -1);
    return string_split(m, call->self.string, call->given[0], max_count, call->variant == SIDE_RIGHT);
}

static Value method_splitlines(Machine *m, const Invocation *call)
{
    return string_lines(m, call->self.string, value_is_true(m, call->given[0]));
}

static bool has_affix(Machine *m, const Invocation *call, Value affix)
{
    Span span = value_expect_string(m, affix)->span;
    machine_spend(m, 1 + span.size / BYTES_PER_STEP);
    return (call->variant == SIDE_LEFT ? span_starts_with : span_ends_with)(call->self.string->span, span);
}

static Value method_has_affix(Machine *m, const Invocation *call)
{
    List affixes = call->given[0].kind == VALUE_TUPLE ? *call->given[0].list : (List){call->given, 1};
    for (int64_t i = 0; i < affixes.count; i++)
        if (has_affix(m, call, affixes.items[i]))
            return value_boolean(true);
    return value_boolean(false);
}

static Value method_remove_affix(Machine *m, const Invocation *call)
{
    if (!has_affix(m, call, call->given[0]))
        return call->self;
    int64_t cut = call->given[0].string->span.size, start = call->variant == SIDE_LEFT ? cut : 0;
    return value_string(
        string_slice(m, call->self.string, start, start + call->self.string->span.size - cut));
}

static Value method_case(Machine *m, const Invocation *call)
{
    return value_string(string_in_case(m, call->self.string, call->variant));
}

static Value method_replace(Machine *m, const Invocation *call)
{
    const String *from = value_expect_string(m, call->given[0]), *to = value_expect_string(m, call->given[1]);
    return value_string(
        string_replace(m, call->self.string, from->span, to, integer_or(m, call->given[2], -1)));
}

static Value method_find(Machine *m, const Invocation *call)
{
    const String *string = call->self.string;
    Span needle = value_expect_string(m, call->given[0])->span;
    int64_t length = string_length(m, string->span), start = integer_or(m, call->given[1], 0);
    int64_t from = string_offset(m, string->span, start < 0 ? MAX(start + length, 0) : start);
    int64_t at = call->variant == SIDE_LEFT ? string_find(m, string, needle, from)
                                            : string_find_last(m, string, needle, string->span.size);
    return value_integer(at < from || start > length ? -1
                                                     : string_length(m, span_slice(string->span, 0, at)));
}

static Value method_count_text(Machine *m, const Invocation *call)
{
    if (value_expect_string(m, call->given[0])->span.size == 0)
        return value_integer(string_length(m, call->self.string->span) + 1);
    return value_integer(string_split(m, call->self.string, call->given[0], -1, false).list->count - 1);
}

static Value method_partition(Machine *m, const Invocation *call)
{
    Value separator = value_string(value_expect_string(m, call->given[0])), empty = value_text(m, "");
    bool from_right = call->variant == SIDE_RIGHT;
    const List *halves = string_split(m, call->self.string, separator, 1, from_right).list;
    Value *parts = machine_allocate(m, 3, sizeof *parts);
    parts[0] = halves->count == 2 || !from_right ? halves->items[0] : empty;
    parts[1] = halves->count == 2 ? separator : empty;
    parts[2] = halves->count == 2 || from_right ? halves->items[halves->count - 1] : empty;
    return value_list(m, VALUE_TUPLE, parts, 3);
}

static Value method_join(Machine *m, const Invocation *call)
{
    const List *items = value_items(m, call->given[0]);
    for (int64_t i = 0; i < items->count; i++)
        value_expect_string(m, items->items[i]);
    return value_string(string_join(m, call->self.string, items));
}

static Value method_format(Machine *m, const Invocation *call)
{
    return format_with_braces(m, call->self.string, &call->all);
}

enum { LETTERS = 1, DIGITS = 2, SPACES = 4 };

static Value method_consists_of(Machine *m, const Invocation *call)
{
    Span span = call->self.string->span;
    bool all = span.size > 0;
    for (int64_t at = 0; all && at < span.size;) {
        machine_spend(m, 1);
        int32_t character = span_next_character(span, &at);
        utf8proc_category_t category = utf8proc_category(character);
        bool is_letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
        all = call->variant & (is_letter                          ? LETTERS
                               : category == UTF8PROC_CATEGORY_ND ? DIGITS
                               : character_is_space(character)    ? SPACES
                                                                  : 0);
    }
    return value_boolean(all);
}

static Value method_get(Machine *m, const Invocation *call)
{
    const Value *found = dict_find(m, call->self.dict, call->given[0]);
    return found ? *found : call->given[1].kind == VALUE_ABSENT ? NONE : call->given[1];
}

static Value method_items(Machine *m, const Invocation *call)
{
    return dict_pairs(m, call->self.dict, VALUE_VIEW);
}

static Value method_keys(Machine *m, const Invocation *call)
{
    return (Value){VALUE_VIEW, .list = value_items(m, call->self)};
}

static Value method_values(Machine *m, const Invocation *call)
{
    Values values = {0};
    for (int64_t i = 0; i < call->self.dict->entries.count; i++)
        MACHINE_PUSH(m, &values, call->self.dict->entries.items[i].value);
    machine_spend(m, values.count);
    return value_list(m, VALUE_VIEW, values.items, values.count);
}

static Value method_copy(Machine *m, const Invocation *call)
{
    (void)m;
    return call->self;
}

static Value method_index(Machine *m, const Invocation *call)
{
    for (int64_t i = 0; i < call->self.list->count; i++) {
        machine_spend(m, 1);
        if (values_equal(m, call->self.list->items[i], call->given[0]))
            return value_integer(i);
    }
    value_reject(m, call->given[0], "is not in the list that index() searches");
}

static Value method_count_items(Machine *m, const Invocation *call)
{
    int64_t count = 0;
    machine_spend(m, call->self.list->count);
    for (int64_t i = 0; i < call->self.list->count; i++)
        count += values_equal(m, call->self.list->items[i], call->given[0]);
    return value_integer(count);
}

static Value method_cycle(Machine *m, const Invocation *call)
{
    if (call->all.count == 0)
        machine_refuse(m, "loop.cycle() has nothing to cycle through");
    return call->all.items[call->self.loop->index % call->all.count].value;
}

static const Builtin STRING_METHODS[] = {
    {"capitalize", method_case, .variant = CASE_CAPITAL},
    {"count", method_count_text, {"sub"}, 1},
    {"endswith", method_has_affix, {"suffix"}, 1, SIDE_RIGHT},
    {"find", method_find, {"sub", "start"}, 1, SIDE_LEFT},
    {"format", method_format, ANY_ARGUMENTS},
    {"isalnum", method_consists_of, .variant = LETTERS | DIGITS},
    {"isalpha", method_consists_of, .variant = LETTERS},
    {"isdigit", method_consists_of, .variant = DIGITS},
    {"isspace", method_consists_of, .variant = SPACES},
    {"join", method_join, {"iterable"}, 1},
    {"lower", method_case, .variant = CASE_LOWER},
    {"lstrip", method_strip, {"chars"}, .variant = SIDE_LEFT},
    {"partition", method_partition, {"sep"}, 1, SIDE_LEFT},
    {"removeprefix", method_remove_affix, {"prefix"}, 1, SIDE_LEFT},
    {"removesuffix", method_remove_affix, {"suffix"}, 1, SIDE_RIGHT},
    {"replace", method_replace, {"old", "new", "count"}, 2},
    {"rfind", method_find, {"sub", "start"}, 1, SIDE_RIGHT},
    {"rpartition", method_partition, {"sep"}, 1, SIDE_RIGHT},
    {"rsplit", method_split, {"sep", "maxsplit"}, .variant = SIDE_RIGHT},
    {"rstrip", method_strip, {"chars"}, .variant = SIDE_RIGHT},
    {"split", method_split, {"sep", "maxsplit"}, .variant = SIDE_LEFT},
    {"splitlines", method_splitlines, {"keepends"}},
    {"startswith", method_has_affix, {"prefix"}, 1, SIDE_LEFT},
    {"strip", method_strip, {"chars"}, .variant = SIDE_BOTH},
    {"title", method_case, .variant = CASE_TITLE},
    {"upper", method_case, .variant = CASE_UPPER},
    {0},
};

static const Builtin DICT_METHODS[] = {
    {"copy", method_copy},     {"get", method_get, {"key", "default"}, 1},
    {"items", method_items},   {"keys", method_keys},
    {"values", method_values}, {0},
};

static const Builtin LIST_METHODS[] = {
    {"copy", method_copy},
    {"count", method_count_items, {"value"}, 1},
    {"index", method_index, {"value"}, 1},
    {0},
};

static const Builtin LOOP_METHODS[] = {{"cycle", method_cycle, ANY_ARGUMENTS}, {0}};

Value method_bind(Machine *m, Value object, const String *name)
{
    const Builtin *table = object.kind == VALUE_STRING                               ? STRING_METHODS
                           : object.kind == VALUE_DICT                               ? DICT_METHODS
                           : object.kind == VALUE_LOOP                               ? LOOP_METHODS
                           : object.kind == VALUE_LIST || object.kind == VALUE_TUPLE ? LIST_METHODS
                                                                                     : NULL;
    const Builtin *method = table ? builtin_find(table, name->span) : NULL;
    return method ? (Value){VALUE_FUNCTION, .function = MACHINE_NEW(m, Function, method, object)} : ABSENT;
}
