#pragma once

#include <cuda_runtime_api.h>

#include "tests/cudasim/simulator/threads.h"

namespace cudasim
{

constexpr size_t MAX_PARAMETER_BYTES = 4096;

/* Queues the grid, with a copy of its closure. One beyond the GPU's limits shows in cudaGetLastError(). */
void launch(const void *function, const Grid &grid, cudaStream_t stream);

} // namespace cudasim
