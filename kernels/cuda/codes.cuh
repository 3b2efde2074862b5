/* The tables of the 8-bit codes, on the GPU. */
#pragma once

#include "kernels/cuda/launch.cuh"

extern "C" {
#include "engine/base/codes.h"
}

struct CodeTables {
    CodeTable with_sign, without_sign;
};

/* Queues their copy to the current GPU, and gives their address there. They take no allocation. */
cudaError_t code_tables_upload(cudaStream_t stream, const CodeTables **tables);
