#include "data/json_dialect.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/encoding.h"
#include "data/json.h"

#define SAFE_DIGITS 18 /* so many always fit in 64 bits */
#define HUGE_REAL "1e308"
#define ESCAPE_BYTES 6 /* of \uD83D */

Status json_recode_as_utf8(const char *path, char **text, size_t *size)
{
    Span bytes = {*text, (int64_t)*size};
    const char *encoding = take_byte_order_mark(&bytes);
    if (!encoding)
        return STATUS_OK;
    Recoder recoder;
    if (recoder_open(encoding, &recoder) != STATUS_OK)
        return FAIL("%s: %s; save the file as UTF-8", path, status_message());
    size_t room = 2 * *size;
    char *converted = host_zeroed(room + 1, 1);
    *size = recoder_run(&recoder, &bytes, converted, room);
    recoder_close(&recoder);
    free(*text);
    *text = converted;
    return bytes.size ? FAIL("%s: not valid %s; mend the file or fetch it again", path, encoding) : STATUS_OK;
}

/* Within a string: past one byte, or past a backslash and what it escapes. */
static const char *step_in_string(const char *at)
{
    return at + (at[0] == '\\' && at[1] ? 2 : 1);
}

/* These two write the value at `start`, and return its end. */
static const char *put_string(SpanBuffer *out, const char *start)
{
    const char *end = start + 1;
    while (*end && *end != '"')
        end = step_in_string(end);
    end += *end == '"';
    bool is_key = end[strspn(end, " \t\r\n")] == ':';
    for (const char *at = start, *next; at < end; at = next) {
        bool is_nul = is_key && text_starts_with(at, "\\u0000");
        next = is_nul ? at + strlen("\\u0000") : step_in_string(at);
        if (is_nul)
            span_append(out, span_of(JSON_NUL_IN_KEY));
        else
            span_append(out, (Span){at, next - at});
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
    char *number = text_format("%.*s", (int)size, start), *integer_end, *real_end;
    errno = 0;
    strtoll(number, &integer_end, 10);
    bool is_huge_integer = errno == ERANGE && !*integer_end;
    if ((isinf(strtod(number, &real_end)) && !*real_end) || (is_huge_integer && !rounds)) {
        span_append(out, span_of(*start == '-' ? "-" HUGE_REAL : HUGE_REAL));
    } else {
        span_append(out, span_of(number));
        span_append(out, span_of(is_huge_integer ? ".0" : ""));
    }
    free(number);
    return start + size;
}

bool json_respell_strictly(char **text, size_t *size, bool rounds)
{
    SpanBuffer out = {0};
    for (const char *at = *text; at < *text + *size;) {
        if (*at == '"') {
            at = put_string(&out, at);
        } else if (*at == '-' || (*at >= '0' && *at <= '9')) {
            at = put_number(&out, at, rounds);
        } else if (text_starts_with(at, "NaN")) {
            span_append(&out, span_of("null"));
            at += strlen("NaN");
        } else if (text_starts_with(at, "Infinity")) {
            span_append(&out, span_of(HUGE_REAL));
            at += strlen("Infinity");
        } else {
            span_append(&out, (Span){at++, 1});
        }
    }
    bool changed = (size_t)out.count != *size || (*size > 0 && memcmp(out.items, *text, *size) != 0);
    *size = out.count;
    span_append(&out, ZERO_BYTE);
    free(*text);
    *text = out.items;
    return changed;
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
