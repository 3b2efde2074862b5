/* What the CUDA kernels' host code shares. A launcher queues work on its stream and nothing else: it never
 * allocates, waits or reads device memory, and it starts no kernel on an empty grid. */
#pragma once

#include <assert.h>
#include <instructions.cuh>
#include <math.h>

extern "C" {
#include "engine/base/random.h"
#include "engine/base/status.h"
#include "engine/base/util.h"
#include "engine/call.h"
}

struct CodeTables;
struct Cublas;

struct Launch {
    cudaStream_t stream;
    int architecture; /* 75, 80 and so on */
    Cublas *cublas;
    const CodeTables *codes; /* on the GPU */
    Scratch scratch;         /* the call's workspace, laid out by the rules in the *_space.h headers */
};

typedef void Launcher(Launch &launch, const Call &call);

#define DECLARE_FORWARD(op, name) Launcher cuda_##name;
#define DECLARE_BOTH(op, name) Launcher cuda_##name, cuda_##name##_backward;
EACH_KERNEL_OP(DECLARE_FORWARD, DECLARE_BOTH)

enum { WARP = 32 };
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr float LOG2_E = 1.44269504f;

/* The blocks that cover `items`, for a kernel that strides over any that are left. */
static inline unsigned blocks_for(int64_t items, int64_t per_block)
{
    return (unsigned)MIN(divide_up(items, per_block), (int64_t)1 << 20);
}
