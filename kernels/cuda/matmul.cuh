/* Matmuls with fp32 sums: through cuBLASLt on tensor cores, through a kernel for a few rows, or
 * through a plain kernel for what the library does not take. */
#pragma once

#include "kernels/cuda/launch.cuh"

extern "C" {
#include "kernels/common/factor.h"
#include "kernels/cuda/plugin.h"
}

/* out = scale a b + bias, plus what was there if out.add. Any size may be zero. */
struct Matmul {
    View out;
    float scale;
    Factor a, b;
    View bias; /* optional: [1, out.cols] */

    /* FP8 factors have a float each, on the GPU, to be multiplied by. Such a matmul is plain times
     * transposed, is not empty, and has every address, stride and contiguous side a multiple of 16 bytes. */
    const void *a_scale, *b_scale;
};

/* `workspace` is for cuBLASLt's own use. */
void multiply(const Launch &launch, View workspace, const Matmul &matmul);

/* For any mix of dtypes, without tensor cores. */
void multiply_plainly(const Launch &launch, const Matmul &matmul);

/* For plain times transposed and not FP8, where the result has a few rows or one column. */
bool has_few_rows(const Matmul &matmul);
void multiply_few_rows(const Launch &launch, const Matmul &matmul);

/* The library's handle and the algorithms chosen so far. */
Status cublas_open(Cublas **cublas);
void cublas_close(Cublas *cublas); /* null is fine */

/* What went wrong with the first matmul that failed, or null. */
const char *cublas_fault(const Cublas *cublas);

CublasUse cublas_use(const Cublas *cublas);

/* Forgets the fault. Without the library, the plain kernel takes all its work. */
void cublas_resume(Cublas *cublas, bool with_library);
