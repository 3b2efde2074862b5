/* The filters that take a string, a number or any one value. */
#include <math.h>
#include <stdio.h>

#include "data/chat/jinja/builtins.h"

static Value filter_string(Machine *m, const Invocation *call)
{
    bool is_markup = call->variant || call->self.is_markup;
    return (Value){VALUE_STRING, is_markup, .string = value_to_string(m, call->self)};
}

static Value filter_escape(Machine *m, const Invocation *call)
{
    return value_escape(m, call->self);
}

static Value filter_trim(Machine *m, const Invocation *call)
{
    const String *trimmed = string_strip(m, value_to_string(m, call->self), call->given[0], SIDE_BOTH);
    return (Value){VALUE_STRING, call->self.is_markup, .string = trimmed};
}

static Value filter_case(Machine *m, const Invocation *call)
{
    return value_string(string_in_case(m, value_to_string(m, call->self), call->variant));
}

static Value filter_replace(Machine *m, const Invocation *call)
{
    const String *from = value_to_string(m, call->given[0]), *to = value_to_string(m, call->given[1]);
    int64_t max_count = integer_or(m, call->given[2], -1);
    return value_string(string_replace(m, value_to_string(m, call->self), from->span, to, max_count));
}

static Value filter_format(Machine *m, const Invocation *call)
{
    Values values = {0};
    for (int64_t i = 0; i < call->all.count; i++)
        MACHINE_PUSH(m, &values, call->all.items[i].value);
    return format_with_percents(m, value_to_string(m, call->self), (List){values.items, values.count});
}

/* An indentation is a string, or a number of spaces. */
static const String *indentation(Machine *m, Value width)
{
    if (width.kind == VALUE_STRING)
        return width.string;
    Value count = value_integer(value_expect_integer(m, width));
    return value_operate(m, OPERATOR_MULTIPLY, value_text(m, " "), count).string;
}

static Value filter_indent(Machine *m, const Invocation *call)
{
    const String *indent = indentation(m, value_is_given(call->given[0]) ? call->given[0] : value_integer(4));
    bool first = value_is_true(m, call->given[1]), blank = value_is_true(m, call->given[2]);
    const String *ended =
        string_concatenate(m, value_expect_string(m, call->self), value_text(m, "\n").string);
    const List *lines = string_lines(m, ended, false).list;
    Writer out = {0};
    for (int64_t i = 0; i < lines->count; i++) {
        const String *line = lines->items[i].string;
        writer_text(m, &out, i ? "\n" : "");
        if (i == 0 ? first : blank || line->span.size > 0)
            writer_string(m, &out, indent);
        writer_string(m, &out, line);
    }
    return value_string(writer_finish(m, &out));
}

/* transformers' own, which is json.dumps() and escapes no HTML. */
static Value filter_tojson(Machine *m, const Invocation *call)
{
    JsonStyle style = {value_is_true(m, call->given[0]), value_is_true(m, call->given[3])};
    style.indent = value_is_given(call->given[1]) ? indentation(m, call->given[1]) : NULL;
    style.comma = span_of(style.indent ? "," : ", ");
    style.colon = span_of(": ");
    if (value_is_given(call->given[2])) {
        const List *separators = value_items(m, call->given[2]);
        if (separators->count != 2)
            machine_refuse(m, "tojson() needs two separators");
        style.comma = value_expect_string(m, separators->items[0])->span;
        style.colon = value_expect_string(m, separators->items[1])->span;
    }
    Writer out = {0};
    value_print_json(m, &out, call->self, &style);
    return value_string(writer_finish(m, &out));
}

static Value filter_default(Machine *m, const Invocation *call)
{
    if (call->self.kind != VALUE_UNDEFINED &&
        (!value_is_true(m, call->given[1]) || value_is_true(m, call->self)))
        return call->self;
    return call->given[0].kind == VALUE_ABSENT ? value_text(m, "") : call->given[0];
}

/* The number that the value is or spells, or absent. */
static Value as_number(Machine *m, Value value)
{
    if (value.kind == VALUE_UNDEFINED)
        value_reject(m, value, "is not a number");
    if (value.kind != VALUE_STRING)
        return value_is_number(value) ? value : ABSENT;
    Span span = string_strip(m, value.string, ABSENT, SIDE_BOTH)->span;
    char text[400], *end;
    if (span.size == 0 || span.size >= (int64_t)sizeof text)
        return ABSENT;
    machine_spend(m, 10 + span.size);
    snprintf(text, sizeof text, "%.*s", (int)span.size, span.bytes);
    int64_t integer = strtoll(text, &end, 10);
    if (end == text + span.size && integer != INT64_MAX && integer != INT64_MIN)
        return value_integer(integer);
    double real = strtod(text, &end);
    return end == text + span.size && !strpbrk(text, "xX(") ? value_float(real) : ABSENT;
}

static Value filter_int(Machine *m, const Invocation *call)
{
    Value number = as_number(m, call->self);
    if (value_is_whole(number))
        return value_integer(number.integer);
    if (number.kind == VALUE_ABSENT || !isfinite(number.real))
        return call->given[0].kind == VALUE_ABSENT ? value_integer(0) : call->given[0];
    if (fabs(number.real) >= 0x1p63)
        machine_refuse(m, "integers of more than 64 bits are not supported");
    return value_integer((int64_t)number.real);
}

static Value filter_float(Machine *m, const Invocation *call)
{
    Value number = as_number(m, call->self);
    if (number.kind != VALUE_ABSENT)
        return value_float(value_real(number));
    return call->given[0].kind == VALUE_ABSENT ? value_float(0) : call->given[0];
}

static Value filter_abs(Machine *m, const Invocation *call)
{
    bool is_negative = values_order(m, call->self, value_integer(0)) < 0;
    return value_operate(m, OPERATOR_MULTIPLY, call->self, value_integer(is_negative ? -1 : 1));
}

static Value filter_round(Machine *m, const Invocation *call)
{
    int64_t decimals = integer_or(m, call->given[0], 0);
    if (decimals < 0 || decimals > 30)
        machine_refuse(m, "round() to %lld decimals is not supported", (long long)decimals);
    if (call->self.kind != VALUE_FLOAT)
        return value_integer(value_expect_integer(m, call->self));
    char text[400];
    machine_spend(m, 200);
    snprintf(text, sizeof text, "%.*f", (int)decimals, call->self.real);
    return value_float(strtod(text, NULL));
}

const Builtin TEXT_FILTERS[] = {
    {"abs", filter_abs},
    {"capitalize", filter_case, .variant = CASE_CAPITAL},
    {"d", filter_default, {"default_value", "boolean"}},
    {"default", filter_default, {"default_value", "boolean"}},
    {"e", filter_escape},
    {"escape", filter_escape},
    {"float", filter_float, {"default"}},
    {"format", filter_format, ANY_ARGUMENTS},
    {"indent", filter_indent, {"width", "first", "blank"}},
    {"int", filter_int, {"default"}},
    {"lower", filter_case, .variant = CASE_LOWER},
    {"replace", filter_replace, {"old", "new", "count"}, 2},
    {"round", filter_round, {"precision"}},
    {"safe", filter_string, .variant = true},
    {"string", filter_string},
    {"title", filter_case, .variant = CASE_TITLE_WORDS},
    {"tojson", filter_tojson, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", filter_trim, {"chars"}},
    {"upper", filter_case, .variant = CASE_UPPER},
    {0},
};
