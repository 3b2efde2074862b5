/* How heft tells the texts that it wrote from a user's own. */
#pragma once

#include "data/files.h"
#include "data/span.h"

/* Writes `text` with a last line, between `opening` and `closing`, that holds a checksum of it and of its
 * `subject`: the name of the file that it describes, or "" for its whole folder. */
Status sealed_write(const char *path, SpanBuffer *text, const char *subject, const char *opening,
                    const char *closing);

/* `usual`, unless the folder has a file of that name that is not ours; then the first such name that is free
 * or ours among PREFIX.usual, PREFIX.2.usual and so on. */
Path spare_name(const char *folder, const char *usual, const char *prefix,
                bool (*is_ours)(const char *path, const char *subject), const char *subject);

/* `usual`, unless the folder has another text of that name: then it gets a prefix. */
Path sealed_name(const char *folder, const char *usual, const char *subject);
