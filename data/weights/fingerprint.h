/* Weights are told apart by a few pieces of each tensor, since training changes them everywhere. */
#pragma once

#include "data/weights/weight_files.h"

/* The CRC-32 of those pieces. */
Status tensor_fingerprint(const StoredTensor *tensor, uint32_t *fingerprint);

/* Its sum over all tensors of F32, F16 or BF16, so that neither names, order nor shards matter. */
Status weights_fingerprint(const WeightFiles *files, uint32_t *fingerprint);
