/* The checkpoints of a run's folder. Each comes and goes by one rename, so a folder called checkpoint-STEP is
 * whole at every moment. */
#pragma once

#include "tools/train/checkpoint/checkpoint.h"

typedef ARRAY(int64_t) Steps;

Path shelf_path(const char *folder, int64_t step);

/* Whether a name in --out is that of a checkpoint, or of one that was set aside. */
bool shelf_has_name(const char *name);

/* The steps of the folder's checkpoints, oldest first. Free the items. */
Steps shelf_list(const char *folder);

/* The step of the newest checkpoint in --out that is not after `step`; or 0. */
int64_t shelf_newest(const Job *job, int64_t step);

/* Of the lasting ones in --out that are not after `step`, the step with the lowest held-out loss; or 0. */
int64_t shelf_best(const Job *job, int64_t step);

/* Whether heft wrote a checkpoint, however damaged it is now. Other trainers use the same names. */
bool shelf_is_ours(const char *checkpoint);

/* Saves a checkpoint in `folder`. A failure leaves nothing of it. Once it is whole, those after `last_own`
 * are renamed to checkpoint-STEP.replaced, since they are another run's. */
Status shelf_save(const Job *job, Output *output, json_t *identity, const TrainState *state,
                  const char *folder, int64_t last_own);

/* Renames the checkpoints in --out after `step` to checkpoint-STEP.damaged. */
Status shelf_set_damaged_aside(const Job *job, int64_t step);

/* Keeps the newest --keep-checkpoints, the best, and a temporary one that is the newest of all. It removes
 * the rest, and the replaced ones. */
Status shelf_prune(const Job *job);

/* Once the result is in place: removes another run's, which are those after `last_own` and the replaced ones,
 * and the temporary ones if the run is `complete`. */
Status shelf_finish(const Job *job, int64_t last_own, bool complete);
