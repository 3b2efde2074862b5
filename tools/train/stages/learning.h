/* Whether a run learned anything. */
#pragma once

#include "tools/job/checkpoint/checkpoint.h"
#include "tools/job/evaluate.h"
#include "tools/job/training_data.h"

/* Takes a step's loss into the state's first and recent ones. */
void learning_add_step(TrainState *state, const StepResult *step);

/* Warns if the run has ended above its starting loss, or near chance. `held_out` is its last evaluation, if
 * it has such data. Every rank calls it. */
Status learning_judge(Job *job, const TrainingData *data, const TrainState *state,
                      const Evaluation *held_out);
