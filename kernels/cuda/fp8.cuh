/* The matmuls of a linear's weights in FP8, for one row or more. */
#pragma once

#include "kernels/cuda/launch.cuh"

#include "kernels/cuda/linear_space.h"

/* Fills the copies that the pass has in its workspace. The others here read them. */
void fp8_round_operands(const Launch &launch, const LinearOperands &linear, const Fp8Space &space);

/* `y` and `gradient` are those of the stacked weights' rows from `first` on. The bias is optional. */
void fp8_forward(const Launch &launch, const LinearSpace &space, View y, int64_t first, View bias);
void fp8_weight_gradient(const Launch &launch, const LinearSpace &space, View gradient, int64_t first);

/* Through all the weights. */
void fp8_input_gradient(const Launch &launch, const LinearSpace &space, View dx);
