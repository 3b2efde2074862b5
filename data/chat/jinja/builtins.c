#include "data/chat/jinja/builtins.h"

const Builtin *builtin_find(const Builtin *table, Span name)
{
    for (; table->name && name.size > 0; table++)
        if (table->name[0] == name.bytes[0] && spans_equal(span_of(table->name), name))
            return table;
    return NULL;
}

const Builtin *builtin_find_filter(Span name)
{
    const Builtin *filter = builtin_find(TEXT_FILTERS, name);
    return filter ? filter : builtin_find(LIST_FILTERS, name);
}

static int64_t parameter_index(const Builtin *builtin, const String *name)
{
    int i = 0;
    while (i < MAX_PARAMETERS && builtin->parameters[i] &&
           !spans_equal(span_of(builtin->parameters[i]), name->span))
        i++;
    return i;
}

Value builtin_call(Machine *m, const Builtin *builtin, Value self, Arguments arguments)
{
    Invocation call = {self, .all = arguments, .variant = builtin->variant};
    bool takes_any = builtin->parameters[0] && builtin->parameters[0][0] == '*';
    for (int64_t i = 0; i < arguments.count && !takes_any; i++) {
        const String *name = arguments.items[i].name;
        int64_t index = name ? parameter_index(builtin, name) : i;
        if (index < MAX_PARAMETERS && builtin->parameters[index])
            call.given[index] = arguments.items[i].value;
        else if (name)
            machine_refuse(m, "the argument \"%.*s\" of %s() is not supported", QUOTED(name->span),
                           builtin->name);
        else
            machine_refuse(m, "%s() with %lld arguments is not supported", builtin->name,
                           (long long)arguments.count);
    }
    for (int i = 0; i < builtin->required; i++)
        if (call.given[i].kind == VALUE_ABSENT)
            machine_refuse(m, "%s() lacks its argument \"%s\"", builtin->name, builtin->parameters[i]);
    machine_enter(m);
    machine_spend(m, 1 + arguments.count);
    Value result = builtin->run(m, &call);
    machine_leave(m);
    return result;
}

void builtin_refuse(Machine *m, const char *role, Span name)
{
    machine_refuse(m, "the %s \"%.*s\" is not supported", role, QUOTED(name));
}

/* ---- The functions that every template can call: Jinja's, and the two that transformers adds ---- */

#define RANGE_LIMIT 100000 /* as in Jinja's sandbox */

static Value global_range(Machine *m, const Invocation *call)
{
    bool has_start = call->given[1].kind != VALUE_ABSENT;
    int64_t next = has_start ? value_expect_integer(m, call->given[0]) : 0;
    int64_t stop = value_expect_integer(m, call->given[has_start]), step = integer_or(m, call->given[2], 1);
    if (step == 0)
        machine_error(m, "the step of range() is zero");
    uint64_t distance = step > 0 ? (uint64_t)stop - next : (uint64_t)next - stop;
    uint64_t stride = step > 0 ? (uint64_t)step : -(uint64_t)step;
    uint64_t count = (step > 0 ? next < stop : next > stop) ? (distance - 1) / stride + 1 : 0;
    if (count > RANGE_LIMIT)
        machine_error(m, "range() has more than %d items, the limit", RANGE_LIMIT);
    machine_spend(m, (int64_t)count / 4);
    Value *items = machine_allocate(m, (int64_t)count, sizeof *items);
    for (uint64_t i = 0; i < count; i++)
        items[i] = value_integer((int64_t)(next + i * step));
    return value_list(m, VALUE_VIEW, items, (int64_t)count);
}

static void add_pairs(Machine *m, Dict *dict, Value source)
{
    const List *pairs =
        source.kind == VALUE_DICT ? dict_pairs(m, source.dict, VALUE_LIST).list : value_items(m, source);
    for (int64_t i = 0; i < pairs->count; i++) {
        const List *pair = value_items(m, pairs->items[i]);
        if (pair->count != 2)
            value_reject(m, pairs->items[i], "stands where a key and its value are needed");
        machine_spend(m, 1);
        dict_set(m, dict, pair->items[0], pair->items[1]);
    }
}

static Value global_dict(Machine *m, const Invocation *call)
{
    Value result = value_dict(m, call->variant);
    for (int64_t i = 0; i < call->all.count; i++) {
        Argument argument = call->all.items[i];
        if (argument.name)
            dict_set(m, result.dict, value_string(argument.name), argument.value);
        else
            add_pairs(m, result.dict, argument.value);
    }
    return result;
}

static Value global_raise_exception(Machine *m, const Invocation *call)
{
    Span message = value_to_string(m, call->given[0])->span;
    machine_error(m, "the template says \"%.*s\"", QUOTED(message));
}

static Value global_strftime_now(Machine *m, const Invocation *call)
{
    enum { MAX_BYTES = 1024 };
    Writer format = {0};
    writer_span(m, &format, value_expect_string(m, call->given[0])->span);
    writer_span(m, &format, ZERO_BYTE);
    machine_spend(m, 50 + format.bytes.count);
    char *text = machine_allocate(m, MAX_BYTES, 1);
    Span date = {text, (int64_t)strftime(text, MAX_BYTES, format.bytes.items, &m->date)};
    date.size = span_valid_size(date);
    return value_string(string_new(m, date, NO_ORIGIN));
}

const Builtin JINJA_GLOBALS[] = {
    {"dict", global_dict, ANY_ARGUMENTS, .variant = VALUE_DICT},
    {"namespace", global_dict, ANY_ARGUMENTS, .variant = VALUE_NAMESPACE},
    {"raise_exception", global_raise_exception, {"message"}, 1},
    {"range", global_range, {"start", "stop", "step"}, 1},
    {"strftime_now", global_strftime_now, {"format"}, 1},
    {0},
};

/* ---- What may follow "is" ---- */

#define KIND(name) (1 << VALUE_##name)
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT))

static Value test_kind(Machine *m, const Invocation *call)
{
    (void)m;
    return value_boolean(call->variant & (1 << call->self.kind));
}

static Value test_boolean(Machine *m, const Invocation *call)
{
    (void)m;
    return value_boolean(call->self.kind == VALUE_BOOLEAN && call->self.integer == call->variant);
}

static Value test_operator(Machine *m, const Invocation *call)
{
    return value_operate(m, call->variant, call->self, call->given[0]);
}

static Value test_remainder(Machine *m, const Invocation *call)
{
    Value divisor = call->given[0].kind == VALUE_ABSENT ? value_integer(2) : call->given[0];
    Value remainder = value_operate(m, OPERATOR_MODULO, call->self, divisor);
    return value_boolean(values_equal(m, remainder, value_integer(call->variant)));
}

static Value test_same(Machine *m, const Invocation *call)
{
    Value a = call->self, b = call->given[0];
    return value_boolean(a.kind == b.kind &&
                         (a.kind > VALUE_STRING ? a.dict == b.dict : values_equal(m, a, b)));
}

static Value test_case(Machine *m, const Invocation *call)
{
    const String *string = value_to_string(m, call->self);
    bool is_lower = spans_equal(string->span, string_in_case(m, string, CASE_LOWER)->span);
    bool is_upper = spans_equal(string->span, string_in_case(m, string, CASE_UPPER)->span);
    return value_boolean(is_lower != is_upper && is_lower == (call->variant == CASE_LOWER));
}

const Builtin JINJA_TESTS[] = {
    {"defined", test_kind, .variant = ~KIND(UNDEFINED)},
    {"undefined", test_kind, .variant = KIND(UNDEFINED)},
    {"none", test_kind, .variant = KIND(NONE)},
    {"boolean", test_kind, .variant = KIND(BOOLEAN)},
    {"integer", test_kind, .variant = KIND(INTEGER)},
    {"float", test_kind, .variant = KIND(FLOAT)},
    {"number", test_kind, .variant = KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"string", test_kind, .variant = KIND(STRING)},
    {"mapping", test_kind, .variant = KIND(DICT)},
    {"sequence", test_kind, .variant = SEQUENCES},
    {"iterable", test_kind, .variant = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP)},
    {"callable", test_kind, .variant = KIND(UNDEFINED) | KIND(LOOP) | KIND(FUNCTION) | KIND(MACRO)},
    {"true", test_boolean, .variant = true},
    {"false", test_boolean, .variant = false},
    {"even", test_remainder, .variant = 0},
    {"odd", test_remainder, .variant = 1},
    {"divisibleby", test_remainder, {"num"}, 1},
    {"lower", test_case, .variant = CASE_LOWER},
    {"upper", test_case, .variant = CASE_UPPER},
    {"sameas", test_same, {"other"}, 1},
    {"in", test_operator, {"seq"}, 1, OPERATOR_IN},
    {"==", test_operator, {"other"}, 1, OPERATOR_EQUAL},
    {"eq", test_operator, {"other"}, 1, OPERATOR_EQUAL},
    {"equalto", test_operator, {"other"}, 1, OPERATOR_EQUAL},
    {"!=", test_operator, {"other"}, 1, OPERATOR_UNEQUAL},
    {"ne", test_operator, {"other"}, 1, OPERATOR_UNEQUAL},
    {"<", test_operator, {"other"}, 1, OPERATOR_LESS},
    {"lt", test_operator, {"other"}, 1, OPERATOR_LESS},
    {"lessthan", test_operator, {"other"}, 1, OPERATOR_LESS},
    {"<=", test_operator, {"other"}, 1, OPERATOR_AT_MOST},
    {"le", test_operator, {"other"}, 1, OPERATOR_AT_MOST},
    {">", test_operator, {"other"}, 1, OPERATOR_GREATER},
    {"gt", test_operator, {"other"}, 1, OPERATOR_GREATER},
    {"greaterthan", test_operator, {"other"}, 1, OPERATOR_GREATER},
    {">=", test_operator, {"other"}, 1, OPERATOR_AT_LEAST},
    {"ge", test_operator, {"other"}, 1, OPERATOR_AT_LEAST},
    {0},
};
