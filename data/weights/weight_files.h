/* The weights of a model folder: model.safetensors, or the shards that its index names. */
#pragma once

#include "data/hub/hub.h"
#include "data/weights/safetensors.h"

typedef struct WeightFiles WeightFiles;

/* Opens every shard. Given `repo`, whose snapshot `folder` then is, it first downloads what is missing. A
 * folder with no weights, or with only pickles or GGUF, is refused for what it is. */
Status weight_files_open(const char *folder, HubRepo *repo, WeightFiles **files);

/* The same, from the safetensors file or the index `name`. */
Status weight_files_open_named(const char *folder, HubRepo *repo, const char *name, WeightFiles **files);

/* Only the refusal of pickles and GGUF, with no download: for a folder that lacks config.json too. */
Status weight_files_check_format(const char *folder, HubRepo *repo);

/* False where the folder is known to have no weights of any format, as with a lone config.json. */
Status weight_files_present(const char *folder, HubRepo *repo, bool *present);

/* Opens one safetensors file, such as an adapter's. */
Status weight_files_open_one(const char *path, WeightFiles **files);
void weight_files_close(WeightFiles *files); /* null is fine */

/* Or null. It also finds a tensor of experts that the files hold in pieces, but only the pieces are counted.
 * A packed weight is one tensor, and its parts are none. */
const StoredTensor *weight_files_find(const WeightFiles *files, const char *name);
int weight_files_count(const WeightFiles *files);
const StoredTensor *weight_files_at(const WeightFiles *files, int index);

/* The file to name when a tensor is missing: the index, or the only file. */
const char *weight_files_path(const WeightFiles *files);

/* An entry of the first file's metadata, or null. */
const char *weight_files_metadata(const WeightFiles *files, const char *key);

/* The CRC-32 of a few samples of a tensor. That tells weights apart, since training changes them everywhere.
 */
Status tensor_fingerprint(const StoredTensor *tensor, uint32_t *fingerprint);

/* Its sum over all tensors of F32, F16 or BF16, so that neither names, order nor shards matter. */
Status weights_fingerprint(const WeightFiles *files, uint32_t *fingerprint);
