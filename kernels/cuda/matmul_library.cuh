/* One matmul through cuBLASLt, around its known faults. */
#pragma once

#include "kernels/cuda/matmul.cuh"

/* Tensor cores run at full speed where every address, stride and contiguous side is a multiple of this. */
#define FAST_ALIGNMENT 16

/* Of every row. No algorithm gains from more than FAST_ALIGNMENT, and stopping there keeps the choice, and
 * so the result's bits, the same wherever the plan puts a tensor. */
static inline uint32_t alignment_of(View view)
{
    uintptr_t bits = (uintptr_t)view.data | dtype_bytes(view.dtype, view.stride) | FAST_ALIGNMENT;
    return (uint32_t)(bits & -bits);
}

/* Whether the library may be asked for it. */
bool library_takes(const Launch &launch, const Matmul &matmul);

/* False if the library refused every algorithm, and so has written nothing. Any other failure is kept for
 * cublas_fault(). */
bool multiply_by_library(const Launch &launch, View workspace, const Matmul &matmul);
