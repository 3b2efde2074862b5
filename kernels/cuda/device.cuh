#pragma once

#include "kernels/cuda/launch.cuh"

extern "C" {
#include "kernels/cuda/plugin.h"
}

/* Its target is left for the caller to fill in. */
Status open_device(int index, const CudaGpu &facts, Device **device);

int gpu_index(Device *device);
cudaStream_t main_stream(Device *device);

/* As plugin.h describes them. */
const CudaGpu *gpu_facts(Device *device);
CublasUse gpu_cublas_use(Device *device);
Status gpu_resume(Device *device, bool with_cublas);
