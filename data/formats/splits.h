/* A dataset's training, validation and test splits, as the names of files or a record's value give them. */
#pragma once

#include "data/formats/records.h"

/* Held-out splits come last, the preferred one first. */
typedef enum { SPLIT_NONE, SPLIT_TRAIN, SPLIT_VALIDATION, SPLIT_TEST } DataSplit;

/* By a file's path within the dataset: the split of the first folder or file that is named just so, as
 * "test/a.csv" and "dev.jsonl" are. Failing that, of the last that is named like "testset" or "TestData", or
 * with `by_any_word` of the last such word, as in "snli_1.0_dev.jsonl". */
DataSplit split_by_name(const char *name, bool by_any_word);

/* Whether a file beside it has its name but for a held-out split's word, as "chat.csv" and "chat_test.csv".
 */
bool is_held_out_twin(const char *path);

#define SPLIT_KEYS NAMES("split", "data_split", "dataset_split", "partition")
DataSplit split_of_record(json_t *record); /* as by "split": "test" */

bool starts_with_word(const char *text, const char *word); /* in any letter case */
