#include "data/chat/jinja/value.h"

Value value_text(Machine *m, const char *text)
{
    return value_string(string_new(m, span_of(text), NO_ORIGIN));
}

Value value_list(Machine *m, ValueKind kind, const Value *items, int64_t count)
{
    static const Value nothing[1];
    return (Value){kind, .list = MACHINE_NEW(m, List, items ? items : nothing, count)};
}

static Value value_pair(Machine *m, Value first, Value second)
{
    Value *items = machine_allocate(m, 2, sizeof *items);
    items[0] = first;
    items[1] = second;
    return value_list(m, VALUE_TUPLE, items, 2);
}

Value value_dict(Machine *m, ValueKind kind)
{
    return (Value){kind, .dict = MACHINE_NEW(m, Dict, .origin = NO_ORIGIN)};
}

static Value from_container(Machine *m, const json_t *json, int32_t origin)
{
    if (json_is_array(json)) {
        int64_t count = (int64_t)json_array_size(json);
        Value *items = machine_allocate(m, count, sizeof *items);
        for (int64_t i = 0; i < count; i++)
            items[i] = value_from_json(m, json_array_get(json, i), origin);
        return value_list(m, VALUE_LIST, items, count);
    }
    Value object = value_dict(m, VALUE_DICT);
    MACHINE_RESERVE(m, &object.dict->entries, (int64_t)json_object_size(json));
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)json, key, member) {
        Entry entry = {value_string(string_new(m, span_of(key), origin)), value_from_json(m, member, origin)};
        MACHINE_PUSH(m, &object.dict->entries, entry);
    }
    return object;
}

Value value_from_json(Machine *m, const json_t *json, int32_t origin)
{
    machine_spend(m, 1 + (int64_t)json_string_length(json) / BYTES_PER_STEP);
    if (json_is_string(json)) {
        Span span = {json_string_value(json), (int64_t)json_string_length(json)};
        if (span.size > TEMPLATE_TEXT_LIMIT)
            machine_error(m, "a text is longer than %d MiB, the limit", (int)(TEMPLATE_TEXT_LIMIT / MIB));
        return value_string(string_new(m, span, origin));
    }
    if (json_is_array(json) || json_is_object(json)) {
        machine_enter(m);
        Value container = from_container(m, json, origin);
        machine_leave(m);
        return container;
    }
    if (json_is_integer(json))
        return value_integer(json_integer_value(json));
    if (json_is_real(json))
        return value_float(json_real_value(json));
    return json_is_boolean(json) ? value_boolean(json_is_true(json)) : NONE;
}

Value *dict_find(Machine *m, const Dict *dict, Value key)
{
    machine_spend(m, dict->entries.count / 2);
    for (int64_t i = 0; i < dict->entries.count; i++)
        if (values_equal(m, dict->entries.items[i].key, key))
            return &dict->entries.items[i].value;
    return NULL;
}

void dict_set(Machine *m, Dict *dict, Value key, Value value)
{
    Value *place = dict_find(m, dict, key);
    if (place)
        *place = value;
    else
        MACHINE_PUSH(m, &dict->entries, (Entry){key, value});
}

Value dict_pairs(Machine *m, const Dict *dict, ValueKind kind)
{
    machine_spend(m, dict->entries.count);
    Value *pairs = machine_allocate(m, dict->entries.count, sizeof *pairs);
    for (int64_t i = 0; i < dict->entries.count; i++)
        pairs[i] = value_pair(m, dict->entries.items[i].key, dict->entries.items[i].value);
    return value_list(m, kind, pairs, dict->entries.count);
}

static bool string_is_true(Machine *m, const String *string)
{
    if (string->span.size > 0)
        return true;
    machine_spend(m, string->mark_count);
    for (int64_t i = 0; i < string->mark_count; i++)
        MACHINE_PUSH(m, &m->emptied, string->marks[i].origin);
    return false;
}

bool value_is_true(Machine *m, Value value)
{
    switch (value.kind) {
    case VALUE_ABSENT:
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOLEAN:
    case VALUE_INTEGER:
        return value.integer != 0;
    case VALUE_FLOAT:
        return value.real != 0;
    case VALUE_STRING:
        return string_is_true(m, value.string);
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_VIEW:
        return value.list->count > 0;
    case VALUE_DICT:
        return value.dict->entries.count > 0;
    default:
        return true;
    }
}

/* How many items are equal from the start. */
static int64_t common_items(Machine *m, const List *a, const List *b)
{
    int64_t same = 0;
    machine_enter(m);
    while (same < a->count && same < b->count && values_equal(m, a->items[same], b->items[same]))
        same++;
    machine_spend(m, same);
    machine_leave(m);
    return same;
}

static bool dicts_equal(Machine *m, const Dict *a, const Dict *b)
{
    bool equal = a->entries.count == b->entries.count;
    machine_enter(m);
    for (int64_t i = 0; equal && i < a->entries.count; i++) {
        const Value *other = dict_find(m, b, a->entries.items[i].key);
        equal = other && values_equal(m, a->entries.items[i].value, *other);
    }
    machine_leave(m);
    return equal;
}

bool values_equal(Machine *m, Value a, Value b)
{
    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        if (a.string->span.size != b.string->span.size)
            return false;
        machine_spend(m, a.string->span.size / BYTES_PER_STEP);
        return spans_equal(a.string->span, b.string->span);
    }
    if (value_is_number(a) && value_is_number(b))
        return value_is_whole(a) && value_is_whole(b) ? a.integer == b.integer
                                                      : value_real(a) == value_real(b);
    if (a.kind != b.kind)
        return false;
    if (value_has_list(a))
        return a.list->count == b.list->count && common_items(m, a.list, b.list) == a.list->count;
    if (a.kind == VALUE_DICT)
        return a.dict == b.dict || dicts_equal(m, a.dict, b.dict);
    return a.kind <= VALUE_NONE || a.dict == b.dict;
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

int values_order(Machine *m, Value a, Value b)
{
    if (value_is_whole(a) && value_is_whole(b))
        return ORDER(a.integer, b.integer);
    if (value_is_number(a) && value_is_number(b))
        return ORDER(value_real(a), value_real(b));
    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        Span x = a.string->span, y = b.string->span;
        machine_spend(m, MIN(x.size, y.size) / BYTES_PER_STEP);
        int order = memcmp(x.bytes, y.bytes, MIN(x.size, y.size));
        return order ? order : ORDER(x.size, y.size);
    }
    if (a.kind != b.kind || (a.kind != VALUE_LIST && a.kind != VALUE_TUPLE))
        machine_error(m, "%s and %s have no order", value_type_name(a), value_type_name(b));
    int64_t same = common_items(m, a.list, b.list);
    if (same == a.list->count || same == b.list->count)
        return ORDER(a.list->count, b.list->count);
    machine_enter(m);
    int order = values_order(m, a.list->items[same], b.list->items[same]);
    machine_leave(m);
    return order;
}

/* qsort() is not stable, and would leak if a comparison failed. */
static void merge_sort(Machine *m, Entry *entries, Entry *spare, int64_t count, int direction)
{
    if (count < 2)
        return;
    int64_t half = count / 2, left = 0, right = half;
    merge_sort(m, entries, spare, half, direction);
    merge_sort(m, entries + half, spare, count - half, direction);
    machine_spend(m, count);
    memcpy(spare, entries, half * sizeof *spare);
    for (Entry *next = entries; left < half; next++) {
        bool right_first =
            right < count && direction * values_order(m, entries[right].key, spare[left].key) < 0;
        *next = right_first ? entries[right++] : spare[left++];
    }
}

void entries_sort(Machine *m, Entry *entries, int64_t count, bool reverse)
{
    merge_sort(m, entries, machine_allocate(m, count / 2, sizeof *entries), count, reverse ? -1 : 1);
}

const List *value_items(Machine *m, Value value)
{
    if (value_has_list(value))
        return value.list;
    Values items = {0};
    if (value.kind == VALUE_DICT) {
        for (int64_t i = 0; i < value.dict->entries.count; i++)
            MACHINE_PUSH(m, &items, value.dict->entries.items[i].key);
    } else if (value.kind == VALUE_STRING) {
        machine_spend(m, value.string->span.size);
        for (int64_t start = 0, end = 0; start < value.string->span.size; start = end) {
            span_next_character(value.string->span, &end);
            Value character = value_string(string_slice(m, value.string, start, end));
            MACHINE_PUSH(m, &items, character);
        }
    } else if (value.kind != VALUE_UNDEFINED) {
        value_reject(m, value, "has no items to go through");
    }
    machine_spend(m, items.count);
    return value_list(m, VALUE_LIST, items.items, items.count).list;
}

const String *value_expect_string(Machine *m, Value value)
{
    if (value.kind != VALUE_STRING)
        value_reject(m, value, "stands where a string is needed");
    return value.string;
}

int64_t value_expect_integer(Machine *m, Value value)
{
    if (!value_is_whole(value))
        value_reject(m, value, "stands where an integer is needed");
    return value.integer;
}

void value_reject(Machine *m, Value value, const char *complaint)
{
    if (value.kind == VALUE_UNDEFINED && value.missing)
        machine_error(m, "\"%.*s\" is undefined", QUOTED(value.missing->span));
    machine_error(m, "%s %s", value_type_name(value), complaint);
}

const char *value_type_name(Value value)
{
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",        [VALUE_UNDEFINED] = "an undefined value",
        [VALUE_NONE] = "none (null)",      [VALUE_BOOLEAN] = "a boolean",
        [VALUE_INTEGER] = "an integer",    [VALUE_FLOAT] = "a float",
        [VALUE_STRING] = "a string",       [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",         [VALUE_VIEW] = "a range or a view",
        [VALUE_GENERATOR] = "a generator", [VALUE_DICT] = "a dict",
        [VALUE_NAMESPACE] = "a namespace", [VALUE_LOOP] = "a loop",
        [VALUE_FUNCTION] = "a function",   [VALUE_MACRO] = "a macro",
    };
    return names[value.kind];
}
