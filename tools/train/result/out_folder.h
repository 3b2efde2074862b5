/* What every command that writes to --out needs to know of it. */
#pragma once

#include "models/source/source.h"

#define SUMMARY_FILE "summary.json"
#define TRACE_FILE "profile-trace.json"

/* What a result is made of, and what would be taken for part of one if it stayed beside it. */
bool is_result_file(const char *name);
bool is_weights_file(const char *name); /* those of them that decide which weights are loaded */

bool same_contents(const char *a, const char *b); /* of two files */
bool path_exists(const char *path);               /* even as a link that leads nowhere */

/* A link to what is open, whatever has become of its name. */
Path descriptor_path(int descriptor);
bool descriptor_is_of(int descriptor, const char *path);

/* Fails unless the folder can be written, or made. */
Status folder_check_writable(const char *folder);
int64_t folder_free_bytes(const char *folder); /* vast where the disk does not say */

/* Takes a folder for this process alone, while `*lock` is open. That is -1 if there is no folder. */
Status folder_lock(const char *folder, int *lock);
