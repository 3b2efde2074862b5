/* The one way from bytes to UTF-8: iconv. The encoding is never guessed. */
#pragma once

#include <iconv.h>

#include "data/span.h"

typedef struct {
    const char *name; /* of the encoding */
    iconv_t converter;
} Recoder;

/* Opens a recoder for the encoding that a byte order mark names, and moves `head` past the mark. With no mark
 * it is `encoding`, which must outlive the recoder. After a failure there is nothing to close. */
Status recoder_open(Span *head, const char *encoding, Recoder *recoder);
void recoder_close(Recoder *recoder); /* a zeroed one is fine */

/* Converts the start of `bytes` into at most `capacity` bytes at `text`, moves `bytes` past it, and returns
 * the size of the text. It stops before a character that is invalid or cut short. Empty `bytes` end the file,
 * and may yield a last character. */
size_t recoder_run(Recoder *recoder, Span *bytes, char *text, size_t capacity);

/* Reads a whole text file of at most `limit` bytes, and leaves an uncounted zero after it. With no byte order
 * mark it is taken as UTF-8, which the caller checks. Free `text` whatever this returns. */
Status text_file_read(const char *path, int64_t limit, SpanBuffer *text);
