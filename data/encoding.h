/* From bytes to UTF-8, by iconv. The encoding is never guessed. */
#pragma once

#include <iconv.h>

#include "data/span.h"

typedef struct {
    const char *name; /* of the encoding */
    iconv_t converter;
} Recoder;

/* The encoding that a file's byte order mark names, after which `head` is moved past it; or null. */
const char *take_byte_order_mark(Span *head);

/* `encoding` must outlive the recoder. After a failure there is nothing to close. */
Status recoder_open(const char *encoding, Recoder *recoder);
void recoder_close(Recoder *recoder); /* a zeroed one is fine */

/* Converts the start of `bytes` into at most `room` bytes at `text`, moves `bytes` past it, and returns the
 * size of the text. It stops before a character that is invalid or cut short. Empty `bytes` end the file,
 * and may yield a last character. */
size_t recoder_run(Recoder *recoder, Span *bytes, char *text, size_t room);
