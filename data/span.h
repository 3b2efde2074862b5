/* Text with a length, which may hold zero bytes, and its UTF-8 characters. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "engine/base/util.h"

typedef struct {
    const char *bytes;
    int64_t size;
} Span;

/* Text that owns its bytes. Release with free(buffer.items). */
typedef ARRAY(char) SpanBuffer;

/* Owns its strings. See string_list.h. */
typedef ARRAY(char *) StringList;

/* Calls `release(&variable)` when a local variable goes out of scope, as Jansson's json_auto_t does. */
#define AUTO(release) __attribute__((cleanup(release)))

/* The same with free(), for a pointer or an ARRAY. */
#define AUTO_FREE AUTO(free_first_member)
static inline void free_first_member(void *variable)
{
    free(*(void **)variable);
}

#define SPAN_OF_BUFFER(buffer) ((Span){(buffer).items, (buffer).count})
#define ZERO_BYTE ((Span){"", 1})
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

static inline Span span_of(const char *text)
{
    return (Span){text, (int64_t)strlen(text)};
}

static inline Span span_slice(Span text, int64_t start, int64_t end)
{
    return (Span){text.bytes + start, end - start};
}

static inline bool span_starts_with(Span text, Span prefix)
{
    return text.size >= prefix.size &&
           (prefix.size == 0 || memcmp(text.bytes, prefix.bytes, prefix.size) == 0);
}

static inline bool spans_equal(Span a, Span b)
{
    return a.size == b.size && span_starts_with(a, b);
}

static inline bool span_ends_with(Span text, Span suffix)
{
    return text.size >= suffix.size &&
           span_starts_with(span_slice(text, text.size - suffix.size, text.size), suffix);
}

/* Where `wanted`, which is not empty, first lies in `text`, or null. */
const char *span_find(Span text, Span wanted);

/* `text` must not lie inside `out`. */
void span_append(SpanBuffer *out, Span text);
void span_append_character(SpanBuffer *out, int32_t character);

/* These two leave a zero after the text, uncounted. */
void span_terminate(SpanBuffer *out);
void span_append_format(SpanBuffer *out, const char *format, ...) PRINTF_LIKE(2);

/* Appends `text` with `to` in place of each `from`, which is not empty. */
void span_append_replacing(SpanBuffer *out, Span text, Span from, Span to);

/* Appends `bytes` with one U+FFFD in place of each broken sequence. */
void span_append_repaired(SpanBuffer *out, Span bytes);

/* The size of the longest prefix that is valid UTF-8. */
int64_t span_valid_size(Span bytes);

/* In valid UTF-8: the character after or before offset `*at`, which moves over it. */
static inline int32_t span_next_character(Span text, int64_t *at)
{
    int32_t character = (uint8_t)text.bytes[(*at)++];
    if (character < 0x80)
        return character;
    int more = character < 0xe0 ? 1 : character < 0xf0 ? 2 : 3;
    for (character &= 0x3f >> more; more > 0; more--)
        character = character << 6 | (text.bytes[(*at)++] & 0x3f);
    return character;
}

int32_t span_previous_character(Span text, int64_t *at);

int64_t span_count_characters(Span text);
