#include "data/dataset/record_json.h"

#include <stdlib.h>

#include "data/dataset/python_literal.h"
#include "data/formats/limits.h"
#include "data/json.h"
#include "data/tokenizer/part.h"

static bool is_within_limits(const Extent *extent)
{
    return extent->bytes <= RECORD_LIMIT && extent->values <= VALUE_LIMIT && extent->keys <= KEY_LIMIT &&
           extent->depth <= NESTING_LIMIT;
}

int64_t extent_scan(Extent *extent, Span text)
{
    Extent e = *extent;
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

Status extent_check(const Extent *extent)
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

static Status parse_within_limits(Span text, json_t **value)
{
    Extent extent = {0};
    extent_scan(&extent, text);
    TRY(extent_check(&extent));
    json_error_t error;
    *value = parse_record_json(text, &error);
    return *value ? STATUS_OK : FAIL("it is not valid JSON (%s)", error.text);
}

Status parse_embedded_json(const json_t *string, json_t **value)
{
    SpanBuffer respelt = {0};
    python_literal_as_json(span_of_json(string), &respelt);
    Status status = parse_within_limits((Span){respelt.items ? respelt.items : "", respelt.count}, value);
    free(respelt.items);
    return status;
}
