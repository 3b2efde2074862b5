/* Values as text. */
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

#include "data/chat/jinja/builtins.h"

#define ESCAPE_SIZE 16

/* The fewest digits that read back as the same number, laid out as by Python. */
static void print_float(Machine *m, Writer *out, double real)
{
    char text[40];
    int decimals = 0;
    for (;; decimals++) {
        machine_spend(m, 20);
        snprintf(text, sizeof text, "%.*e", decimals, real);
        if (!isfinite(real) || strtod(text, NULL) == real)
            break;
    }
    const char *e = strchr(text, 'e');
    int exponent = e ? (int)strtol(e + 1, NULL, 10) : 0;
    if (e && exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", MAX(decimals - exponent, 1), real);
    writer_text(m, out, isnan(real) ? "nan" : text);
}

static void print_integer(Machine *m, Writer *out, int64_t integer)
{
    char text[24];
    machine_spend(m, 4);
    snprintf(text, sizeof text, "%lld", (long long)integer);
    writer_text(m, out, text);
}

static bool is_printable(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* Whether the character needs an escape in JSON, or in repr() where `json` is null; and if so, which. */
static bool escape(int32_t character, char quote, const JsonStyle *json, char text[ESCAPE_SIZE])
{
    static const char controls[] = "\n\r\t\b\f", letters[] = "nrtbf";
    const char *control = character < ' ' ? memchr(controls, character, json ? 5 : 3) : NULL;
    unsigned code = character;
    if (control || character == quote || character == '\\')
        memcpy(text, (char[]){'\\', control ? letters[control - controls] : (char)character, '\0'}, 3);
    else if (json ? character >= ' ' && !json->ensure_ascii : is_printable(character))
        return false;
    else if (!json)
        snprintf(text, ESCAPE_SIZE, code <= 0xff ? "\\x%02x" : code <= 0xffff ? "\\u%04x" : "\\U%08x", code);
    else if (code <= 0xffff)
        snprintf(text, ESCAPE_SIZE, "\\u%04x", code);
    else
        snprintf(text, ESCAPE_SIZE, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10 & 0x7ff), 0xdc00 + (code & 0x3ff));
    return true;
}

static void print_quoted(Machine *m, Writer *out, const String *string, char quote, const JsonStyle *json)
{
    Span span = string->span;
    machine_spend(m, span.size / 4);
    writer_character(m, out, quote);
    int64_t written = 0;
    for (int64_t at = 0; at < span.size;) {
        uint8_t byte = span.bytes[at];
        if (byte >= ' ' && byte < 0x7f && byte != (uint8_t)quote && byte != '\\') {
            at++;
            continue;
        }
        int64_t start = at;
        char text[ESCAPE_SIZE];
        if (!escape(span_next_character(span, &at), quote, json, text))
            continue;
        writer_slice(m, out, string, written, start);
        writer_instead(m, out, string, start, at, span_of(text));
        machine_spend(m, 2);
        written = at;
    }
    writer_slice(m, out, string, written, span.size);
    writer_character(m, out, quote);
}

static void print_container(Machine *m, Writer *out, Value value)
{
    bool is_dict = value.kind == VALUE_DICT, is_tuple = value.kind == VALUE_TUPLE;
    int64_t count = is_dict ? value.dict->entries.count : value.list->count;
    machine_enter(m);
    writer_text(m, out, is_dict ? "{" : is_tuple ? "(" : "[");
    for (int64_t i = 0; i < count; i++) {
        writer_text(m, out, i ? ", " : "");
        if (is_dict) {
            value_print_repr(m, out, value.dict->entries.items[i].key);
            writer_text(m, out, ": ");
        }
        value_print_repr(m, out, is_dict ? value.dict->entries.items[i].value : value.list->items[i]);
    }
    writer_text(m, out, is_dict ? "}" : !is_tuple ? "]" : count == 1 ? ",)" : ")");
    machine_leave(m);
}

void value_print_repr(Machine *m, Writer *out, Value value)
{
    if (value.kind == VALUE_STRING) {
        Span span = value.string->span;
        bool doubled = memchr(span.bytes, '\'', span.size) && !memchr(span.bytes, '"', span.size);
        print_quoted(m, out, value.string, doubled ? '"' : '\'', NULL);
    } else if (value.kind == VALUE_UNDEFINED) {
        writer_text(m, out, "Undefined");
    } else {
        value_print(m, out, value);
    }
}

void value_print(Machine *m, Writer *out, Value value)
{
    switch (value.kind) {
    case VALUE_UNDEFINED:
        break;
    case VALUE_NONE:
        writer_text(m, out, "None");
        break;
    case VALUE_BOOLEAN:
        writer_text(m, out, value.integer ? "True" : "False");
        break;
    case VALUE_INTEGER:
        print_integer(m, out, value.integer);
        break;
    case VALUE_FLOAT:
        print_float(m, out, value.real);
        break;
    case VALUE_STRING:
        writer_string(m, out, value.string);
        break;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_DICT:
        print_container(m, out, value);
        break;
    default:
        machine_refuse(m, "printing %s is not supported", value_type_name(value));
    }
}

const String *value_to_string(Machine *m, Value value)
{
    if (value.kind == VALUE_STRING)
        return value.string;
    Writer out = {0};
    value_print(m, &out, value);
    return writer_finish(m, &out);
}

static void print_json(Machine *m, Writer *out, Value value, const JsonStyle *style, int level);

static void start_line(Machine *m, Writer *out, const JsonStyle *style, int level)
{
    if (!style->indent)
        return;
    writer_text(m, out, "\n");
    for (int i = 0; i < level; i++)
        writer_string(m, out, style->indent);
}

static void print_json_key(Machine *m, Writer *out, Value key, const JsonStyle *style)
{
    if (key.kind > VALUE_STRING)
        value_reject(m, key, "cannot be a key in JSON");
    writer_text(m, out, key.kind == VALUE_STRING ? "" : "\"");
    print_json(m, out, key, style, 0);
    writer_text(m, out, key.kind == VALUE_STRING ? "" : "\"");
    writer_span(m, out, style->colon);
}

static void print_json_container(Machine *m, Writer *out, Value value, const JsonStyle *style, int level)
{
    bool is_dict = value.kind == VALUE_DICT;
    int64_t count = is_dict ? value.dict->entries.count : value.list->count;
    Entry *entries = is_dict ? value.dict->entries.items : NULL;
    if (entries && style->sort_keys) {
        entries = memcpy(machine_allocate(m, count, sizeof *entries), entries, count * sizeof *entries);
        entries_sort(m, entries, count, false);
    }
    machine_enter(m);
    writer_text(m, out, is_dict ? "{" : "[");
    for (int64_t i = 0; i < count; i++) {
        if (i > 0)
            writer_span(m, out, style->comma);
        start_line(m, out, style, level + 1);
        if (entries)
            print_json_key(m, out, entries[i].key, style);
        print_json(m, out, entries ? entries[i].value : value.list->items[i], style, level + 1);
    }
    if (count > 0)
        start_line(m, out, style, level);
    writer_text(m, out, is_dict ? "}" : "]");
    machine_leave(m);
}

static void print_json(Machine *m, Writer *out, Value value, const JsonStyle *style, int level)
{
    if (value.kind == VALUE_STRING)
        print_quoted(m, out, value.string, '"', style);
    else if (value.kind == VALUE_NONE || value.kind == VALUE_BOOLEAN)
        writer_text(m, out, value.kind == VALUE_NONE ? "null" : value.integer ? "true" : "false");
    else if (value.kind == VALUE_FLOAT && !isfinite(value.real))
        writer_text(m, out, isnan(value.real) ? "NaN" : value.real > 0 ? "Infinity" : "-Infinity");
    else if (value_is_number(value))
        value_print(m, out, value);
    else if (value.kind == VALUE_LIST || value.kind == VALUE_TUPLE || value.kind == VALUE_DICT)
        print_json_container(m, out, value, style, level);
    else
        value_reject(m, value, "cannot be written as JSON");
}

void value_print_json(Machine *m, Writer *out, Value value, const JsonStyle *style)
{
    print_json(m, out, value, style, 0);
}

Value format_with_percents(Machine *m, const String *pattern, List values)
{
    Writer out = {0};
    Span span = pattern->span;
    int64_t written = 0, used = 0;
    for (int64_t at; (at = string_find(m, pattern, span_of("%"), written)) != NOT_FOUND; written = at + 2) {
        char code = at + 1 < span.size ? span.bytes[at + 1] : '\0';
        writer_slice(m, &out, pattern, written, at + (code == '%'));
        if (code == '%')
            continue;
        if (code != 's' && code != 'r' && code != 'd')
            machine_refuse(m, "the format \"%.*s\" is not supported: only %%s, %%r and %%d are",
                           QUOTED(span));
        if (used == values.count)
            machine_error(m, "the format \"%.*s\" is given too few values", QUOTED(span));
        Value value = values.items[used++];
        if (code == 'r')
            value_print_repr(m, &out, value);
        else
            value_print(m, &out, code == 'd' ? value_integer(value_expect_integer(m, value)) : value);
    }
    if (used < values.count)
        machine_error(m, "the format \"%.*s\" is given too many values", QUOTED(span));
    writer_slice(m, &out, pattern, written, span.size);
    return value_string(writer_finish(m, &out));
}

static Value field_value(Machine *m, Span field, const Arguments *arguments, int64_t *next)
{
    bool is_digit = field.size == 1 && field.bytes[0] >= '0' && field.bytes[0] <= '9';
    int64_t position = field.size == 0 ? (*next)++ : is_digit ? field.bytes[0] - '0' : -1;
    machine_spend(m, arguments->count);
    for (int64_t i = 0; i < arguments->count; i++) {
        const String *name = arguments->items[i].name;
        if (name ? spans_equal(name->span, field) : i == position)
            return arguments->items[i].value;
    }
    machine_refuse(m, "the format field {%.*s} has no value, or is not supported", QUOTED(field));
}

Value format_with_braces(Machine *m, const String *pattern, const Arguments *arguments)
{
    Writer out = {0};
    Span span = pattern->span;
    int64_t written = 0, next = 0;
    machine_spend(m, span.size / 8);
    for (int64_t at = 0; at < span.size; at++) {
        char brace = span.bytes[at];
        if (brace != '{' && brace != '}')
            continue;
        bool doubled = at + 1 < span.size && span.bytes[at + 1] == brace;
        int64_t last = doubled        ? at + 1
                       : brace == '{' ? string_find(m, pattern, span_of("}"), at)
                                      : NOT_FOUND;
        if (last == NOT_FOUND)
            machine_error(m, "the format \"%.*s\" has a lone brace", QUOTED(span));
        writer_slice(m, &out, pattern, written, at + doubled);
        if (!doubled)
            value_print(m, &out, field_value(m, span_slice(span, at + 1, last), arguments, &next));
        at = last;
        written = last + 1;
    }
    writer_slice(m, &out, pattern, written, span.size);
    return value_string(writer_finish(m, &out));
}
