/* The head and its loss, a chunk of targets at a time. Each row of fp32 logits turns into its own gradient
 * in place, in the activations' dtype so that it can go back through the head on tensor cores. A
 * classifier's loss is the same kernel, on logits that it is given. */
#include <float.h>

#include "kernels/cuda/linear.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"

#include "kernels/common/arithmetic.h"

enum { MAX_THREADS = 1024, SWEEP_PACKS = 3 };

/* Collects the targets' rows of x, and their random keys. */
static __global__ void collect_kernel(View chunk, uint64_t *chunk_keys, View x, const uint64_t *keys,
                                      const int32_t *rows)
{
    each_pack(chunk.rows, chunk.cols, [&](int64_t row, int64_t col) {
        store_pack(chunk, row, col, load_pack(x, rows[row], col));
        if (keys && col == 0)
            chunk_keys[row] = keys[rows[row]];
    });
}

static __global__ void scatter_kernel(View dx, View chunk, const int32_t *rows)
{
    each_pack(chunk.rows, chunk.cols,
              [&](int64_t row, int64_t col) { store_pack(dx, rows[row], col, load_pack(chunk, row, col)); });
}

DEVICE float exp_below(float x, float peak)
{
    return fast_exp2((x - peak) * LOG2_E);
}

/* Turns each logit into cap x tanh(logit / cap). */
static __global__ void cap_kernel(View logits, float cap, float inverse_cap)
{
    logits.dtype = DTYPE_F32; /* for the compiler to know */
    each_pack(logits.rows, logits.cols, [&](int64_t row, int64_t col) {
        Pack pack = load_pack(logits, row, col);
        EACH_IN_PACK (i)
            pack.v[i] = cap * tanh_at(pack.v[i] * inverse_cap).value;
        store_pack(logits, row, col, pack);
    });
}

/* The slope of that, from its result. */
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

DEVICE float mean_of_row(View logits, float *shared)
{
    float sum = 0;
    for (int64_t col = threadIdx.x; col < logits.cols; col += blockDim.x)
        sum += load_one(logits, blockIdx.x, col);
    return block_reduce(sum, Sum(), shared) / (float)logits.cols;
}

/* Whether the target is the first to have the row's peak. It reads only what lies before a target that has.
 */
DEVICE bool is_hit(View row, int32_t target, float chosen, float peak, float *shared)
{
    float before = -INFINITY;
    for (int col = threadIdx.x; chosen == peak && col < target; col += blockDim.x)
        before = fmaxf(before, load_one(row, 0, col));
    return block_reduce(before, Max(), shared) < peak && chosen == peak;
}

/* What the cross entropy takes and gives, beside the logits. Each array has an element for each row. */
struct RowLosses {
    const int32_t *ids;
    float *losses;
    float *hits;         /* optional, where there is no gradient */
    float factor;        /* of the step's weight, in the gradient */
    const float *slopes; /* optional: each row's own further factor */
};

/* A block a row. The gradient is written from the row's end to its start, since the end is what the registers
 * and the cache still hold. So d_logits, if it exists, may lie over the end of the same row. */
template <bool CAPPED>
static __global__ void __launch_bounds__(MAX_THREADS)
    cross_entropy_kernel(RowLosses rows, View d_logits, View logits, const StepScalars *step, float smoothing,
                         float inverse_cap)
{
    __shared__ float shared[MAX_THREADS / WARP];
    int32_t target = rows.ids[blockIdx.x];
    float chosen = load_one(logits, blockIdx.x, target);
    if (smoothing > 0)
        chosen += smoothing * (mean_of_row(logits, shared) - chosen);
    View row = view_rows(logits, blockIdx.x, 1);
    row.dtype = DTYPE_F32; /* for the compiler to know */
    Sweep sweep;
    Softmax softmax = measure_row(row, sweep, shared);
    if (threadIdx.x == 0)
        rows.losses[blockIdx.x] = logf(softmax.sum) + (softmax.peak - chosen);
    if (!view_exists(d_logits)) {
        bool hit = rows.hits && is_hit(row, target, chosen, softmax.peak, shared);
        if (rows.hits && threadIdx.x == 0)
            rows.hits[blockIdx.x] = hit ? 1.0f : 0.0f;
        return;
    }
    float weight =
        step->loss_weight * step->loss_scale * rows.factor * (rows.slopes ? rows.slopes[blockIdx.x] : 1.0f);
    float factor = weight / softmax.sum;
    float each = weight * smoothing / (float)logits.cols, at_target = each + weight * (1.0f - smoothing);
#pragma unroll 1
    for (int first = ((int)row.cols - 1) / Sweep::length() * Sweep::length();; first -= Sweep::length()) {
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

static void cross_entropy(const Launch &launch, RowLosses rows, View d_logits, View logits, View step,
                          float smoothing, float cap)
{
    float inverse_cap = cap > 0 ? 1 / cap : 0;
    if (cap > 0)
        start_on_packs(launch, logits, cap_kernel, logits, cap, inverse_cap);
    unsigned threads =
        (unsigned)MIN(round_up(divide_up(logits.cols, SWEEP_PACKS * PACK), WARP), (int64_t)MAX_THREADS);
    if (logits.rows > 0)
        start_kernel(cap > 0 ? cross_entropy_kernel<true> : cross_entropy_kernel<false>,
                     (unsigned)logits.rows, threads, 0, launch.stream, rows, d_logits, logits,
                     (const StepScalars *)step.data, smoothing, inverse_cap);
}

/* The whole block must call it. */
DEVICE double sum_of(const float *terms, int64_t first, int64_t end, double *shared)
{
    double sum = 0;
    for (int64_t i = first + threadIdx.x; i < end; i += blockDim.x)
        sum += terms[i];
    return block_reduce(sum, Sum(), shared);
}

/* A block for each total, which is the sum of that row of `terms`, or 0 if there is none. */
static __global__ void total_kernel(View totals, View terms, const StepScalars *step)
{
    __shared__ double shared[PACK_THREADS / WARP];
    int64_t first = blockIdx.x * terms.stride;
    double sum = sum_of((const float *)terms.data, first,
                        blockIdx.x < terms.rows ? first + terms.cols : first, shared);
    float *total = (float *)totals.data + blockIdx.x;
    if (threadIdx.x == 0)
        *total = (float)(sum * step->loss_weight + (totals.add ? *total : 0.0f));
}

static void add_up(const Launch &launch, View totals, View terms, View step)
{
    start_kernel(total_kernel, (unsigned)totals.cols, PACK_THREADS, 0, launch.stream, totals, terms,
                 (const StepScalars *)step.data);
}

/* The gradient to take: that of the sum of the targets' cross entropies, each times the factor and its slope.
 */
struct Weights {
    bool wanted;
    float factor;
    const float *slopes; /* [targets], or null for ones */
};

/* The head's operands for `rows` targets, all in the workspace. */
static LinearOperands chunk_of(const Call &call, const HeadSpace &space, const View *d_part, int64_t rows,
                               bool backward)
{
    LinearOperands head = {&call.attrs->linear, rows};
    head.x = view_rows(space.x, 0, rows);
    head.y = view_rows(space.logits, 0, rows);
    head.low = view_rows(space.low, 0, rows);
    head.keys = view_rows(space.keys, 0, rows);
    head.dx = view_rows(space.dx, 0, rows);
    head.d_low = space.linear.d_low;
    if (backward) {
        head.dy = head.y;
        head.dy.dtype = head.x.dtype;
        head.dy.stride = head.y.stride * (head.x.dtype == DTYPE_F32 ? 1 : 2);
        head.dy.data = view_at(head.dy, 0, head.dy.stride - head.y.stride);
    }
    head.parts = head_part(&call, call.values);
    head.d_parts = d_part;
    head.part_count = 1;
    return head;
}

static void run_chunk(const Launch &launch, const Call &call, const HeadSpace &space,
                      const LinearOperands &head, int64_t first, Weights weights)
{
    auto rows = (const int32_t *)view_at(call.values[HEAD_LOSS_ROWS], first, 0);
    start_on_packs(launch, head.x, collect_kernel, head.x, (uint64_t *)head.keys.data, call.values[X],
                   (const uint64_t *)call.values[HEAD_LOSS_KEYS].data, rows);
    linear_forward(launch, head, space.linear);
    RowLosses losses = {(const int32_t *)view_at(call.values[HEAD_LOSS_IDS], first, 0),
                        (float *)view_at(space.scores, TOTAL_LOSS, first),
                        space.training ? nullptr : (float *)view_at(space.scores, TOTAL_HITS, first),
                        weights.factor, weights.slopes ? weights.slopes + first : nullptr};
    cross_entropy(launch, losses, head.dy, head.y, call.values[HEAD_LOSS_STEP], 0,
                  call.attrs->linear.logit_cap);
    if (weights.wanted)
        linear_backward(launch, head, space.linear);
    if (weights.wanted && view_exists(head.dx))
        start_on_packs(launch, head.dx, scatter_kernel, call.gradients[X], head.dx, rows);
}

/* Fills the scores, and the gradients if they are wanted. */
static void sweep_targets(const Launch &launch, const Call &call, const HeadSpace &space, Weights weights)
{
    View dx = call.gradients[X], d_part[PART_SLOTS];
    memcpy(d_part, head_part(&call, call.gradients), sizeof d_part);
    if (int64_t bytes = weights.wanted ? dtype_bytes(dx.dtype, dx.rows * dx.cols) : 0)
        cudaMemsetAsync(dx.data, 0, bytes, launch.stream);

    int64_t targets = call.values[HEAD_LOSS_ROWS].rows, first = 0;
    do { /* once even with no target, which zeroes the gradients that are not added to */
        LinearOperands head =
            chunk_of(call, space, d_part, MIN(space.x.rows, targets - first), weights.wanted);
        run_chunk(launch, call, space, head, first, weights);
        for (View &gradient : d_part)
            gradient.add = true;
        first += space.x.rows;
    } while (first < targets);
}

void cuda_head_loss(Launch &launch, const Call &call)
{
    HeadSpace space = take_head_space(&launch.scratch, &call);
    sweep_targets(launch, call, space, {space.training, 1, nullptr});
    add_up(launch, call.values[Y], space.scores, call.values[HEAD_LOSS_STEP]);
}

/* A block a pair. Each target's slope is the loss's along its cross entropy, over beta. */
static __global__ void judge_kernel(View terms, float *slopes, float *sums, View scores, View rows,
                                    const int32_t *spans, const float *reference, float beta)
{
    __shared__ double shared[PACK_THREADS / WARP];
    __shared__ float slope;
    int64_t s = 2 * (int64_t)blockIdx.x;
    int32_t first = targets_before(rows, spans[2 * s]), middle = targets_before(rows, spans[2 * s + 1]),
            end = targets_before(rows, spans[2 * s + 3]);
    auto losses = (const float *)scores.data;
    double chosen = sum_of(losses, first, middle, shared), rejected = sum_of(losses, middle, end, shared);
    double hits = scores.rows > TOTAL_HITS ? sum_of(losses + scores.stride, first, middle, shared) : 0;
    if (threadIdx.x == 0) {
        float *own = (float *)terms.data + blockIdx.x;
        sums[s] = (float)-chosen;
        sums[s + 1] = (float)-rejected;
        own[TOTAL_HITS * terms.stride] = (float)hits;
        own[TOTAL_CHOSEN_TARGETS * terms.stride] = (float)(middle - first);
        slope = judge_pair(own, terms.stride, sums + s, reference + s, beta);
    }
    __syncthreads();
    for (int32_t t = first + (int32_t)threadIdx.x; t < end; t += (int32_t)blockDim.x)
        slopes[t] = t < middle ? slope : -slope;
}

static __global__ void scale_rows_kernel(View dx, View rows, const float *slopes)
{
    each_pack(rows.rows, dx.cols, [&](int64_t target, int64_t col) {
        int32_t row = ((const int32_t *)rows.data)[target];
        Pack pack = load_pack(dx, row, col);
        EACH_IN_PACK (i)
            pack.v[i] *= slopes[target];
        store_pack(dx, row, col, pack);
    });
}

/* A pair's slope is known only after its last target. A frozen head's gradient is x's alone, whose rows can
 * take their slopes afterwards. A trained head's mixes the targets, so it takes a second sweep. */
void cuda_preference_loss(Launch &launch, const Call &call)
{
    PreferenceSpace space = take_preference_space(&launch.scratch, &call);
    const View *v = call.values;
    View dx = call.gradients[X], rows = v[HEAD_LOSS_ROWS];
    float beta = call.attrs->preference.beta, *slopes = (float *)space.slopes.data;
    bool scales_rows = space.head.training && !trains_head(&call);
    sweep_targets(launch, call, space.head, {scales_rows, beta, nullptr});
    if (space.terms.cols > 0)
        start_kernel(judge_kernel, (unsigned)space.terms.cols, PACK_THREADS, 0, launch.stream, space.terms,
                     slopes, (float *)v[PREFERENCE_SUMS].data, space.head.scores, rows,
                     (const int32_t *)v[PREFERENCE_SPANS].data, (const float *)v[PREFERENCE_REFERENCE].data,
                     beta);
    add_up(launch, v[Y], space.terms, v[HEAD_LOSS_STEP]);
    if (trains_head(&call))
        sweep_targets(launch, call, space.head, {true, beta, slopes});
    if (scales_rows)
        start_on_packs(launch, view_rows(dx, 0, rows.rows), scale_rows_kernel, dx, rows,
                       (const float *)slopes);
}

void cuda_class_loss(Launch &launch, const Call &call)
{
    const View *v = call.values;
    View losses = take_class_losses(&launch.scratch, &call);
    cross_entropy(launch,
                  {(const int32_t *)v[CLASS_LOSS_IDS].data, (float *)losses.data, nullptr, 1, nullptr},
                  call.gradients[X], v[X], v[CLASS_LOSS_STEP], call.attrs->smoothing, 0);
    add_up(launch, v[Y], losses, v[CLASS_LOSS_STEP]);
}
