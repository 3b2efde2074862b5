/* A file or a pipe, plain or gzipped, as valid UTF-8 with "\n" line ends and no byte order mark. */
#pragma once

#include "data/span.h"
#include "engine/base/reporter.h"

typedef struct TextStream TextStream;

/* A null `path` is standard input. The encoding is the byte order mark's, else `encoding`, which may be null
 * for UTF-8. It refuses, by name, the binary formats that data often comes in. The arguments must outlive the
 * stream. */
Status text_stream_open(const char *path, const char *encoding, const Reporter *reporter,
                        TextStream **stream);
void text_stream_close(TextStream *stream); /* null is fine */

/* The next stretch of unread text, which ends on a whole character, has a zero after it and none inside, and
 * lasts until the next peek. It is empty only at the end of the file. */
Status text_stream_peek(TextStream *stream, Span *text);

/* Marks the first `size` bytes of that stretch as read. */
void text_stream_skip(TextStream *stream, int64_t size);

const char *text_stream_path(const TextStream *stream);
int64_t text_stream_line(const TextStream *stream); /* of the first unread byte, from 1 */
