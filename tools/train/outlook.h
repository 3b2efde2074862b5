/* What a plan means on a card: time and cost, for one job or for every card and method named. */
#pragma once

#include "tools/train/setup.h"

/* Refuses a --tokens, an --examples or a --price that cannot be used. It needs no model. */
Status outlook_check(const Options *options);

static inline bool outlook_has_length(const Options *o)
{
    return o->origin.tokens != UNSET || o->origin.examples != UNSET;
}

Work job_work(const Job *job); /* of a planned job's step */

/* A new summary of a planned job. On several ranks it also has:
 *     "exchanged_bytes"      what a rank sends in a step
 *     "links"                "pcie", and "nvlink" where it can join them: each with "gigabytes_per_second",
 *                            "least_exchange_seconds" and, with --card, "least_step_seconds"
 * With --card it also has:
 *     "card"                 its name and figures
 *     "headroom"             the budget less the predicted peak
 *     "least_step_seconds"   or, with --inference, "least_token_seconds"
 *     "least_hours", "least_cost"   given --tokens or --examples, and --price
 *     "largest_batch_size", "fewest_gpus", "fewest_gpus_zero"   not with --inference
 *     "longest_seq_len", "max_positions"   not for images; the second is the model's own */
json_t *job_outlook(const Job *job);

/* A new array with a row for each method on each card, for a job that compares. A row has the keys above but
 * for the last two lines', with "method" and "switches": what --fit would add to make it fit, which its
 * options and memory include. A refused one has only "method", "card", "fits" and "error". Free it whatever
 * this returns. */
Status job_compare(const Job *job, json_t **rows);

/* Writes --out's report on those rows: each method on the first card that it fits. */
Status job_report_comparison(const Job *job, const json_t *rows);
