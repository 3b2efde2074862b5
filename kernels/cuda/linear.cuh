/* OP_LINEAR's arithmetic, which the head also runs on each chunk of its rows. */
#pragma once

#include "kernels/cuda/launch.cuh"

#include "kernels/cuda/linear_space.h"

extern "C" {
#include "kernels/common/linear_operands.h"
}

void linear_forward(const Launch &launch, const LinearOperands &linear, const LinearSpace &space);
void linear_backward(const Launch &launch, const LinearOperands &linear, const LinearSpace &space);
