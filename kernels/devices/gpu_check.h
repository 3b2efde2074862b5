/* The kernel check on a GPU, where either cuBLASLt or heft's own kernel may be at fault. Each takes an open
 * GPU. */
#pragma once

#include "engine/base/path.h"
#include "kernels/check/check.h"
#include "kernels/cuda/plugin.h"

const CudaGpu *gpu_facts(Device *gpu);

/* As check_case(), but a failure's message says which is at fault. The GPU can then take another case,
 * unless synchronize() fails. */
CaseCheck gpu_check_case;
CaseCheck gpu_check_own_kernels; /* the same, with heft's kernels for every matmul */

/* Whether a case that has just failed passes with heft's own kernels. Later ones use cuBLASLt again. */
bool gpu_passes_without_cublas(Device *gpu, const Case *c, Storage storage);

/* Says what cuBLASLt has refused so far, to the cost of speed. Empty if nothing. */
Path gpu_refusals(Device *gpu);

/* Checks a GPU's libraries and kernels in the formats that a run uses, which also loads them. Nothing may be
 * allocated on it. `dtype` is that of the run's matmuls, FP8 apart. */
Status gpu_test_kernels(Device *gpu, UsedFormats used, Dtype dtype);
