/* The versions of NVIDIA's libraries: as text, and those that will not do. */
#pragma once

#include "kernels/cuda/plugin.h"

#ifndef HAS_PIP_EXTRA /* cmake/wheel.cmake sets it where pip can bring all that the plug-in needs */
#define HAS_PIP_EXTRA false
#endif

typedef struct {
    char driver[16], runtime[16], cublaslt[16];
    char all[96];
} VersionsText;

VersionsText cuda_versions_text(CudaVersions versions);

/* It fails, naming the remedy, if the GPU's cuBLASLt is known to fail at matmuls of factors in `dtype`. */
Status cuda_versions_check(const CudaGpu *gpu, Dtype dtype);
