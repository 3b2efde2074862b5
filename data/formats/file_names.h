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

/* Held-out parts come last, the better one first. */
typedef enum { PART_NONE, PART_TRAINING, PART_VALIDATION, PART_TEST } Part;

/* The part of a dataset that a file is in, by its path within the dataset: that of the first folder or file
 * that is named just so, as "test/a.csv" and "dev.jsonl" are. Failing that, the last that is named like
 * "testset" or "TestData", or with `by_any_word` the last such word, as in "snli_1.0_dev.jsonl". */
Part part_by_name(const char *name, bool by_any_word);
Part part_by_first_word(const char *text);

/* Whether a file beside it has its name but for a held-out part's word, as "chat.csv" and "chat_test.csv". */
bool is_held_out_twin(const char *path);
