/* What the CUDA kernels' host code shares. A launcher queues work on its stream and nothing else: it never
 * allocates, waits or reads device memory, and it starts no kernel on an empty grid. */
#pragma once

#include <assert.h>
#include <instructions.cuh>
#include <math.h>

extern "C" {
#include "engine/base/random.h"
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

Launcher cuda_gather, cuda_gather_backward;
Launcher cuda_add, cuda_dropout, cuda_activation, cuda_activation_backward, cuda_copy;
Launcher cuda_norm, cuda_norm_backward, cuda_head_norm, cuda_head_norm_backward;
Launcher cuda_linear, cuda_linear_backward;
Launcher cuda_rope_table, cuda_rope;
Launcher cuda_attention, cuda_attention_backward, cuda_cached_attention;
Launcher cuda_convolution, cuda_batch_norm, cuda_batch_norm_backward;
Launcher cuda_max_pool, cuda_max_pool_backward, cuda_mean_pool, cuda_mean_pool_backward;
Launcher cuda_class_token, cuda_class_token_backward;
Launcher cuda_head_loss, cuda_class_loss;
Launcher cuda_squared_norm, cuda_update, cuda_accumulate;

enum { WARP = 32 };
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr float LOG2_E = 1.44269504f;

/* The blocks that cover `items`, for a kernel that strides over any that are left. */
static inline unsigned blocks_for(int64_t items, int64_t per_block)
{
    return (unsigned)MIN(divide_up(items, per_block), (int64_t)1 << 20);
}
