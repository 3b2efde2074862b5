/* What the ops of a head share: its chunks of targets, and a block's work on a row of their fp32 logits. */
#pragma once

#include <float.h>

#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"

#include "kernels/common/arithmetic.h"

/* Leaves the capped logits of the targets from `first` on in the y of the operands that it returns. With
 * `backward`, their dy lies over the end of each row of y, in the activations' dtype. */
LinearOperands chunk_forward(const Launch &launch, const Call &call, const HeadSpace &space,
                             const View *d_part, int64_t first, bool backward);

/* Takes that dy back to the gradients. */
void chunk_backward(const Launch &launch, const Call &call, const HeadSpace &space,
                    const LinearOperands &head, int64_t first);

/* Calls visit(head, first) on each chunk's logits. With `backward`, it must fill head.dy. */
template <class Visit>
static void each_chunk(const Launch &launch, const Call &call, const HeadSpace &space, bool backward,
                       Visit visit)
{
    View dx = call.gradients[X], d_part[PART_SLOTS];
    memcpy(d_part, head_part(&call, call.gradients), sizeof d_part);
    if (int64_t bytes = backward && !dx.add ? dtype_bytes(dx.dtype, dx.rows * dx.cols) : 0)
        cudaMemsetAsync(dx.data, 0, bytes, launch.stream);

    int64_t first = 0;
    do { /* once even with no target, which zeroes the gradients that are not added to */
        LinearOperands head = chunk_forward(launch, call, space, d_part, first, backward);
        visit(head, first);
        if (backward)
            chunk_backward(launch, call, space, head, first);
        for (View &gradient : d_part)
            gradient.add = true;
        first += space.x.rows;
    } while (first < call.values[HEAD_LOSS_ROWS].rows);
}

enum { MAX_THREADS = 1024, SWEEP_PACKS = 3 };

/* Starts a kernel with a block for each row of logits, if there are any. */
template <class... Parameters, class... Arguments>
static void start_on_rows(const Launch &launch, View logits, void (*kernel)(Parameters...),
                          Arguments... arguments)
{
    unsigned threads =
        (unsigned)MIN(round_up(divide_up(logits.cols, SWEEP_PACKS * PACK), WARP), (int64_t)MAX_THREADS);
    if (logits.rows > 0)
        start_kernel(kernel, (unsigned)logits.rows, threads, 0, launch.stream, arguments...);
}

DEVICE View row_of_block(View logits)
{
    View row = view_rows(logits, blockIdx.x, 1);
    row.dtype = DTYPE_F32; /* for the compiler to know */
    return row;
}

DEVICE float exp_below(float x, float peak)
{
    return fast_exp2((x - peak) * LOG2_E);
}

/* The slope of the cap, from its result. */
DEVICE float cap_slope(float capped, float inverse_cap)
{
    return fmaxf(1.0f - capped * inverse_cap * capped * inverse_cap, 0.0f);
}

/* A thread's packs of one sweep of the block along its row. Past the row's end they are minus infinity. */
struct Sweep {
    Pack packs[SWEEP_PACKS];

    __device__ static int length()
    {
        return (int)blockDim.x * SWEEP_PACKS * PACK;
    }

    __device__ static int last(View row)
    {
        return ((int)row.cols - 1) / length() * length();
    }

    __device__ static int col(int first, int pack)
    {
        return first + (pack * (int)blockDim.x + (int)threadIdx.x) * PACK;
    }

    __device__ __forceinline__ void load(View row, int first)
    {
        UNROLLED (p, SWEEP_PACKS)
            packs[p] = load_pack(row, 0, col(first, p));
        UNROLLED (p, SWEEP_PACKS)
            if (col(first, p) + PACK > (int)row.cols)
                EACH_IN_PACK (i)
                    packs[p].v[i] = col(first, p) + i < (int)row.cols ? packs[p].v[i] : -INFINITY;
    }
};

struct Softmax {
    float peak, sum; /* of e^(logit - peak) */
};

/* One pass over the row, with a running maximum. It leaves the last sweep loaded. */
DEVICE Softmax measure_row(View row, Sweep &sweep, float *shared)
{
    float peak = -FLT_MAX, sum = 0;
#pragma unroll 1
    for (int first = 0; first < (int)row.cols; first += Sweep::length()) {
        sweep.load(row, first);
        float higher = peak;
        UNROLLED (p, SWEEP_PACKS)
            EACH_IN_PACK (i)
                higher = fmaxf(higher, sweep.packs[p].v[i]);
        sum *= exp_below(peak, higher);
        peak = higher;
        UNROLLED (p, SWEEP_PACKS)
            EACH_IN_PACK (i)
                sum += exp_below(sweep.packs[p].v[i], peak);
    }
    float highest = block_reduce(peak, Max(), shared);
    return {highest, block_reduce(sum * exp_below(peak, highest), Sum(), shared)};
}

/* Whether the target is the first with the peak of the block's row. It reads only what lies before a target
 * that has it.
 */
DEVICE bool is_hit(View logits, int32_t target, float chosen, float peak, float *shared)
{
    float before = -INFINITY;
    for (int col = threadIdx.x; chosen == peak && col < target; col += blockDim.x)
        before = fmaxf(before, load_one(logits, blockIdx.x, col));
    return block_reduce(before, Max(), shared) < peak && chosen == peak;
}

/* Stores the gradient of weight x the cross entropy, whose target may lie outside the row. All threads must
 * have loaded the last sweep. It goes from the row's end to its start, since the end is what the registers
 * and the cache still hold. So d_logits may lie over the end of the same row. */
template <bool CAPPED>
DEVICE void write_gradient(View d_logits, View row, Sweep &sweep, Softmax softmax, int32_t target,
                           float weight, float smoothing, float inverse_cap)
{
    float factor = weight / softmax.sum;
    float each = weight * smoothing / (float)row.cols, at_target = each + weight * (1.0f - smoothing);
#pragma unroll 1
    for (int first = Sweep::last(row);; first -= Sweep::length()) {
        UNROLLED (p, SWEEP_PACKS) {
            int col = Sweep::col(first, p);
            Pack pack = sweep.packs[p];
            EACH_IN_PACK (i)
                pack.v[i] =
                    factor * exp_below(pack.v[i], softmax.peak) - (i == target - col ? at_target : each);
            if (CAPPED)
                EACH_IN_PACK (i)
                    pack.v[i] *= cap_slope(sweep.packs[p].v[i], inverse_cap);
            if (col < (int)row.cols)
                store_pack(d_logits, blockIdx.x, col, pack);
        }
        if (first == 0)
            return;
        sweep.load(row, first - Sweep::length());
        __syncthreads(); /* a narrower result lands on logits that other threads have just read */
    }
}
