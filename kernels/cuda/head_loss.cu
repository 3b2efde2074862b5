/* The head and its loss, a chunk of targets at a time. Each row of fp32 logits turns into its own gradient
 * in place, in the activations' dtype so that it can go back through the head on tensor cores. A
 * classifier's loss is the same kernel, on logits that it is given. */
#include "kernels/cuda/head.cuh"

DEVICE float mean_of_row(View logits, float *shared)
{
    float sum = 0;
    for (int64_t col = threadIdx.x; col < logits.cols; col += blockDim.x)
        sum += load_one(logits, blockIdx.x, col);
    return block_reduce(sum, Sum(), shared) / (float)logits.cols;
}

/* What the cross entropy takes and gives, beside the logits. Each array has an element for each row. */
struct RowLosses {
    const int32_t *ids;
    float *losses;
    float *hits;         /* optional, where there is no gradient */
    float factor;        /* of the step's weight, in the gradient */
    const float *slopes; /* optional: each row's own further factor */
};

DEVICE float weight_of(RowLosses rows, const StepScalars *step, int64_t row)
{
    return step->loss_weight * step->loss_scale * rows.factor * (rows.slopes ? rows.slopes[row] : 1.0f);
}

/* A block a row. The logits are capped already. */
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
    View row = row_of_block(logits);
    Sweep sweep;
    Softmax softmax = measure_row(row, sweep, shared);
    if (threadIdx.x == 0)
        rows.losses[blockIdx.x] = logf(softmax.sum) + (softmax.peak - chosen);
    if (!view_exists(d_logits)) {
        bool hit = rows.hits && is_hit(logits, target, chosen, softmax.peak, shared);
        if (rows.hits && threadIdx.x == 0)
            rows.hits[blockIdx.x] = hit ? 1.0f : 0.0f;
        return;
    }
    write_gradient<CAPPED>(d_logits, row, sweep, softmax, target, weight_of(rows, step, blockIdx.x),
                           smoothing, inverse_cap);
}

static void cross_entropy(const Launch &launch, RowLosses rows, View d_logits, View logits, View step,
                          float smoothing, float cap)
{
    start_on_rows(launch, logits, cap > 0 ? cross_entropy_kernel<true> : cross_entropy_kernel<false>, rows,
                  d_logits, logits, (const StepScalars *)step.data, smoothing, cap > 0 ? 1 / cap : 0.0f);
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

static RowLosses row_losses(const Call &call, const HeadSpace &space, Weights weights, int64_t first)
{
    return {(const int32_t *)view_at(call.values[HEAD_LOSS_IDS], first, 0),
            (float *)view_at(space.scores, TOTAL_LOSS, first),
            space.training ? nullptr : (float *)view_at(space.scores, TOTAL_HITS, first), weights.factor,
            weights.slopes ? weights.slopes + first : nullptr};
}

/* What cross_entropy_kernel() does, for a head that has run in pieces. */
static __global__ void scores_kernel(RowLosses rows, View d_scores, View scores, const StepScalars *step)
{
    each_pack(scores.rows, SCORE_COLS, [&](int64_t row, int64_t) {
        rows.losses[row] = load_one(scores, row, SCORE_LOSS);
        if (rows.hits)
            rows.hits[row] = load_one(scores, row, SCORE_HIT);
        if (view_exists(d_scores))
            store_pack(d_scores, row, SCORE_LOSS, Pack{{weight_of(rows, step, row)}});
    });
}

/* Fills the scores, and the gradients if they are wanted. */
static void sweep_targets(const Launch &launch, const Call &call, const HeadSpace &space, Weights weights)
{
    View x = call.values[X], step = call.values[HEAD_LOSS_STEP];
    if (takes_scores(&call)) {
        start_on_packs(launch, x, scores_kernel, row_losses(call, space, weights, 0),
                       weights.wanted ? call.gradients[X] : View{}, x, (const StepScalars *)step.data);
        return;
    }
    each_chunk(launch, call, space, weights.wanted, [&](const LinearOperands &head, int64_t first) {
        cross_entropy(launch, row_losses(call, space, weights, first), head.dy, head.y, step, 0,
                      call.attrs->linear.logit_cap);
    });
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

void cuda_preference_loss(Launch &launch, const Call &call)
{
    PreferenceSpace space = take_preference_space(&launch.scratch, &call);
    const View *v = call.values;
    View dx = call.gradients[X], rows = v[HEAD_LOSS_ROWS];
    float beta = call.attrs->preference.beta, *slopes = (float *)space.slopes.data;
    bool scales_rows = space.head.training && !sweeps_twice(&call);
    sweep_targets(launch, call, space.head, {scales_rows, beta, nullptr});
    if (space.terms.cols > 0)
        start_kernel(judge_kernel, (unsigned)space.terms.cols, PACK_THREADS, 0, launch.stream, space.terms,
                     slopes, (float *)v[PREFERENCE_SUMS].data, space.head.scores, rows,
                     (const int32_t *)v[PREFERENCE_SPANS].data, (const float *)v[PREFERENCE_REFERENCE].data,
                     beta);
    add_up(launch, v[Y], space.terms, v[HEAD_LOSS_STEP]);
    if (sweeps_twice(&call))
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
