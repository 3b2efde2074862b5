#include "data/json_dialect.h"

#include <errno.h>
#include <iconv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/json.h"
#include "data/span.h"

#define SAFE_DIGITS 18 /* so many always fit in 64 bits */
#define HUGE_REAL "1e308"

/* JSON starts with a byte-order mark or with ASCII, so its first bytes show a wide encoding. Null if none. */
static const char *wide_encoding(const char *text, size_t size)
{
    if (size < 4)
        return NULL;
    if (!text[0] && !text[1])
        return "UTF-32BE";
    if (!text[0] || text_starts_with(text, "\xfe\xff"))
        return "UTF-16BE";
    if (!text[1] || text_starts_with(text, "\xff\xfe"))
        return !text[2] && !text[3] ? "UTF-32LE" : "UTF-16LE";
    return NULL;
}

static Status convert(const char *path, const char *encoding, char **text, size_t *size)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return FAIL("%s: this system cannot read %s; save the file as UTF-8", path, encoding);
    size_t unread = *size, room = 2 * *size;
    char *converted = host_zeroed(room + 1, 1), *in = *text, *out = converted;
    bool broken = iconv(converter, &in, &unread, &out, &room) == (size_t)-1;
    iconv_close(converter);
    free(*text);
    *text = converted;
    *size = out - converted;
    return broken ? FAIL("%s: neither UTF-8 nor valid %s; mend the file or fetch it again", path, encoding)
                  : STATUS_OK;
}

Status json_recode_as_utf8(const char *path, char **text, size_t *size)
{
    const char *encoding = wide_encoding(*text, *size);
    if (encoding)
        TRY(convert(path, encoding, text, size));
    if (text_starts_with(*text, BYTE_ORDER_MARK)) {
        *size -= strlen(BYTE_ORDER_MARK);
        memmove(*text, *text + strlen(BYTE_ORDER_MARK), *size + 1);
    }
    return STATUS_OK;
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

static const char *put_number(SpanBuffer *out, const char *start)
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
    if (isinf(strtod(number, &real_end)) && !*real_end) {
        span_append(out, span_of(*start == '-' ? "-" HUGE_REAL : HUGE_REAL));
    } else {
        span_append(out, span_of(number));
        span_append(out, span_of(is_huge_integer ? ".0" : ""));
    }
    free(number);
    return start + size;
}

bool json_respell_strictly(char **text, size_t *size)
{
    SpanBuffer out = {0};
    for (const char *at = *text; at < *text + *size;) {
        if (*at == '"') {
            at = put_string(&out, at);
        } else if (*at == '-' || (*at >= '0' && *at <= '9')) {
            at = put_number(&out, at);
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
