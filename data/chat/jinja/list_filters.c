/* The filters that go through a value's items. */
#include "data/chat/jinja/builtins.h"

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

/* Follows a path such as "function.name" or "parts.0", if one is given. */
static Value follow(Machine *m, Value item, Value path)
{
    machine_spend(m, 1);
    if (path.kind != VALUE_STRING)
        return value_is_given(path) ? value_item(m, item, path) : item;
    Span rest = path.string->span;
    machine_spend(m, rest.size);
    for (;;) {
        const char *dot = memchr(rest.bytes, '.', rest.size);
        Span name = {rest.bytes, dot ? dot - rest.bytes : rest.size};
        int64_t index = 0, digits = 0;
        for (; digits < MIN(name.size, 18) && name.bytes[digits] >= '0' && name.bytes[digits] <= '9';
             digits++)
            index = index * 10 + name.bytes[digits] - '0';
        if (digits > 0 && digits == name.size)
            item = value_item(m, item, value_integer(index));
        else
            item = value_item(
                m, item,
                name.size == path.string->span.size ? path : value_string(string_new(m, name, NO_ORIGIN)));
        if (!dot)
            return item;
        rest = span_slice(rest, name.size + 1, rest.size);
    }
}

/* Each item with the key by which it is compared. */
static Entry *with_keys(Machine *m, const List *list, Value case_sensitive, Value path)
{
    Entry *entries = machine_allocate(m, list->count, sizeof *entries);
    for (int64_t i = 0; i < list->count; i++) {
        Value key = follow(m, list->items[i], path);
        if (key.kind == VALUE_STRING && !value_is_true(m, case_sensitive))
            key = value_string(string_in_case(m, key.string, CASE_LOWER));
        entries[i] = (Entry){key, list->items[i]};
    }
    return entries;
}

static Value without_keys(Machine *m, ValueKind kind, const Entry *entries, int64_t count)
{
    Value *items = machine_allocate(m, count, sizeof *items);
    for (int64_t i = 0; i < count; i++)
        items[i] = entries[i].value;
    return value_list(m, kind, items, count);
}

static Value sorted(Machine *m, const List *list, Value reverse, Value case_sensitive, Value path)
{
    Entry *entries = with_keys(m, list, case_sensitive, path);
    entries_sort(m, entries, list->count, value_is_true(m, reverse));
    return without_keys(m, VALUE_LIST, entries, list->count);
}

static Value filter_sort(Machine *m, const Invocation *call)
{
    return sorted(m, value_items(m, call->self), call->given[0], call->given[1], call->given[2]);
}

static Value filter_items(Machine *m, const Invocation *call)
{
    if (call->self.kind == VALUE_UNDEFINED)
        return value_list(m, VALUE_GENERATOR, NULL, 0);
    if (call->self.kind != VALUE_DICT)
        value_reject(m, call->self, "stands where a dict is needed");
    return dict_pairs(m, call->self.dict, VALUE_GENERATOR);
}

static Value filter_dictsort(Machine *m, const Invocation *call)
{
    if (call->self.kind != VALUE_DICT)
        value_reject(m, call->self, "stands where a dict is needed");
    Value by = value_integer(values_equal(m, call->given[1], value_text(m, "value")));
    return sorted(m, dict_pairs(m, call->self.dict, VALUE_LIST).list, call->given[2], call->given[0], by);
}

static Value filter_unique(Machine *m, const Invocation *call)
{
    const List *list = value_items(m, call->self);
    const Entry *entries = with_keys(m, list, call->given[0], call->given[1]);
    Dict seen = {0};
    for (int64_t i = 0; i < list->count; i++)
        if (!dict_find(m, &seen, entries[i].key))
            MACHINE_PUSH(m, &seen.entries, entries[i]);
    return without_keys(m, VALUE_GENERATOR, seen.entries.items, seen.entries.count);
}

static Value filter_extreme(Machine *m, const Invocation *call)
{
    const List *list = value_items(m, call->self);
    const Entry *entries = with_keys(m, list, call->given[0], call->given[1]);
    int64_t best = 0;
    for (int64_t i = 1; i < list->count; i++)
        if (call->variant * values_order(m, entries[i].key, entries[best].key) > 0)
            best = i;
    return list->count ? list->items[best] : UNDEFINED;
}

static Value filter_length(Machine *m, const Invocation *call)
{
    Value self = call->self;
    if (self.kind == VALUE_STRING)
        return value_integer(string_length(m, self.string->span));
    if (self.kind == VALUE_GENERATOR || self.kind == VALUE_NONE || value_is_number(self))
        value_reject(m, self, "has no length");
    return value_integer(self.kind == VALUE_DICT ? self.dict->entries.count : value_items(m, self)->count);
}

static Value filter_list(Machine *m, const Invocation *call)
{
    return (Value){VALUE_LIST, .list = value_items(m, call->self)};
}

static Value filter_end(Machine *m, const Invocation *call)
{
    Value sequence = call->self.kind == VALUE_STRING ? call->self : filter_list(m, call);
    return value_item(m, sequence, value_integer(call->variant));
}

static Value filter_reverse(Machine *m, const Invocation *call)
{
    bool is_string = call->self.kind == VALUE_STRING;
    Value reversed =
        value_slice(m, is_string ? call->self : filter_list(m, call), ABSENT, ABSENT, value_integer(-1));
    if (!is_string && call->self.kind != VALUE_GENERATOR)
        reversed.kind = VALUE_GENERATOR;
    return reversed;
}

static Value filter_join(Machine *m, const Invocation *call)
{
    const List *list = value_items(m, call->self);
    Value *items = machine_allocate(m, list->count, sizeof *items);
    for (int64_t i = 0; i < list->count; i++)
        items[i] = follow(m, list->items[i], call->given[1]);
    Value separator = call->given[0].kind == VALUE_ABSENT ? UNDEFINED : call->given[0];
    return value_string(string_join(m, value_to_string(m, separator), &(List){items, list->count}));
}

static Value filter_sum(Machine *m, const Invocation *call)
{
    const List *list = value_items(m, call->self);
    Value sum = value_is_given(call->given[1]) ? call->given[1] : value_integer(0);
    for (int64_t i = 0; i < list->count; i++)
        sum = value_operate(m, OPERATOR_ADD, sum, follow(m, list->items[i], call->given[0]));
    return sum;
}

/* map() and select() take anything false for an empty list. */
static const List *items_if_any(Machine *m, Value value)
{
    return value_items(m, value_is_true(m, value) ? value : UNDEFINED);
}

static Value take_first(Machine *m, Arguments *arguments)
{
    if (arguments->count == 0)
        machine_refuse(m, "a filter lacks its first argument");
    arguments->count--;
    return arguments->items++->value;
}

/* Applies the filter or test that the first argument names, with the other arguments. */
static Value apply_named(Machine *m, bool is_test, Value item, Arguments arguments)
{
    Span name = value_expect_string(m, take_first(m, &arguments))->span;
    const Builtin *builtin = is_test ? builtin_find(JINJA_TESTS, name) : builtin_find_filter(name);
    if (!builtin)
        builtin_refuse(m, is_test ? "test" : "filter", name);
    machine_spend(m, 2);
    return builtin_call(m, builtin, item, arguments);
}

static Value attribute_or_default(Machine *m, const Invocation *call)
{
    Value found = follow(m, call->self, call->given[0]);
    return found.kind == VALUE_UNDEFINED && value_is_given(call->given[1]) ? call->given[1] : found;
}

static Value filter_map(Machine *m, const Invocation *call)
{
    static const Builtin by_attribute = {"map", attribute_or_default, {"attribute", "default"}, 1};
    const List *list = items_if_any(m, call->self);
    bool names_attribute = call->all.count > 0 && call->all.items[0].name;
    Value *items = machine_allocate(m, list->count, sizeof *items);
    for (int64_t i = 0; i < list->count; i++)
        items[i] = names_attribute ? builtin_call(m, &by_attribute, list->items[i], call->all)
                                   : apply_named(m, false, list->items[i], call->all);
    return value_list(m, VALUE_GENERATOR, items, list->count);
}

static Value filter_select(Machine *m, const Invocation *call)
{
    const List *list = items_if_any(m, call->self);
    Arguments arguments = call->all;
    Value path = call->variant & BY_ATTRIBUTE ? take_first(m, &arguments) : ABSENT;
    Values kept = {0};
    for (int64_t i = 0; i < list->count; i++) {
        Value verdict = follow(m, list->items[i], path);
        if (arguments.count > 0)
            verdict = apply_named(m, true, verdict, arguments);
        if (value_is_true(m, verdict) != (call->variant & REJECTS))
            MACHINE_PUSH(m, &kept, list->items[i]);
    }
    return value_list(m, VALUE_GENERATOR, kept.items, kept.count);
}

const Builtin LIST_FILTERS[] = {
    {"count", filter_length},
    {"dictsort", filter_dictsort, {"case_sensitive", "by", "reverse"}},
    {"first", filter_end, .variant = 0},
    {"items", filter_items},
    {"join", filter_join, {"d", "attribute"}},
    {"last", filter_end, .variant = -1},
    {"length", filter_length},
    {"list", filter_list},
    {"map", filter_map, ANY_ARGUMENTS},
    {"max", filter_extreme, {"case_sensitive", "attribute"}, .variant = 1},
    {"min", filter_extreme, {"case_sensitive", "attribute"}, .variant = -1},
    {"reject", filter_select, ANY_ARGUMENTS, .variant = REJECTS},
    {"rejectattr", filter_select, ANY_ARGUMENTS, .variant = REJECTS | BY_ATTRIBUTE},
    {"reverse", filter_reverse},
    {"select", filter_select, ANY_ARGUMENTS},
    {"selectattr", filter_select, ANY_ARGUMENTS, .variant = BY_ATTRIBUTE},
    {"sort", filter_sort, {"reverse", "case_sensitive", "attribute"}},
    {"sum", filter_sum, {"attribute", "start"}},
    {"unique", filter_unique, {"case_sensitive", "attribute"}},
    {0},
};
