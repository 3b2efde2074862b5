/* What a file's name says of its contents. Letter case never matters, and ".gz" is looked through. */
#pragma once

#include "data/files.h"

typedef enum {
    FORMAT_UNKNOWN,
    FORMAT_TEXT,
    FORMAT_JSON,
    FORMAT_TABLE,
    FORMAT_FOREIGN /* holds data, but must be converted or unpacked first */
} Format;

Format format_by_name(const char *path);

/* A README, a licence, a dataset's metadata, or an office program's lock. */
bool is_about_data(const char *path);

/* What a model's or a run's folder holds in a format that data has too. */
bool is_about_model(const char *path);

/* Whether `word` stands in `text` with no letter on either side. */
bool has_word(const char *text, const char *word);
