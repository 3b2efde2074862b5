/* The dtypes in which a command runs, where the user has not said. */
#pragma once

#include "engine/device.h"
#include "tools/job/options/options.h"
#include "tools/job/source.h"

/* The 16-bit format that the target multiplies fastest. */
const char *half_precision(const Target *target);

/* Needs the base's bits to be resolved. */
Status resolve_precision(Options *options, Command command, const Source *source, const Target *target,
                         const Reporter *reporter);

/* Whether a step's gradients are summed in fp32 when it has so many micro-batches. */
bool widens_gradients(const Options *options, int64_t micro_batches);

/* Sets --grad-precision to suit --grad-accum as it is now, unless the user gave it. */
void resolve_gradient_precision(Options *options);
