/* The dtypes in which a run computes, where the user has not said. */
#pragma once

#include "tools/train/stages/settings.h"

/* The 16-bit format that the target multiplies fastest. */
Precision half_precision(const Target *target);

Dtype precision_dtype(const Options *options); /* of weights and activations */

/* Whether a step's gradients are summed in fp32 when it has so many micro-batches. */
bool widens_gradients(const Options *options, int64_t micro_batches);

/* Part of settings_resolve(), after the method: --base-bits, --precision and --grad-precision. */
Status resolve_precision(Settings *settings);
