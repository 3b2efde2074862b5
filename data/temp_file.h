/* A temporary file that is written once, from start to end, and then read anywhere. It has no name, so it
 * goes with the process however that ends. */
#pragma once

#include "data/files.h"

typedef struct TempFile TempFile;

/* In TMPDIR, or else in /var/tmp: /tmp is often memory. */
Status temp_file_open(TempFile **file);
void temp_file_close(TempFile *file); /* null is fine */

Status temp_file_append(TempFile *file, const void *bytes, size_t size);
int64_t temp_file_size(const TempFile *file);

/* Makes all that was appended readable. */
Status temp_file_flush(TempFile *file);
Status temp_file_read(const TempFile *file, void *bytes, size_t size, int64_t offset);

/* Some of what is readable, as a file that lasts as long as this one. Do not close it. */
OpenFile temp_file_part(const TempFile *file, int64_t start, int64_t size);
