/* Batch norm, with the residual and ReLU. Either way it takes three kernels: blocks sum strips of rows, a
 * block for each pack of columns merges their partials in a fixed order, and the strips are passed over
 * again. A thread reads all of its pack before it writes, so a result may lie over an input. */
#include "kernels/cuda/pack.cuh"

#include "kernels/cuda/image_space.h"

enum { ROWS_IN_FLIGHT = 4 };

struct BatchNorm {
    BatchNormAttrs attrs;
    View x, y, weight, bias, residual, statistics, running_mean, running_variance;
    View dx, dy, d_weight, d_bias, d_residual;
    BatchNormSpace space;
};

/* Welford's mean and sum of squared deviations. They are of x less its first row, so that a mean far above
 * the deviation costs no digits. */
struct Spread {
    float count;
    Pack mean, squares;

    __device__ void take(const Pack &x, const Pack &origin)
    {
        float share = __fdividef(1.0f, ++count);
        EACH_IN_PACK (i) {
            float value = x.v[i] - origin.v[i], deviation = value - mean.v[i];
            mean.v[i] += deviation * share;
            squares.v[i] += deviation * (value - mean.v[i]);
        }
    }

    __device__ void merge(const Spread &other)
    {
        float share = __fdividef(other.count, fmaxf(count + other.count, 1.0f));
        EACH_IN_PACK (i) {
            float apart = other.mean.v[i] - mean.v[i];
            mean.v[i] += apart * share;
            squares.v[i] += other.squares.v[i] + apart * apart * (count * share);
        }
        count += other.count;
    }
};

/* Sums of g, which is dy where ReLU lets it pass, and of g (x - mean). */
struct Pull {
    float unused; /* an odd count of words keeps neighbours in different banks of shared memory */
    Pack plain, along_x;

    __device__ void merge(const Pull &other)
    {
        add_pack(plain, other.plain);
        add_pack(along_x, other.along_x);
    }
};

static_assert(sizeof(Spread) == PARTIAL_FLOATS * sizeof(float) && sizeof(Pull) == sizeof(Spread));

/* A thread's pack of columns, and its rows: every step-th from the first. Past the last pack it has none. */
struct Walk {
    int col;
    int64_t first, step, end;
    int strip;

    __device__ int64_t last() const
    {
        return end > first ? end - 1 - (end - 1 - first) % step : -1;
    }
};

/* A partial sum goes from the last strip and row to the first. It starts on what the matmul before it left in
 * the cache, and leaves there what the next pass starts on. */
DEVICE Walk my_walk(Strips strips, int64_t rows, bool summing = false)
{
    int strip = summing ? strips.count - 1 - (int)blockIdx.y : (int)blockIdx.y;
    int pack = (int)(blockIdx.x * strips.lanes + threadIdx.x % strips.lanes);
    int64_t group = STRIP_THREADS / strips.lanes;
    return {min(pack, strips.packs - 1) * PACK, strip * group + threadIdx.x / strips.lanes,
            strips.count * group, pack < strips.packs ? rows : 0, strip};
}

#define EACH_ROW(row, walk)                                                                                  \
    _Pragma("unroll 1") for (int64_t row = (walk).first; row < (walk).end; row += (walk).step)

/* Leaves in each of the block's first `lanes` threads the partials of all that are a multiple of it apart. */
template <class Partial> DEVICE void merge_block(Partial &partial, unsigned lanes)
{
    __shared__ Partial handed[STRIP_THREADS];
    for (unsigned half = STRIP_THREADS / 2; half >= lanes; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half)
            handed[threadIdx.x] = partial;
        __syncthreads();
        if (threadIdx.x < half)
            partial.merge(handed[threadIdx.x + half]);
    }
}

template <class Partial> DEVICE Partial *partials_of(const BatchNormSpace &space, int col)
{
    return (Partial *)space.partials.data + (int64_t)(col / PACK) * space.strips.count;
}

template <class Partial> DEVICE void hand_in(const BatchNormSpace &space, const Walk &walk, Partial partial)
{
    merge_block(partial, space.strips.lanes);
    if ((int)threadIdx.x < space.strips.lanes && walk.end > 0)
        partials_of<Partial>(space, walk.col)[walk.strip] = partial;
}

/* Of all the strips, for the block's first thread. */
template <class Partial> DEVICE Partial total_of(const BatchNormSpace &space, int col)
{
    Partial total = {};
#pragma unroll 1
    for (int strip = (int)threadIdx.x; strip < space.strips.count; strip += STRIP_THREADS)
        total.merge(partials_of<Partial>(space, col)[strip]);
    merge_block(total, 1);
    return total;
}

DEVICE Pack inverse_deviation(Pack variance, float epsilon)
{
    EACH_IN_PACK (i)
        variance.v[i] = rsqrtf(variance.v[i] + epsilon);
    return variance;
}

struct Statistics {
    Pack mean, inverse;
};

DEVICE Statistics load_statistics(const BatchNorm &n, int col)
{
    if (!n.attrs.frozen)
        return {load_pack(n.statistics, 0, col), load_pack(n.statistics, 1, col)};
    return {load_pack(n.running_mean, 0, col),
            inverse_deviation(load_pack(n.running_variance, 0, col), n.attrs.epsilon)};
}

template <Dtype FORMAT>
static __global__ void __launch_bounds__(STRIP_THREADS) spread_kernel(const __grid_constant__ BatchNorm n)
{
    Walk walk = my_walk(n.space.strips, n.x.rows, true);
    Pack origin = load_pack(n.x, 0, walk.col);
    Spread spread = {};
#pragma unroll 1
    for (int64_t last = walk.last(); last >= walk.first; last -= ROWS_IN_FLIGHT * walk.step) {
        Fetched fetched[ROWS_IN_FLIGHT];
        UNROLLED (i, ROWS_IN_FLIGHT)
            fetched[i] = fetch_pack<FORMAT>(n.x, MAX(last - i * walk.step, walk.first), walk.col);
        UNROLLED (i, ROWS_IN_FLIGHT)
            if (last - i * walk.step >= walk.first)
                spread.take(unpack<FORMAT>(n.x.dtype, fetched[i]), origin);
    }
    hand_in(n.space, walk, spread);
}

DEVICE void move_toward(View running, int col, const Pack &value, float momentum)
{
    Pack moved = load_pack(running, 0, col);
    EACH_IN_PACK (i)
        if (fabsf(value.v[i]) < INFINITY) /* a step that diverges leaves them sound */
            moved.v[i] += momentum * (value.v[i] - moved.v[i]);
    store_pack(running, 0, col, moved);
}

static __global__ void __launch_bounds__(STRIP_THREADS) statistics_kernel(const __grid_constant__ BatchNorm n)
{
    int col = (int)blockIdx.x * PACK;
    Spread spread = total_of<Spread>(n.space, col);
    if (threadIdx.x > 0)
        return;
    float rows = (float)n.x.rows;
    if (rows > 0)
        add_pack(spread.mean, load_pack(n.x, 0, col));
    store_pack(n.statistics, 0, col, spread.mean);
    store_pack(n.statistics, 1, col,
               inverse_deviation(scaled(spread.squares, 1.0f / fmaxf(rows, 1.0f)), n.attrs.epsilon));
    if (view_exists(n.running_mean) && rows > 1) {
        move_toward(n.running_mean, col, spread.mean, n.attrs.momentum);
        move_toward(n.running_variance, col, scaled(spread.squares, 1.0f / (rows - 1)), n.attrs.momentum);
    }
}

template <Dtype FORMAT>
static __global__ void __launch_bounds__(STRIP_THREADS) batch_norm_kernel(const __grid_constant__ BatchNorm n)
{
    Walk walk = my_walk(n.space.strips, n.x.rows);
    Statistics s = load_statistics(n, walk.col);
    Pack scale = multiplied(s.inverse, load_pack(n.weight, 0, walk.col));
    Pack bias = load_pack(n.bias, 0, walk.col);
    EACH_ROW (row, walk) {
        Fetched fetched = fetch_pack<FORMAT>(n.residual, row, walk.col);
        Pack y = load_pack<FORMAT>(n.x, row, walk.col), residual = unpack<FORMAT>(n.residual.dtype, fetched);
        EACH_IN_PACK (i) {
            float sum = (y.v[i] - s.mean.v[i]) * scale.v[i] + bias.v[i] + residual.v[i];
            y.v[i] = n.attrs.relu && sum < 0 ? 0.0f : sum; /* a NaN stays one */
        }
        store_pack<FORMAT>(n.y, row, walk.col, y);
    }
}

struct Passed {
    Pack g, deviation;
};

/* Without `x`, the deviation is finite and means nothing. */
template <Dtype FORMAT> DEVICE Passed load_passed(const BatchNorm &n, int64_t row, int col, const Pack &mean)
{
    Fetched fetched_x = fetch_pack<FORMAT>(n.x, row, col), fetched_y = fetch_pack<FORMAT>(n.y, row, col);
    Passed passed = {load_pack<FORMAT>(n.dy, row, col), unpack<FORMAT>(n.x.dtype, fetched_x)};
    Pack y = unpack<FORMAT>(n.y.dtype, fetched_y);
    EACH_IN_PACK (i) {
        passed.g.v[i] = !n.attrs.relu || y.v[i] > 0 ? passed.g.v[i] : 0.0f;
        passed.deviation.v[i] -= mean.v[i];
    }
    return passed;
}

template <Dtype FORMAT>
static __global__ void __launch_bounds__(STRIP_THREADS) pull_kernel(const __grid_constant__ BatchNorm n)
{
    Walk walk = my_walk(n.space.strips, n.dy.rows, true);
    Pack mean = load_statistics(n, walk.col).mean;
    Pull pull = {};
#pragma unroll 1
    for (int64_t row = walk.last(); row >= walk.first; row -= walk.step) {
        Passed passed = load_passed<FORMAT>(n, row, walk.col, mean);
        pull.merge({0, passed.g, multiplied(passed.g, passed.deviation)});
    }
    hand_in(n.space, walk, pull);
}

/* dx = weight inverse (g - slopes[0] - slopes[1] (x - mean)). */
static __global__ void __launch_bounds__(STRIP_THREADS) slopes_kernel(const __grid_constant__ BatchNorm n)
{
    int col = (int)blockIdx.x * PACK;
    Pull pull = total_of<Pull>(n.space, col);
    if (threadIdx.x > 0)
        return;
    Pack inverse = load_statistics(n, col).inverse, d_weight = multiplied(pull.along_x, inverse);
    if (view_exists(n.d_weight))
        accumulate_pack(n.d_weight, 0, col, d_weight);
    if (view_exists(n.d_bias))
        accumulate_pack(n.d_bias, 0, col, pull.plain);
    if (view_exists(n.space.slopes)) {
        float share = 1.0f / fmaxf((float)n.dy.rows, 1.0f);
        store_pack(n.space.slopes, 0, col, scaled(pull.plain, share));
        store_pack(n.space.slopes, 1, col, scaled(multiplied(d_weight, inverse), share));
    }
}

template <Dtype FORMAT>
static __global__ void __launch_bounds__(STRIP_THREADS)
    batch_norm_backward_kernel(const __grid_constant__ BatchNorm n)
{
    Walk walk = my_walk(n.space.strips, n.dy.rows);
    Statistics s = load_statistics(n, walk.col);
    Pack scale = multiplied(s.inverse, load_pack(n.weight, 0, walk.col));
    Pack shift = load_pack(n.space.slopes, 0, walk.col), slope = load_pack(n.space.slopes, 1, walk.col);
    EACH_ROW (row, walk) {
        Passed passed = load_passed<FORMAT>(n, row, walk.col, s.mean);
        if (view_exists(n.d_residual))
            store_pack<FORMAT>(n.d_residual, row, walk.col, passed.g);
        EACH_IN_PACK (i)
            passed.g.v[i] -= shift.v[i] + slope.v[i] * passed.deviation.v[i];
        if (view_exists(n.dx))
            store_pack<FORMAT>(n.dx, row, walk.col, multiplied(passed.g, scale));
    }
}

static BatchNorm operands_of(Launch &launch, const Call &call)
{
    const View *v = call.values, *d = call.gradients;
    return {call.attrs->batch_norm,
            v[X],
            v[Y],
            v[BATCH_NORM_WEIGHT],
            v[BATCH_NORM_BIAS],
            v[BATCH_NORM_RESIDUAL],
            v[BATCH_NORM_STATISTICS],
            call_optional(&call, BATCH_NORM_RUNNING_MEAN),
            call_optional(&call, BATCH_NORM_RUNNING_VARIANCE),
            d[X],
            d[Y],
            d[BATCH_NORM_WEIGHT],
            d[BATCH_NORM_BIAS],
            d[BATCH_NORM_RESIDUAL],
            take_batch_norm_space(&launch.scratch, &call)};
}

static Dtype format_of(const BatchNorm &n)
{
    return format_of({view_exists(n.dy) ? n.dy : n.x, n.x, n.y, n.residual, n.dx, n.d_residual});
}

static void start_on_strips(const Launch &launch, void (*kernel)(BatchNorm), const BatchNorm &n)
{
    Strips strips = n.space.strips;
    if (strips.count > 0)
        start_kernel(kernel, dim3(strips.across, strips.count), STRIP_THREADS, 0, launch.stream, n);
}

void cuda_batch_norm(Launch &launch, const Call &call)
{
    BatchNorm n = operands_of(launch, call);
    if (!n.attrs.frozen) {
        start_on_strips(launch, IN_FORMAT(format_of(n), spread_kernel), n);
        start_kernel(statistics_kernel, n.space.strips.packs, STRIP_THREADS, 0, launch.stream, n);
    }
    start_on_strips(launch, IN_FORMAT(format_of(n), batch_norm_kernel), n);
}

void cuda_batch_norm_backward(Launch &launch, const Call &call)
{
    BatchNorm n = operands_of(launch, call);
    if (!n.attrs.relu)
        n.y = {}; /* what is absent is not read */
    if (view_exists(n.space.partials)) {
        start_on_strips(launch, IN_FORMAT(format_of(n), pull_kernel), n);
        start_kernel(slopes_kernel, n.space.strips.packs, STRIP_THREADS, 0, launch.stream, n);
    }
    if (n.attrs.frozen)
        n.x = {};
    if (view_exists(n.dx) || view_exists(n.d_residual))
        start_on_strips(launch, IN_FORMAT(format_of(n), batch_norm_backward_kernel), n);
}
