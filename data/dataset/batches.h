/* Examples into steps and padding-free micro-batches. A batch is a pure function of its step, micro-batch
 * and rank. Steps count from 0 and go on over as many epochs as are asked for. */
#pragma once

#include "data/dataset/dataset.h"

typedef struct {
    int32_t batch_size; /* examples a micro-batch, or rows when packing */
    int32_t grad_accum, ranks;
    int32_t seq_len;
    bool pack, shuffle; /* labelled examples are never packed */
    uint64_t seed;
    bool pairs; /* as the dataset's examples are. They are never packed */
} BatchOptions;

/* One row of tokens that holds whole examples end to end. Any count may be zero. A labelled example has one
 * target: its first token, and its class. A pair is two sequences, the chosen one first. */
typedef struct {
    int32_t tokens, sequences, targets;
    const int32_t *ids;         /* [tokens] */
    const int32_t *positions;   /* [tokens] from 0 in each sequence */
    const int32_t *types;       /* [tokens] 1 in the second text of a pair, else 0 */
    const int32_t *examples;    /* [tokens] the example's number in the dataset, which keys its dropout */
    const int32_t *spans;       /* [sequences, 2] each one's first token, and the one past its last */
    const int32_t *target_rows; /* [targets] ascending: the tokens whose successor is trained */
    const int32_t *target_ids;  /* [targets] that successor's label */
} Batch;

/* What a whole step holds, over all its micro-batches and ranks. */
typedef struct {
    int64_t examples, tokens, targets;
    int64_t terms;          /* that its loss is the mean of: the targets, or the pairs */
    int32_t micro_batches;  /* grad_accum, or fewer in an epoch's last step; the same on every rank */
    int32_t filled_batches; /* those of all ranks that have a row */
} StepCounts;

/* Each count's own maximum, over some micro-batches. */
typedef struct {
    int64_t tokens, sequences, targets;
    int32_t longest; /* the tokens of one sequence */
} BatchSize;

typedef struct Batches Batches;

/* `dataset` must outlive the result. */
Batches *batches_open(const Dataset *dataset, const BatchOptions *options);
void batches_close(Batches *batches); /* null is fine */

/* The steps that the first `epochs` epochs take. An epoch's last step may be short, and is never dropped. */
Status batches_count_steps(Batches *batches, int64_t epochs, int64_t *steps);

Status batches_step_counts(Batches *batches, int64_t step, StepCounts *counts);

/* The examples that the steps before `step` take, over all their epochs. */
Status batches_examples_before(Batches *batches, int64_t step, int64_t *examples);

/* The batch's arrays last until the next call. */
Status batches_get(Batches *batches, int64_t step, int32_t micro_batch, int32_t rank, Batch *batch);

/* The most that any rank's micro-batch holds in the first `steps` steps. For a run of millions of examples
 * and many epochs, it is the most that one could. */
Status batches_largest(Batches *batches, int64_t steps, BatchSize *largest);

BatchSize batch_bound(const BatchOptions *options); /* whatever the data */
BatchSize batch_size_max(BatchSize a, BatchSize b);

static inline bool batch_size_within(BatchSize size, BatchSize limit)
{
    return size.tokens <= limit.tokens && size.sequences <= limit.sequences && size.targets <= limit.targets;
}

/* The example at `position` of an epoch: a permutation of 0 to count - 1, computed without being stored. */
int64_t shuffled_example(uint64_t seed, int64_t epoch, int64_t position, int64_t count);
