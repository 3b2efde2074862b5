/* Operators, attributes, items and slices. */
#include <math.h>

#include "data/chat/jinja/builtins.h"

const char *const OPERATOR_SYMBOLS[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                        "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};

static bool power_overflows(int64_t base, int64_t exponent, int64_t *power)
{
    for (*power = 1; exponent > 0; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*power, base, power)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static Value on_integers(Machine *m, Operator operation, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflows;
    if (operation == OPERATOR_ADD) {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (operation == OPERATOR_SUBTRACT) {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (operation == OPERATOR_MULTIPLY) {
        overflows = __builtin_mul_overflow(a, b, &result);
    } else if (operation == OPERATOR_POWER) {
        overflows = power_overflows(a, b, &result);
    } else if (!(overflows = a == INT64_MIN && b == -1)) {
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        result = operation == OPERATOR_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    }
    if (overflows)
        machine_refuse(m, "integers of more than 64 bits are not supported");
    return value_integer(result);
}

static double on_floats(Operator operation, double a, double b)
{
    switch (operation) {
    case OPERATOR_ADD:
        return a + b;
    case OPERATOR_SUBTRACT:
        return a - b;
    case OPERATOR_MULTIPLY:
        return a * b;
    case OPERATOR_DIVIDE:
        return a / b;
    case OPERATOR_POWER:
        return pow(a, b);
    default: {
        double rest = fmod(a, b);
        rest = rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
        return operation == OPERATOR_MODULO ? rest : round((a - rest) / b);
    }
    }
}

static Value on_numbers(Machine *m, Operator operation, Value a, Value b)
{
    if (operation >= OPERATOR_DIVIDE && operation <= OPERATOR_MODULO && value_real(b) == 0)
        machine_error(m, "division by zero");
    bool is_fraction = operation == OPERATOR_DIVIDE || (operation == OPERATOR_POWER && value_real(b) < 0);
    if (value_is_whole(a) && value_is_whole(b) && !is_fraction)
        return on_integers(m, operation, a.integer, b.integer);
    machine_spend(m, 4);
    return value_float(on_floats(operation, value_real(a), value_real(b)));
}

static void append_items(Machine *m, Values *builder, const List *list)
{
    machine_spend(m, 1 + list->count / 2);
    MACHINE_RESERVE(m, builder, builder->count + list->count);
    memcpy(builder->items + builder->count, list->items, list->count * sizeof(Value));
    builder->count += list->count;
}

/* As string_concatenate(), this is linear for a list that grows in a loop. */
static Value add_lists(Machine *m, Value a, Value b)
{
    Values *builder = a.list->builder;
    if (!builder || builder->count != a.list->count) {
        builder = MACHINE_NEW(m, Values, .count = 0);
        append_items(m, builder, a.list);
    }
    append_items(m, builder, b.list);
    return (Value){a.kind, .list = MACHINE_NEW(m, List, builder->items, builder->count, builder)};
}

static Value add_strings(Machine *m, Value a, Value b)
{
    if (!a.is_markup && !b.is_markup)
        return value_string(string_concatenate(m, a.string, b.string));
    const String *left = value_escape(m, a).string, *right = value_escape(m, b).string;
    return (Value){VALUE_STRING, true, .string = string_concatenate(m, left, right)};
}

static bool is_sequence(Value value)
{
    return value.kind >= VALUE_STRING && value.kind <= VALUE_TUPLE;
}

static Value repeat(Machine *m, Value sequence, int64_t times)
{
    if (sequence.kind == VALUE_STRING) {
        Writer out = {0};
        for (int64_t i = 0; i < times; i++)
            writer_string(m, &out, sequence.string);
        return value_string(writer_finish(m, &out));
    }
    Values items = {0};
    for (int64_t i = 0; i < times; i++)
        append_items(m, &items, sequence.list);
    return value_list(m, sequence.kind, items.items, items.count);
}

static Value calculate(Machine *m, Operator operation, Value a, Value b)
{
    if (value_is_number(a) && value_is_number(b))
        return on_numbers(m, operation, a, b);
    if (operation == OPERATOR_ADD && a.kind == b.kind && is_sequence(a))
        return a.kind == VALUE_STRING ? add_strings(m, a, b) : add_lists(m, a, b);
    if (operation == OPERATOR_MULTIPLY && is_sequence(a) && value_is_whole(b))
        return repeat(m, a, b.integer);
    if (operation == OPERATOR_MULTIPLY && is_sequence(b) && value_is_whole(a))
        return repeat(m, b, a.integer);
    if (operation == OPERATOR_MODULO && a.kind == VALUE_STRING)
        return format_with_percents(m, a.string, b.kind == VALUE_TUPLE ? *b.list : (List){&b, 1});
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
        value_reject(m, a.kind == VALUE_UNDEFINED ? a : b, "cannot be calculated with");
    machine_error(m, "\"%s\" cannot take %s and %s", OPERATOR_SYMBOLS[operation], value_type_name(a),
                  value_type_name(b));
}

static bool contains(Machine *m, Value container, Value item)
{
    if (container.kind == VALUE_STRING)
        return string_find(m, container.string, value_expect_string(m, item)->span, 0) != NOT_FOUND;
    if (container.kind == VALUE_DICT)
        return dict_find(m, container.dict, item);
    const List *list = value_items(m, container);
    for (int64_t i = 0; i < list->count; i++) {
        machine_spend(m, 1);
        if (values_equal(m, list->items[i], item))
            return true;
    }
    return false;
}

Value value_operate(Machine *m, Operator operation, Value a, Value b)
{
    switch (operation) {
    case OPERATOR_CONCATENATE:
        return value_string(string_concatenate(m, value_to_string(m, a), value_to_string(m, b)));
    case OPERATOR_EQUAL:
    case OPERATOR_UNEQUAL:
        return value_boolean(values_equal(m, a, b) == (operation == OPERATOR_EQUAL));
    case OPERATOR_LESS:
    case OPERATOR_AT_LEAST:
        return value_boolean((values_order(m, a, b) < 0) == (operation == OPERATOR_LESS));
    case OPERATOR_GREATER:
    case OPERATOR_AT_MOST:
        return value_boolean((values_order(m, a, b) > 0) == (operation == OPERATOR_GREATER));
    case OPERATOR_IN:
    case OPERATOR_NOT_IN:
        return value_boolean(contains(m, b, a) == (operation == OPERATOR_IN));
    default:
        return calculate(m, operation, a, b);
    }
}

/* ---- Attributes, items and slices ---- */

static bool is_named(const String *name, const char *text)
{
    return spans_equal(name->span, span_of(text));
}

static Value loop_attribute(const Loop *loop, const String *name)
{
    int64_t index = loop->index, count = loop->list->count;
    if (is_named(name, "index0") || is_named(name, "index"))
        return value_integer(index + is_named(name, "index"));
    if (is_named(name, "first"))
        return value_boolean(index == 0);
    if (is_named(name, "last"))
        return value_boolean(index == count - 1);
    if (is_named(name, "length"))
        return value_integer(count);
    if (is_named(name, "revindex") || is_named(name, "revindex0"))
        return value_integer(count - index - is_named(name, "revindex0"));
    if (is_named(name, "depth") || is_named(name, "depth0"))
        return value_integer(is_named(name, "depth"));
    if (is_named(name, "previtem") && index > 0)
        return loop->list->items[index - 1];
    if (is_named(name, "nextitem") && index + 1 < count)
        return loop->list->items[index + 1];
    return ABSENT;
}

static bool has_positions(Value value)
{
    return value.kind >= VALUE_STRING && value.kind <= VALUE_VIEW;
}

static int64_t length_of(Machine *m, Value sequence)
{
    return sequence.kind == VALUE_STRING ? string_length(m, sequence.string->span) : sequence.list->count;
}

static Value characters(Machine *m, const String *string, int64_t first, int64_t count)
{
    int64_t start = string_offset(m, string->span, first);
    int64_t size = string_offset(m, span_slice(string->span, start, string->span.size), count);
    return value_string(string_slice(m, string, start, start + size));
}

static Value find_item(Machine *m, Value object, Value key)
{
    if (object.kind == VALUE_UNDEFINED)
        value_reject(m, object, "has no items or attributes");
    if (object.kind == VALUE_DICT || object.kind == VALUE_NAMESPACE) {
        const Value *found = dict_find(m, object.dict, key);
        return found ? *found : ABSENT;
    }
    if (object.kind == VALUE_LOOP && key.kind == VALUE_STRING)
        return loop_attribute(object.loop, key.string);
    if (!has_positions(object) || !value_is_whole(key))
        return ABSENT;
    int64_t length = length_of(m, object), index = key.integer + (key.integer < 0 ? length : 0);
    if (index < 0 || index >= length)
        return ABSENT;
    return object.kind == VALUE_STRING ? characters(m, object.string, index, 1) : object.list->items[index];
}

Value value_attribute(Machine *m, Value object, const String *name)
{
    Value found = method_bind(m, object, name);
    if (found.kind == VALUE_ABSENT)
        found = find_item(m, object, value_string(name));
    return found.kind == VALUE_ABSENT ? (Value){VALUE_UNDEFINED, .missing = name} : found;
}

Value value_item(Machine *m, Value object, Value key)
{
    Value found = find_item(m, object, key);
    if (found.kind != VALUE_ABSENT)
        return found;
    return key.kind == VALUE_STRING ? value_attribute(m, object, key.string) : UNDEFINED;
}

static int64_t slice_bound(Machine *m, Value bound, int64_t length, bool backwards, int64_t otherwise)
{
    if (!value_is_given(bound))
        return otherwise;
    int64_t index = value_expect_integer(m, bound);
    index += index < 0 ? length : 0;
    return MAX(MIN(index, length - backwards), -(int64_t)backwards);
}

Value value_slice(Machine *m, Value object, Value start, Value stop, Value step)
{
    if (!has_positions(object))
        value_reject(m, object, "cannot be sliced");
    int64_t length = length_of(m, object), stride = value_is_given(step) ? value_expect_integer(m, step) : 1;
    if (stride == 0)
        machine_error(m, "a slice's step is zero");
    stride = MAX(MIN(stride, INT32_MAX), -INT32_MAX); /* past any length, and safe to add */
    bool backwards = stride < 0, is_string = object.kind == VALUE_STRING;
    int64_t first = slice_bound(m, start, length, backwards, backwards ? length - 1 : 0);
    int64_t end = slice_bound(m, stop, length, backwards, backwards ? -1 : length);
    int64_t count = MAX(0, (end - first + stride + (backwards ? 1 : -1)) / stride);
    if (stride == 1)
        return is_string ? characters(m, object.string, first, count)
                         : value_list(m, object.kind, object.list->items + first, count);
    const List *all = value_items(m, object);
    machine_spend(m, count);
    Value *items = machine_allocate(m, count, sizeof *items);
    for (int64_t i = 0; i < count; i++)
        items[i] = all->items[first + i * stride];
    if (is_string)
        return value_string(string_join(m, value_text(m, "").string, &(List){items, count}));
    return value_list(m, object.kind, items, count);
}
