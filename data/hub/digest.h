/* The Hub names a file by its hash: the SHA-256 of a large one, and git's SHA-1 of a small one. */
#pragma once

#include "data/files.h"

/* Whether the file at `path` has the hash `etag`. An etag of another form, as a mirror may make up, cannot be
 * checked and always matches. */
Status digest_matches(const char *path, const char *etag, bool *matches);
