/* The workspace of batch norm and pooling (see space.h). */
#pragma once

#include "kernels/cuda/space.h"

enum {
    STRIP_THREADS = 256,
    MAX_STRIP_BLOCKS = 1024, /* enough to fill the largest GPU */
    MIN_STRIP_ROWS = 8,      /* for each thread */
    PARTIAL_FLOATS = 17      /* a count, and two sums for each of a pack's eight columns */
};

/* How batch norm's grid lies over a matrix. A thread keeps to one pack of columns, and a block to one strip:
 * every count-th group of STRIP_THREADS / lanes rows. */
typedef struct {
    int32_t packs;  /* in a row */
    int32_t lanes;  /* packs that a block spans: a power of two, up to a warp's threads */
    int32_t across; /* blocks that span a row */
    int32_t count;
} Strips;

static inline Strips strips_of(View matrix)
{
    Strips strips = {(int32_t)divide_up(matrix.cols, 8), 1};
    while (strips.lanes < MIN(strips.packs, 32))
        strips.lanes *= 2;
    strips.across = (int32_t)divide_up(strips.packs, strips.lanes);
    int64_t wanted = divide_up(matrix.rows, (int64_t)MIN_STRIP_ROWS * (STRIP_THREADS / strips.lanes));
    strips.count = (int32_t)MIN(wanted, divide_up(MAX_STRIP_BLOCKS, strips.across));
    return strips;
}

typedef struct {
    Strips strips;
    View partials; /* fp32 [packs, strips x PARTIAL_FLOATS]; absent if nothing is summed over the rows */
    View slopes;   /* fp32 [2, channels]: what x's gradient loses through the mean and the variance */
} BatchNormSpace;

static inline BatchNormSpace take_batch_norm_space(Scratch *scratch, const Call *call)
{
    const View *d = call->gradients;
    View rows = call->backward ? d[Y] : call->values[X];
    bool live = !call->attrs->batch_norm.frozen;
    bool sums = live || view_exists(d[BATCH_NORM_WEIGHT]) || view_exists(d[BATCH_NORM_BIAS]);
    BatchNormSpace space;
    space.strips = strips_of(rows);
    space.partials = scratch_take(scratch, sums ? DTYPE_F32 : DTYPE_NONE, space.strips.packs,
                                  (int64_t)space.strips.count * PARTIAL_FLOATS);
    space.slopes = scratch_take(scratch, live && call->backward ? DTYPE_F32 : DTYPE_NONE, 2, rows.cols);
    return space;
}

/* uint64 [dy.rows, packs]: a byte for each element of dy, which says where in its window the largest was. */
static inline View take_winners(Scratch *scratch, View dy)
{
    return scratch_take(scratch, DTYPE_U64, dy.rows, divide_up(dy.cols, 8));
}

WORKSPACE_RULE(batch_norm, take_batch_norm_space(scratch, call))
WORKSPACE_RULE(max_pool, take_winners(scratch, call->gradients[Y]))
NO_WORKSPACE(mean_pool)
NO_WORKSPACE(prepend)
