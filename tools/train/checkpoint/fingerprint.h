/* A run's fingerprint decides whether two runs are the same. It is a JSON object of "options", "steps" and
 * "inputs", which a checkpoint and a summary both hold. Files count by their contents, never by their paths.
 */
#pragma once

#include "tools/train/stages/compile.h"
#include "tools/train/stages/data.h"

/* A new fingerprint, as yet without the weights. */
json_t *fingerprint_create(const Settings *settings, const Data *data, int64_t total_steps);

/* Adds the weights that the run starts from, unless it has them, downloading them if need be. */
Status fingerprint_add_weights(const CompiledRun *compiled, json_t *fingerprint);

/* Fails, with a line for each difference, unless the run continues the `earlier` one. It adds the weights to
 * `fingerprint` once all else is the same. */
Status fingerprint_compare(const CompiledRun *compiled, json_t *fingerprint, const json_t *earlier);

/* Whether two runs start from the same weights. One that wrote its result over them resumes without. */
bool fingerprint_same_weights(const json_t *a, const json_t *b);

/* Fails on every rank, naming the first that differs from rank 0, unless all have the same data, model and
 * starting weights. It downloads the weights if need be. */
Status fingerprint_check_ranks(const CompiledRun *compiled, const Machine *machine, const Data *data);

/* Gives --keep last to a fingerprint that is older than that option. */
void fingerprint_imply_keep(json_t *fingerprint);

/* Version 1 is what heft 0.1.0 wrote. */

/* Gives such a fingerprint the options that it implies. */
void fingerprint_migrate(json_t *fingerprint);

/* Reads a result's summary, migrated if need be. Its "steps" are those planned, if it stopped early. */
Status fingerprint_read_summary(const char *path, json_t **summary);

/* Whether it is of version 1, and has these very options as far as they are given. */
bool fingerprint_is_old_run_of(const json_t *fingerprint, const Options *options);
