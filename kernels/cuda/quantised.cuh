/* Matmuls with frozen weights in 8 or 4 bits. */
#pragma once

#include "kernels/cuda/launch.cuh"

#include "kernels/cuda/linear_space.h"

/* to = weight, whole. */
void quantised_expand(const Launch &launch, View to, View weight);

/* `parts` starts a run of a linear's parts, as many as y or dy has columns for. Their weights are quantised,
 * and are multiplied as one matrix. */

/* y = x weights^T + bias, which is optional. */
void quantised_forward(const Launch &launch, const LinearSpace &space, View y, View x, const View *parts,
                       View bias);

/* dx (+)= dy weights. */
void quantised_backward(const Launch &launch, const LinearSpace &space, View dx, View dy, const View *parts);
