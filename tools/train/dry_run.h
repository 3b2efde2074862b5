/* What `heft plan` adds to a summary: traffic between ranks, and with --card estimates of time and cost. */
#pragma once

#include "tools/train/fit/estimate.h"

/* The goal of a plan with these options. It refuses a --card, --tokens, --examples or --price that cannot be
 * used, and needs no model. */
Status dry_run_goal(const Options *options, Goal *goal);

static inline bool has_run_length(const Options *o)
{
    return o->origin.tokens != UNSET || o->origin.examples != UNSET;
}

/* A new plan_summary() with dry_run_add_estimates()'s keys, and with --card these too:
 *     "headroom"                                                the budget less the predicted peak
 *     "largest_batch_size", "fewest_gpus", "fewest_gpus_zero"   not with --inference
 *     "longest_seq_len", "max_positions"                        not for images; the second is the model's own
 */
json_t *dry_run_summary(const CompiledRun *compiled, const Machine *machine);

/* `gpu` is null on the CPU. On several ranks it adds "exchanged_bytes", which a rank sends in a step, and
 * "links": "pcie", and "nvlink" where it can join them. With --card it adds:
 *     "card"                    from gpu_json()
 *     "least_step_seconds"      or, with --inference, "least_token_seconds"
 *     "steps", "least_hours"    given --tokens or --examples, or else of `run`, unless that is empty
 *     "least_reference_hours"   in DPO, the part of those hours that goes before the first step
 *     "least_cost"              given --price too
 */
void dry_run_add_estimates(json_t *summary, const Settings *settings, const GpuSpec *gpu,
                           const StepCost *cost, const RunCost *run);

json_t *gpu_json(const GpuSpec *gpu); /* a new object of its name and figures */
