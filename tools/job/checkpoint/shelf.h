/* The checkpoints of a run's folder. Each comes and goes by one rename, so a folder called checkpoint-STEP is
 * whole at every moment. */
#pragma once

#include "tools/job/checkpoint/checkpoint.h"

typedef ARRAY(int64_t) Steps;

Path shelf_path(const char *folder, int64_t step);

/* Whether a name in --out is that of a checkpoint, or of one that was set aside. */
bool shelf_has_name(const char *name);

/* The steps of the folder's checkpoints, oldest first. Free the items. */
Steps shelf_list(const char *folder);

/* The step of the newest checkpoint in --out that is not after `step`; or 0. */
int64_t shelf_newest(const Job *job, int64_t step);

/* The step of the one in --out with the lowest held-out loss; or 0. */
int64_t shelf_best(const Job *job);

/* Whether heft wrote a checkpoint, however damaged it is now. Other trainers use the same names. */
bool shelf_is_ours(const char *checkpoint);

/* Saves a checkpoint in --out. A failure leaves nothing of it. */
Status shelf_save(const Job *job, const Output *output, json_t *identity, const TrainState *state);

/* Removes all but the newest --keep-checkpoints, and the best. */
Status shelf_prune(const Job *job);

/* Removes the checkpoints after `step`, or else renames them to checkpoint-STEP.damaged. */
Status shelf_clear_after(const Job *job, int64_t step, bool damaged);
