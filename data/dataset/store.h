/* Where a dataset keeps its examples: their tokens in one temporary file, and an index in another. */
#pragma once

#include "data/dataset/dataset.h"

/* Batches number examples in 32 bits. */
#define EXAMPLE_LIMIT INT32_MAX

typedef struct {
    int64_t offset;
    int32_t tokens, targets;
    int32_t label; /* a labelled example's class */
    /* Whether labels or types follow the ids, or are simply the last `targets` ids, or 0. */
    uint32_t has_second : 1;
    uint32_t split : 31; /* as in Example */
} IndexEntry;

static inline int32_t longest_sequence(const IndexEntry *entry)
{
    return MAX((int32_t)entry->split, entry->tokens - (int32_t)entry->split);
}

/* An empty dataset. Release it with dataset_close(). */
Status store_create(bool labelled, int32_t vocab_size, Dataset **dataset);
Status store_create_alike(const Dataset *dataset, Dataset **alike); /* of its kind, and with its classes */
bool store_is_labelled(const Dataset *dataset);

/* Copies `classes`. The examples that were added with label n are of class `class_of[n]`, of which there are
 * `label_count`; with none, they are of class n. */
void store_set_classes(Dataset *dataset, const Classes *classes, bool are_known, const int32_t *class_of,
                       int32_t label_count);

/* A language model's example must have a target, and labels that are ignored or within the vocabulary. */
Status store_add(Dataset *dataset, Example example);

/* Ends the writing, and takes from `losses` the counts that only the writer knows: of what was cut or
 * dropped. */
Status store_finish(Dataset *dataset, DatasetCounts losses);

Status store_find(const Dataset *dataset, int32_t number, IndexEntry *entry);

/* Fills `ids` and `second`, each [entry->tokens]. That is the labels, or a labelled example's types. */
Status store_read(const Dataset *dataset, const IndexEntry *entry, int32_t *ids, int32_t *second);

/* Calls `visit` on each example in order, until it fails. */
Status store_each(const Dataset *dataset, Status (*visit)(void *context, Example example), void *context);
