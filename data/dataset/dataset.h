/* Data files, tokenised once into an indexed temporary file of examples. */
#pragma once

#include "data/examples/examples.h"

typedef struct Dataset Dataset;

typedef struct {
    int64_t examples, tokens, targets; /* of those kept */
    int64_t cut;                       /* kept examples that lost their end to seq_len */
    int64_t dropped;                   /* examples left with no target, or marked as having no label */
    int64_t lost_targets;              /* trained tokens that seq_len cut off, of kept and dropped examples */
    int32_t needed_seq_len;            /* the least that would keep them all; 0 if none is lost */
    int32_t longest;                   /* tokens of the longest kept example, or sequence of a pair */
    bool pairs;                        /* the examples are preference pairs */
} DatasetCounts;

/* Reads and checks all of some files and folders. Cut and dropped examples get a warning; it fails
 * if none is left. */
Status dataset_open_all(const StringList *paths, const DatasetOptions *options, const Reporter *reporter,
                        Dataset **dataset);
void dataset_close(Dataset *dataset); /* null is fine */

DatasetCounts dataset_counts(const Dataset *dataset);

/* Of the examples' lengths, ids, labels and classes, in order. Checkpoints hold it, so its definition is
 * fixed. */
uint32_t dataset_checksum(const Dataset *dataset);

/* The classes that a labelled dataset's targets are numbered by, which last as long as it does. Null for a
 * language model's, and under LABELS_IGNORED. */
const Classes *dataset_classes(const Dataset *dataset);

/* Whether those are the known classes, so that the model's head can stay. */
bool dataset_keeps_known_classes(const Dataset *dataset);

/* Whether some example of a language model has `token`, or trains the model to predict it. */
bool dataset_has_token(const Dataset *dataset, int32_t token);

typedef enum { SPLIT_RANDOM, SPLIT_EVEN } SplitRows; /* as --eval-rows lists them */

/* Divides the examples into two new datasets: `held_count` of them, and the rest. Each class gives its share,
 * but at random never its last example. Both keep the file's order, and must be closed whatever this returns.
 * Checkpoints depend on the choice, so it is fixed. A failure leaves it to the caller to name the file. */
Status dataset_split(const Dataset *dataset, int64_t held_count, SplitRows rows, Dataset **rest,
                     Dataset **held);

/* How many of the first DUPLICATES_CHECKED held-out examples have just the tokens of a training example. */
#define DUPLICATES_CHECKED 100000
Status dataset_count_duplicates(const Dataset *training, const Dataset *held, int64_t *duplicates);

/* Items that are stored elsewhere, such as images. */
typedef struct {
    const char *path; /* for messages */
    int64_t count;
    const Classes *names; /* in any order; not read under LABELS_IGNORED, nor is `class_of` called */
    int32_t (*class_of)(const void *context, int64_t item); /* its number among `names` */
    const void *context;
    bool numbered; /* the data gives `names` their numbers, so a new head takes them in that order */
} LabelledItems;

/* Each example is one token, whose id is its item's number. */
Status dataset_of_items(const LabelledItems *items, Labelling labelling, const Reporter *reporter,
                        Dataset **dataset);

/* Texts to classify, in order, each of class 0. `pairs` is null, or has the second text of each. */
Status dataset_of_texts(const char *const *texts, const char *const *pairs, int64_t count,
                        const DatasetOptions *options, const Reporter *reporter, Dataset **dataset);

/* `count` examples of `tokens` random ids below `vocab_size`, each of a random one of `classes`. With null
 * `classes` they are a language model's, trained on every token. */
Status dataset_synthetic(int64_t count, int32_t tokens, int32_t vocab_size, const Classes *classes,
                         uint64_t seed, Dataset **dataset);

/* The same for preference pairs, each of two such sequences. */
Status dataset_synthetic_pairs(int64_t count, int32_t tokens, int32_t vocab_size, uint64_t seed,
                               Dataset **dataset);
