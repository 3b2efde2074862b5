/* All of heft's use of OpenBLAS. It is loaded only for a processor that heft's own matmul does not serve. */
#pragma once

#include "engine/base/status.h"
#include "kernels/common/factor.h"

/* What blas_open() would still map. Little of it is ever touched. */
int64_t blas_mapped_bytes(int threads);

/* Loads it with no threads of its own, and ready for so many of heft's at once. It stays loaded. */
Status blas_open(int threads);

/* out = scale a b, or out += that if `add`. All are fp32 and none is empty. */
void blas_multiply(View out, bool add, float scale, Factor a, Factor b);
