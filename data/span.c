#include "data/span.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

#define MAX_CHARACTER_BYTES 4
#define SEARCH_WINDOW 256

const char *span_find(Span text, Span wanted)
{
    assert(wanted.size > 0);
    /* A window at a time, since AddressSanitizer's memmem() checks all that it is given. */
    int64_t window = SEARCH_WINDOW + 2 * wanted.size;
    for (int64_t at = 0; at < text.size; at += window - wanted.size) {
        const char *found = memmem(text.bytes + at, MIN(window, text.size - at), wanted.bytes, wanted.size);
        if (found)
            return found;
    }
    return NULL;
}

void span_append(SpanBuffer *out, Span text)
{
    ARRAY_RESERVE(out, out->count + text.size);
    if (text.size > 0)
        memcpy(out->items + out->count, text.bytes, text.size);
    out->count += text.size;
}

void span_append_character(SpanBuffer *out, int32_t character)
{
    ARRAY_RESERVE(out, out->count + MAX_CHARACTER_BYTES);
    out->count += utf8proc_encode_char(character, (uint8_t *)out->items + out->count);
}

void span_terminate(SpanBuffer *out)
{
    ARRAY_RESERVE(out, out->count + 1);
    out->items[out->count] = '\0';
}

void span_append_format(SpanBuffer *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    ARRAY_RESERVE(out, out->count + size + 1);
    va_start(arguments, format);
    out->count += vsnprintf(out->items + out->count, (size_t)size + 1, format, arguments);
    va_end(arguments);
}

void span_append_replacing(SpanBuffer *out, Span text, Span from, Span to)
{
    for (const char *found; (found = span_find(text, from));) {
        span_append(out, span_slice(text, 0, found - text.bytes));
        span_append(out, to);
        text = span_slice(text, found - text.bytes + from.size, text.size);
    }
    span_append(out, text);
}

/* How many bytes of a broken sequence could still have begun a character, or one: Unicode's "maximal
 * subpart". The second byte's range rules out overlong forms, surrogates and what lies past U+10FFFF. */
static int64_t broken_size(Span text)
{
    const uint8_t *bytes = (const uint8_t *)text.bytes;
    int lowest = bytes[0] == 0xe0 ? 0xa0 : bytes[0] == 0xf0 ? 0x90 : 0x80;
    int highest = bytes[0] == 0xed ? 0x9f : bytes[0] == 0xf4 ? 0x8f : 0xbf;
    if (bytes[0] < 0xe0 || bytes[0] > 0xf4 || text.size < 2 || bytes[1] < lowest || bytes[1] > highest)
        return 1;
    return text.size > 2 && (bytes[2] & 0xc0) == 0x80 ? 3 : 2;
}

void span_append_repaired(SpanBuffer *out, Span bytes)
{
    for (;;) {
        int64_t valid = span_valid_size(bytes);
        span_append(out, span_slice(bytes, 0, valid));
        if (valid == bytes.size)
            return;
        span_append(out, span_of(REPLACEMENT_CHARACTER));
        bytes = span_slice(bytes, valid + broken_size(span_slice(bytes, valid, bytes.size)), bytes.size);
    }
}

int64_t span_valid_size(Span bytes)
{
    int64_t at = 0;
    while (at < bytes.size) {
        const uint8_t *next = (const uint8_t *)bytes.bytes + at;
        int32_t character;
        int64_t size = *next < 0x80 ? 1 : utf8proc_iterate(next, bytes.size - at, &character);
        if (size < 0)
            break;
        at += size;
    }
    return at;
}

int32_t span_previous_character(Span text, int64_t *at)
{
    do
        --*at;
    while ((text.bytes[*at] & 0xc0) == 0x80);
    int64_t start = *at;
    return span_next_character(text, &start);
}

int64_t span_count_characters(Span text)
{
    int64_t count = 0;
    for (int64_t at = 0; at < text.size; count++)
        span_next_character(text, &at);
    return count;
}
