/* Parameters between files and the device. They pass through one small host buffer, cast or quantised on the
 * way. */
#pragma once

#include "engine/executor.h"
#include "models/io/stored.h"

/* Fills the parameters that come from the set's checked `files`, and their master copies. It draws them by
 * `seed` if that is null, and the set's new ones in any case. The number of `threads` changes no byte. */
Status weights_load(const Model *model, WeightSet set, Executor *executor, const WeightFiles *files,
                    uint64_t seed, int threads);

/* Loads the rows that an adapter has in place of its tables', after the base and the adapter. New rows start
 * from the table's, unless `base` is null. */
Status token_rows_load(const Model *model, Executor *executor, const WeightFiles *base);

/* Checks and reads a file that weights_save() wrote. */
Status weights_restore(const Model *model, WeightSet set, Executor *executor, const WeightFiles *files,
                       int threads);

/* Writes a safetensors file, in the weights' dtype. The set must not be quantised. An adapter's bits are
 * added to the object `metadata`, which a base may leave null. The towers in `original`, unless that is null,
 * go into the file too. */
Status weights_save(const Model *model, WeightSet set, Executor *executor, const WeightFiles *original,
                    json_t *metadata, const char *path);
int64_t weights_saved_bytes(const Model *model, WeightSet set);
