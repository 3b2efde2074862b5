/* Which of a repository's files make up a split, by the rules of the `datasets` library. */
#pragma once

#include "data/json.h"
#include "data/string_list.h"

/* In the order in which they win a tie. */
typedef enum {
    KIND_NONE,
    KIND_PARQUET,
    KIND_JSON,
    KIND_CSV,
    KIND_TEXT,
    KIND_IMAGE,
    KIND_OTHER,
    KIND_COUNT
} FileKind;

FileKind file_kind(const char *name); /* by any of its extensions; KIND_NONE if it is not data */

/* Whether a glob, in which ** stands for any folders, names the file. Metadata, and what is hidden or in a
 * folder like __this, must be asked for by name. */
bool pattern_matches(const char *pattern, const char *name);

/* A new object that gives each split a list of patterns, as the names of the data files in `folder` imply. */
json_t *default_patterns(const StringList *names, const char *folder);

/* `pattern` as seen from the repository's top. */
Path pattern_within(const char *folder, const char *pattern);

/* Drops the files that are not of the most common kind, and returns that. Images keep their metadata. */
FileKind keep_common_kind(StringList *names);
