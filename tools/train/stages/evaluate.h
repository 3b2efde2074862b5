/* One pass over examples, with no dropout, augmentation or label smoothing. */
#pragma once

#include "tools/train/stages/load.h"
#include "tools/train/stages/ranks.h"

/* Starts zeroed. The task fills the three objects, any of which may stay null. */
typedef struct {
    double loss;     /* the mean over `targets` */
    int64_t targets; /* or pairs */
    json_t *scores;  /* that a run logs beside the loss, such as "accuracy" */
    json_t *totals;  /* that only `heft eval` gives, such as "perplexity" and "tokens" */
    json_t *details; /* that a summary keeps too, such as "classes" and "confusion" */
} Evaluation;

/* Replaces `evaluation`. The ranks share the work, and each gets the whole result. Between batches it asks
 * `stop`, which may be null, whether to give up. */
Status evaluate(const LoadedRun *loaded, const Examples *examples, StopQuery stop, Evaluation *evaluation);
void evaluation_free(Evaluation *evaluation);

/* A new object of all its figures, as `heft eval --json` prints them. */
json_t *evaluation_json(const Evaluation *evaluation);

/* Adds "eval_loss" and "eval_NAME" for each score, with `suffix` after each key. */
void evaluation_log(const Evaluation *evaluation, const char *suffix, json_t *object);

/* For tasks. */

/* What one of this rank's batches gave. Its outputs are still on the device. */
typedef struct {
    int64_t first; /* the targets before it */
    int32_t targets;
    int32_t terms;              /* of the loss: the targets, or the pairs */
    double totals[TOTAL_COUNT]; /* summed over those */
    const int32_t *labels;      /* [targets] */
} BatchResult;

typedef Status BatchVisitor(void *context, const BatchResult *result);

/* The pass itself, in the dataset's order, until `visit` fails. All ranks run the same number of batches. */
Status each_batch_result(const LoadedRun *loaded, const Examples *examples, BatchVisitor *visit,
                         void *context);

/* The same pass, which sums all the ranks' losses into `evaluation`. `visit` may be null. */
Status sum_losses(const LoadedRun *loaded, const Examples *examples, StopQuery stop, BatchVisitor *visit,
                  void *context, Evaluation *evaluation);

/* The same, which also gives the sums of all the loss op's totals. */
Status sum_totals(const LoadedRun *loaded, const Examples *examples, StopQuery stop,
                  double totals[TOTAL_COUNT], Evaluation *evaluation);
