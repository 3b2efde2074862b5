/* The short convolution's rule (see space.h). */
#pragma once

#include "kernels/cuda/space.h"

#define SHORT_WALK_ROWS 16

/* Each walk down the rows has its own sums for the parameters, so walks that train are fewer and longer. */
#define MAX_SUMMING_WALKS 128
#define MAX_SUMMED_CHANNELS (256 * KIB)

typedef struct {
    int64_t walks;
    View weight_sums, bias_sums; /* fp32, with a row for each walk; absent if the gradient is */
} ShortSpace;

static inline ShortSpace take_short_space(Scratch *scratch, const Call *call)
{
    View weight = call->values[SHORT_WEIGHT], none = view_dense(NULL, DTYPE_NONE, 0, 0);
    bool of_weight = view_exists(call->gradients[SHORT_WEIGHT]),
         of_bias = view_exists(call->gradients[SHORT_BIAS]);
    ShortSpace space = {divide_up(call->values[X].rows, SHORT_WALK_ROWS), none, none};
    space.walks += call_optional(call, SHORT_SPANS).rows; /* each span's last walk may be short */
    int64_t most = MIN(divide_up(MAX_SUMMED_CHANNELS, weight.rows), MAX_SUMMING_WALKS);
    if (of_weight || of_bias)
        space.walks = MIN(space.walks, most);
    if (of_weight)
        space.weight_sums = scratch_take(scratch, DTYPE_F32, space.walks, weight.rows * weight.cols);
    if (of_bias)
        space.bias_sums = scratch_take(scratch, DTYPE_F32, space.walks, weight.rows);
    return space;
}

WORKSPACE_RULE(short_convolution, take_short_space(scratch, call))
