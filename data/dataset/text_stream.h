/* A file or a pipe as valid UTF-8 with "\n" line ends and no byte-order mark, however it was saved: UTF-8,
 * UTF-16 or UTF-32, with LF, CRLF or CR, plain or gzipped. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/reporter.h"

typedef struct TextStream TextStream;

/* Refuses, by name, the binary formats that data often comes in. `path` and `reporter` must outlive the
 * stream. */
Status text_stream_open(const char *path, const Reporter *reporter, TextStream **stream);
void text_stream_close(TextStream *stream); /* null is fine */

/* The next stretch of unread text, which ends on a whole character, has a zero after it and none inside, and
 * lasts until the next peek. It is empty only at the end of the file. */
Status text_stream_peek(TextStream *stream, const char **text, size_t *size);

/* Marks the first `size` bytes of that stretch as read. */
void text_stream_skip(TextStream *stream, size_t size);

const char *text_stream_path(const TextStream *stream);
int64_t text_stream_line(const TextStream *stream); /* of the first unread byte, from 1 */
