/* The JSON that `plan` and `train` print. Its keys are a contract. */
#pragma once

#include "tools/train/setup.h"

/* A new object for a planned job. `measured` is null before a run. */
json_t *job_summary(const Job *job, const Measured *measured);

/* The same after a run, on every rank. It is of the rank with the largest peak, which goes into `measured`,
 * and has each rank's peak and rank 0's profile besides. Release it whatever this returns. */
Status job_summarise_run(const Job *job, Measured *measured, json_t **summary);

/* The same in two steps, for a plan that is tried in many places. The first makes a new object of the keys
 * that follow from the plan alone. The second takes over `options`. */
json_t *compiled_sizes(const CompiledRun *compiled);
json_t *summary_of(const json_t *sizes, int64_t budget, bool fits, const char *device, json_t *options);

/* Adds "model_flops": those of a full training step, over all ranks. */
void summary_add_flops(json_t *summary, const Work *work, Ranks ranks);

/* Adds what --seq-len costs the data: "cut", "dropped", "lost_targets" and "needed_seq_len". */
void summary_add_losses(json_t *summary, DatasetCounts counts);

/* Takes this rank's peak again, once the report has been made from the summary. */
void summary_update_peak(const Job *job, json_t *summary);
