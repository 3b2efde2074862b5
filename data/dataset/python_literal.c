#include "data/dataset/python_literal.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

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

void python_literal_as_json(Span text, SpanBuffer *json)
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
