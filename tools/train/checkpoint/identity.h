/* What makes two runs the same one: a JSON object of "options", "steps" and "inputs", which a checkpoint and
 * a summary both hold. Files count by their contents, never by their paths. */
#pragma once

#include "tools/train/setup.h"

/* A new identity, but for the weights, of a job that has read its data. */
json_t *identity_create(const Job *job, int64_t total_steps);

/* Adds the weights that the run starts from, unless it has them, downloading them if need be. */
Status identity_add_weights(Job *job, json_t *identity);

/* Whether an option may have another value in a run that goes on with an earlier one. */
bool identity_may_change(const char *option);

/* Gives an identity of version 1, which heft 0.1.0 wrote, the options that it implies. */
void identity_migrate(json_t *identity);

/* Reads a result's summary, in the terms of today's version. */
Status identity_read_summary(const char *path, json_t **summary);

/* Whether heft 0.1.0 made the run, from these very options as far as they are given. */
bool identity_is_old_run_of(const json_t *run, const Options *options);

/* Fails, with a line for each difference, unless the job goes on with the run `earlier`. It adds the weights
 * to `identity` once all else is the same. */
Status identity_compare(Job *job, json_t *identity, const json_t *earlier);

/* Fails on every rank, naming the first that differs from rank 0, unless all have the same data, model and
 * starting weights. It is for a planned job that has read its data, and downloads the weights if need be. */
Status identity_check_ranks(Job *job);
