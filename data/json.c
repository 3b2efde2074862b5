#include "data/json.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "data/encoding.h"
#include "data/files.h"

#define SAFE_DIGITS 18 /* so many always fit in 64 bits */
#define HUGE_REAL "1e308"
#define ESCAPE_BYTES 6 /* of \uD83D */

Status json_read_object(const char *path, json_t **object)
{
    /* Only a vocabulary needs the higher limit. Other files are held for a whole run, and copied. */
    bool is_vocabulary = text_ends_with(path, "tokenizer.json") || text_ends_with(path, "vocab.json");
    AUTO_FREE SpanBuffer text = {0};
    TRY(text_file_read(path, JSON_FILE_LIMIT, &text));
    TRY(json_size_add(path, text.items, text.count,
                      is_vocabulary ? JSON_VOCABULARY_VALUE_LIMIT : JSON_VALUE_LIMIT, &(JsonSize){0}));
    json_error_t error;
    json_auto_t *value = json_parse_python(SPAN_OF_BUFFER(text), JSON_ALLOW_NUL, true, &error);
    if (!value)
        return FAIL("%s:%d: not valid JSON (%s); fix the file or fetch it again", path, error.line,
                    error.text);
    if (!json_is_object(value))
        return FAIL("%s:1: expected a JSON object, {...}", path);
    *object = json_incref(value);
    return STATUS_OK;
}

Status json_read_if_present(const char *path, json_t **object)
{
    return is_file(path) ? json_read_object(path, object) : STATUS_OK;
}

/* It is streamed, since a summary's text can be as large as the run. */
Status json_write_file(const char *path, const json_t *value)
{
    Path partial = path_format("%s.%d.part", path, (int)getpid());
    FILE *file = fopen(partial.text, "we");
    bool written = file && json_dumpf(value, file, JSON_INDENT(2) | JSON_REAL_PRECISION(15)) == 0 &&
                   fputc('\n', file) != EOF;
    if (file && fclose(file) == 0 && written && rename(partial.text, path) == 0)
        return STATUS_OK;
    Status status = FAIL("%s: cannot write it: %s", path, strerror(errno));
    unlink(partial.text);
    return status;
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *member = json_object_get(object, key);
    return json_is_null(member) ? NULL : member;
}

json_t *json_finite(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

bool text_is_utf8(const char *text)
{
    return span_valid_size(span_of(text)) == span_of(text).size;
}

json_t *json_text(const char *text)
{
    if (text_is_utf8(text))
        return json_string(text);
    AUTO_FREE char *plain = text_copy(text);
    for (char *c = plain; *c; c++)
        if (*c & 0x80)
            *c = '?';
    return json_string(plain);
}

bool json_set_add(json_t **set, const char *key)
{
    if (!*set)
        *set = json_object();
    return !json_object_get(*set, key) && json_object_set_new_nocheck(*set, key, json_null()) == 0;
}

json_t *json_of_span(Span text)
{
    return json_stringn_nocheck(text.size ? text.bytes : "", text.size);
}

/* ---- Limits ---- */

/* The closing quote of the string that opens at `at`, or the text's last byte. */
static size_t string_end(const char *text, size_t size, size_t at)
{
    for (at++; at < size && text[at] != '"'; at++)
        at += text[at] == '\\';
    return at < size ? at : size - 1;
}

static Status refuse(const char *path, int64_t limit, const char *what)
{
    return FAIL("%s: its JSON is past the limit of %lld %s; no real file comes near that, so check that it "
                "is the right one, or fetch it again",
                path, (long long)limit, what);
}

Status json_size_add(const char *path, const char *text, size_t size, int64_t value_limit, JsonSize *total)
{
    total->bytes += (int64_t)size;
    if (total->bytes > JSON_FILE_LIMIT)
        return refuse(path, JSON_FILE_LIMIT, "bytes");
    int depth = 0;
    bool value_is_due = true;
    for (size_t at = 0; at < size; at++) {
        char c = text[at];
        if (c == ' ' || c == '\n' || c == '\t' || c == '\r')
            continue;
        bool opens = c == '[' || c == '{', closes = c == ']' || c == '}';
        total->values += value_is_due && !closes;
        total->containers += opens;
        value_is_due = opens || c == ',' || c == ':';
        depth += opens - (closes && depth > 0);
        if (c == '"')
            at = string_end(text, size, at);
        if (depth > JSON_DEPTH_LIMIT)
            return refuse(path, JSON_DEPTH_LIMIT, "levels of nesting");
        if (total->values > value_limit)
            return refuse(path, value_limit, "keys and values");
        if (total->containers > value_limit / 4)
            return refuse(path, value_limit / 4, "lists and objects");
    }
    return STATUS_OK;
}

/* ---- Python's dialect ---- */

/* These two write the value at `start`, and return its end. */
static const char *put_string(SpanBuffer *out, const char *start, const char *text_end)
{
    const char *end = start + string_end(start, text_end - start, 0) + 1;
    bool is_key = end[strspn(end, " \t\r\n")] == ':';
    for (const char *at = start, *next; at < end; at = next) {
        bool is_nul = is_key && text_starts_with(at, "\\u0000");
        next = MIN(at + (is_nul ? ESCAPE_BYTES : 1 + (*at == '\\')), end);
        span_append(out, is_nul ? span_of(JSON_NUL_IN_KEY) : (Span){at, next - at});
    }
    return end;
}

static const char *put_number(SpanBuffer *out, const char *start, bool rounds)
{
    size_t size = strspn(start, "-+.eE0123456789");
    if (size <= SAFE_DIGITS && strspn(start, "-.0123456789") == size) {
        span_append(out, (Span){start, (int64_t)size});
        return start + size;
    }
    AUTO_FREE char *number = text_format("%.*s", (int)size, start);
    char *integer_end, *real_end;
    errno = 0;
    strtoll(number, &integer_end, 10);
    bool is_huge_integer = errno == ERANGE && !*integer_end;
    if ((isinf(strtod(number, &real_end)) && !*real_end) || (is_huge_integer && !rounds)) {
        span_append(out, span_of(*start == '-' ? "-" HUGE_REAL : HUGE_REAL));
    } else {
        span_append(out, span_of(number));
        span_append(out, span_of(is_huge_integer ? ".0" : ""));
    }
    return start + size;
}

json_t *json_parse_python(Span text, size_t flags, bool rounds, json_error_t *error)
{
    json_t *value = json_loadb(text.bytes, text.size, flags, error);
    if (value || json_error_code(error) == json_error_premature_end_of_input)
        return value;
    AUTO_FREE SpanBuffer strict = {0};
    for (const char *at = text.bytes, *end = at + text.size; at < end;) {
        if (*at == '"') {
            at = put_string(&strict, at, end);
        } else if (*at == '-' || (*at >= '0' && *at <= '9')) {
            at = put_number(&strict, at, rounds);
        } else if (text_starts_with(at, "NaN")) {
            span_append(&strict, span_of("null"));
            at += strlen("NaN");
        } else if (text_starts_with(at, "Infinity")) {
            span_append(&strict, span_of(HUGE_REAL));
            at += strlen("Infinity");
        } else {
            ARRAY_PUSH(&strict, *at++);
        }
    }
    return json_loadb(strict.items, strict.count, flags, error);
}

bool json_holds_huge_number(json_t *value)
{
    bool holds = json_is_real(value) && fabs(json_real_value(value)) == strtod(HUGE_REAL, NULL);
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member)
        holds = holds || json_holds_huge_number(member);
    for (size_t i = 0; i < json_array_size(value); i++)
        holds = holds || json_holds_huge_number(json_array_get(value, i));
    return holds;
}

/* The top six bits of the UTF-16 unit that is escaped at `at`, which tell a surrogate; else 0. */
static long escaped_unit_kind(const char *at, const char *end)
{
    if (end - at < ESCAPE_BYTES || at[0] != '\\' || at[1] != 'u')
        return 0;
    char digits[] = {at[2], at[3], at[4], at[5], '\0'};
    return strtol(digits, NULL, 16) & 0xfc00;
}

bool json_replace_lone_surrogates(char *text, size_t size)
{
    enum { HIGH = 0xd800, LOW = 0xdc00 };
    bool found = false;
    for (size_t at = 0; at < size; at += text[at] == '\\' ? 2 : 1) {
        long kind = escaped_unit_kind(text + at, text + size);
        if (kind == HIGH && escaped_unit_kind(text + at + ESCAPE_BYTES, text + size) == LOW) {
            at += ESCAPE_BYTES;
        } else if (kind == HIGH || kind == LOW) {
            memcpy(text + at, (char[]){'\\', 'u', 'f', 'f', 'f', 'd'}, ESCAPE_BYTES);
            found = true;
        }
    }
    return found;
}
