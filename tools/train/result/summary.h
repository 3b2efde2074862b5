/* The JSON that `plan` and `train` print. Its keys are a contract. */
#pragma once

#include "tools/train/fit/estimate.h"
#include "tools/train/stages/load.h"

/* These make new objects: of a plan, and of a run as this rank has measured it. */
json_t *plan_summary(const CompiledRun *compiled, const Machine *machine);
json_t *run_summary(const LoadedRun *loaded, Measured measured);

/* run_summary() of the rank with the largest peak, whose figures go into `measured`, with each rank's peak
 * and rank 0's profile. Every rank calls it. Release `summary` whatever this returns. */
Status run_summary_of_ranks(const LoadedRun *loaded, Measured *measured, json_t **summary);

/* For a plan of which only compiled_sizes() were kept. It lacks "model_flops". */
json_t *sizes_summary(const json_t *sizes, int64_t budget, bool fits, const char *device,
                      const Options *options);

/* Adds "model_flops": those of a full training step, over all ranks. */
void summary_add_flops(json_t *summary, const StepCost *cost, Ranks ranks);

/* Adds what --seq-len costs the data: "cut", "dropped", "lost_targets" and "needed_seq_len". */
void summary_add_cuts(json_t *summary, DatasetCounts counts);

/* Measures this rank's peak again, once the report has been made from the summary. */
void summary_update_peak(const LoadedRun *loaded, json_t *summary);

/* The warnings that a reporter has kept, as a new list for "warnings". The reporter may be null. */
json_t *warnings_json(const Reporter *reporter);

/* Keeps those of such a list too, without saying them again. */
void warnings_restore(const Reporter *reporter, const json_t *list);

/* Gives rank 0 those that only other ranks met. Every rank calls it. */
Status warnings_gather(const Reporter *reporter, Communicator *communicator);
