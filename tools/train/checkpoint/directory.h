/* The checkpoints in a run's folder. Each comes and goes by one rename, so a folder called checkpoint-STEP is
 * whole at every moment. */
#pragma once

#include "tools/train/checkpoint/checkpoint.h"

/* The step of the newest checkpoint that is not after `step`; or 0. */
int64_t checkpoints_newest(const char *folder, int64_t step);

/* Of the lasting ones that are not after `step`, the step with the lowest held-out loss; or 0. */
int64_t checkpoints_best(const char *folder, int64_t step);

/* Saves a checkpoint in `folder`. A failure leaves nothing of it. Once it is whole, those after `last_own`
 * are renamed to checkpoint-STEP.replaced, since they are another run's. */
Status checkpoints_add(Output *output, json_t *fingerprint, const TrainState *state, const char *folder,
                       int64_t last_own);

/* Renames those after `step` to checkpoint-STEP with this `ending`. */
Status checkpoints_set_aside(const char *folder, int64_t step, const char *ending, const Reporter *reporter);

/* Keeps the newest `count`, the best, and a temporary one that is the newest of all. It removes the rest, and
 * the replaced ones. */
Status checkpoints_prune(const OutFolder *out, int64_t count);

/* Once the result is in place: removes another run's, which are those after `last_own` and the replaced ones,
 * and the temporary ones if the run is `complete`. */
Status checkpoints_finish(const OutFolder *out, int64_t last_own, bool complete);
