#pragma once

#include "tools/job/lockstep.h"

typedef struct {
    double loss; /* the mean over `targets`, which for a classifier are the examples */
    int64_t targets;
    bool classified;
    double accuracy; /* if so; the job's tally has it by class */
} Evaluation;

/* One pass of a loaded job over `dataset`, with no dropout, augmentation or label smoothing. The ranks share
 * the work, and each gets the whole result. */
Status job_evaluate(Job *job, const Dataset *dataset, Evaluation *evaluation);

/* The same, but between batches it asks `stop`, which may be null, whether to give up. */
Status job_evaluate_until(Job *job, const Dataset *dataset, StopQuery stop, Evaluation *evaluation);

/* What one of this rank's batches gave. */
typedef struct {
    int64_t first; /* the targets before it */
    int32_t targets;
    double loss;           /* their sum */
    const int32_t *labels; /* [targets] these two are a classifier's */
    const float *logits;   /* [targets, classes] */
} Outcome;

/* The pass itself, in the dataset's order, until `visit` fails. Every rank has as many batches, if empty
 * ones. */
Status job_each_outcome(Job *job, const Dataset *dataset,
                        Status (*visit)(void *context, const Outcome *outcome), void *context);
