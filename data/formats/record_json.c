/* The JSON of one record, or of one cell, within the limits. */
#include <ctype.h>
#include <utf8proc.h>

#include "data/formats/limits.h"
#include "data/formats/records.h"

static bool is_within_limits(const JsonExtent *extent)
{
    return extent->bytes <= RECORD_LIMIT && extent->values <= VALUE_LIMIT && extent->keys <= KEY_LIMIT &&
           extent->depth <= NESTING_LIMIT;
}

int64_t extent_scan(JsonExtent *extent, Span text)
{
    JsonExtent e = *extent;
    int64_t at = 0;
    for (; at < text.size && !e.ended && is_within_limits(&e); at++, e.bytes++) {
        char c = text.bytes[at];
        if (e.in_string) {
            e.in_string = e.escaped || c != '"';
            e.escaped = !e.escaped && c == '\\';
            e.ended = c == '\n';
        } else if (c == '}' || c == ']') {
            e.ended = --e.depth <= 0;
        } else {
            e.in_string = c == '"';
            e.depth += c == '{' || c == '[';
            e.values += c == '{' || c == '[' || c == ',';
            e.keys += c == ':';
        }
    }
    *extent = e;
    return at;
}

Status extent_check(const JsonExtent *extent)
{
    if (extent->depth > NESTING_LIMIT)
        return FAIL("this record is nested deeper than the limit of %d; flatten it", NESTING_LIMIT);
    if (extent->values > VALUE_LIMIT)
        return FAIL("this record has more than the limit of %d values; split it into several records",
                    VALUE_LIMIT);
    if (extent->keys > KEY_LIMIT)
        return FAIL(
            "this record has more than the limit of %d keys; if it holds many records, write one a line: "
            "with `jq -c '.KEY[]'` if they lie under KEY, with `jq -c '.[]'` if each has a key of its own, "
            "or from pandas with to_json(orient=\"records\", lines=True)",
            KEY_LIMIT);
    if (extent->bytes > RECORD_LIMIT)
        return FAIL(
            "this record is larger than the limit of %lld MiB; split it into several records, save a "
            "long text as a .txt file, or save a data frame with to_json(orient=\"records\", lines=True)",
            (long long)(RECORD_LIMIT / MIB));
    return STATUS_OK;
}

json_t *parse_record_json(Span text, json_error_t *error)
{
    return json_parse_python(text, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, false, error);
}

Status check_numbers(json_t *value)
{
    if (json_holds_huge_number(value))
        return FAIL("a number here is infinite, or an integer too large for 64 bits, and would lose its "
                    "digits; put it in double quotes");
    return STATUS_OK;
}

/* ---- Python literals: pandas and datasets save a list in a cell as [{'role': 'user', 'name': None}] ---- */

/* Each of these writes what `text` starts with, and returns its size. */

/* Python has \', \xA0 and \U000E0001 besides JSON's. */
static int64_t put_escape(Span text, SpanBuffer *json)
{
    char kind = text.bytes[1], hex[9] = "";
    int digits = kind == 'x' ? 2 : kind == 'U' ? 8 : 0;
    memcpy(hex, text.bytes + 2, MIN(digits, text.size - 2));
    bool has_code = digits > 0 && (int)strspn(hex, "0123456789abcdefABCDEF") == digits;
    int32_t code = has_code ? (int32_t)MIN(strtoll(hex, NULL, 16), INT32_MAX) : 0;
    if (!has_code || !utf8proc_codepoint_valid(code)) {
        span_append(json, span_slice(text, kind == '\'', 2));
        return 2;
    }
    char escape[8] = "";
    text_append(escape, sizeof escape, "\\u%04x", (unsigned)code);
    if (code > 0xffff)
        span_append_character(json, code);
    else
        span_append(json, span_of(escape));
    return 2 + digits;
}

static int64_t put_string(Span text, SpanBuffer *json)
{
    int64_t at = 1;
    ARRAY_PUSH(json, '"');
    while (at < text.size && text.bytes[at] != text.bytes[0]) {
        char c = text.bytes[at];
        if (c == '\\' && at + 1 < text.size) {
            at += put_escape(span_slice(text, at, text.size), json);
        } else {
            /* Whoever edits a cell in a spreadsheet types a real line break. */
            span_append(json, c == '"' ? span_of("\\\"") : c == '\n' ? span_of("\\n") : (Span){&c, 1});
            at++;
        }
    }
    if (at < text.size)
        ARRAY_PUSH(json, '"');
    return at + 1;
}

static int64_t put_other(Span text, SpanBuffer *json)
{
    static const char *const words[][2] = {{"None", "null"}, {"True", "true"}, {"False", "false"}};
    for (int i = 0; i < COUNT_OF(words) && isupper((unsigned char)*text.bytes); i++) {
        if (span_starts_with(text, span_of(words[i][0]))) {
            span_append(json, span_of(words[i][1]));
            return (int64_t)strlen(words[i][0]);
        }
    }
    ARRAY_PUSH(json, *text.bytes);
    return 1;
}

/* What is JSON already keeps its meaning, and what is neither stays wrong. */
static void python_literal_as_json(Span text, SpanBuffer *json)
{
    char last = '\0';
    for (int64_t at = 0; at < text.size;) {
        Span rest = span_slice(text, at, text.size);
        char c = *rest.bytes;
        bool is_next_number = isdigit((unsigned char)last) && isspace((unsigned char)text.bytes[at - 1]) &&
                              (isdigit((unsigned char)c) || c == '-');
        if (is_next_number || (c == '{' && last == '}')) /* NumPy prints an array with no commas */
            ARRAY_PUSH(json, ',');
        if (!isspace((unsigned char)c))
            last = c;
        at += (c == '"' || c == '\'' ? put_string : put_other)(rest, json);
    }
}

Status unpack_json(json_t *given, json_t **value)
{
    *value = json_is_string(given) || cell_is_blank(given) ? NULL : json_incref(given);
    if (*value || cell_is_blank(given))
        return STATUS_OK;
    AUTO_FREE SpanBuffer json = {0};
    python_literal_as_json(span_of_json(given), &json);
    span_terminate(&json);
    JsonExtent extent = {0};
    extent_scan(&extent, SPAN_OF_BUFFER(json));
    TRY(extent_check(&extent));
    json_error_t error;
    *value = parse_record_json(SPAN_OF_BUFFER(json), &error);
    return *value ? STATUS_OK : FAIL("it is not valid JSON (%s)", error.text);
}
