/* The short convolution. A thread walks down some rows of one pack of channels, with the taps and the last
 * few rows in its registers, and the next row on its way. Backward computes c again. Each row of its gradient
 * then adds to the gradients of the rows that it read, and the oldest of those is complete. */
#include "kernels/cuda/activated.cuh"
#include "kernels/cuda/spans.cuh"

#include "kernels/common/short_operands.h"
#include "kernels/cuda/short_convolution_space.h"

enum { WALK_THREADS = 128, OLDEST = SHORT_MAX_SIZE - 1 };

struct Convolution : ShortOperands {
    ShortSpace space;
    View flat_weight;
    int size;
};

/* A pack for each distance back from a row. */
struct Taps {
    Pack at[SHORT_MAX_SIZE];

    __device__ __forceinline__ void push(const Pack &newest)
    {
        UNROLLED (d, OLDEST)
            at[OLDEST - d] = at[OLDEST - d - 1];
        at[0] = newest;
    }
};

/* Between the taps of a pack of channels and their rows of the weight, which are `size` packs. It goes
 * through every size, so that each index is a constant and both stay in registers. */
template <bool TO_TAPS> DEVICE Taps rearranged(const Taps &from, int size)
{
    Taps to = {};
    UNROLLED (last, SHORT_MAX_SIZE) {
        UNROLLED (d, SHORT_MAX_SIZE) {
            EACH_IN_PACK (i) {
                int k = i * (last + 1) + last - d;
                if (d > last)
                    continue;
                float &element = TO_TAPS ? to.at[d].v[i] : to.at[k / PACK].v[k % PACK];
                float value = TO_TAPS ? from.at[k / PACK].v[k % PACK] : from.at[d].v[i];
                element = last == size - 1 ? value : element;
            }
        }
    }
    return to;
}

DEVICE void add_product(Pack &sum, const Pack &a, const Pack &b)
{
    EACH_IN_PACK (i)
        sum.v[i] = fmaf(a.v[i], b.v[i], sum.v[i]);
}

struct FetchedRow {
    Fetched before, after, v, dy;
    int32_t position;
};

/* A walk's rows, and the CachedSpan that they lie in. Without a state, that is the batch at position 0. */
struct WalkRows {
    int first, end;
    CachedSpan span;
};

/* A state is fp32, so it comes only with ANY_FORMAT. A walk that is to spare gets no rows. */
template <bool MAY_HAVE_STATE> DEVICE WalkRows rows_of_walk(const Convolution &c, int64_t walk)
{
    if (!MAY_HAVE_STATE || !view_exists(c.state))
        return {(int)(c.x.v.rows * walk / c.space.walks), (int)(c.x.v.rows * (walk + 1) / c.space.walks)};
    SpanSlot at = span_slot((const int32_t *)c.spans.data, CACHED_SPAN_COLS, (int)c.spans.rows, (int)walk,
                            SHORT_WALK_ROWS);
    CachedSpan span = ((const CachedSpan *)c.spans.data)[at.sequence];
    return {span.first + at.first, min(span.first + at.first + SHORT_WALK_ROWS, span.end), span};
}

template <Dtype FORMAT, bool BACKWARD> struct Walk : WalkRows {
    static constexpr bool FETCHES_AHEAD = FORMAT != ANY_FORMAT; /* fp32 has no registers for it */
    const Convolution &c;
    int col;
    Taps taps = {}, u = {};
    Pack bias;
    FetchedRow next;

    __device__ __forceinline__ Walk(const Convolution &convolution, const WalkRows &rows, int64_t first_col)
        : WalkRows(rows), c(convolution), col((int)first_col), bias(load_pack<FORMAT>(c.bias, 0, col))
    {
        Taps packs = {};
        UNROLLED (k, SHORT_MAX_SIZE)
            if (k < c.size)
                packs.at[k] = load_pack<FORMAT>(c.flat_weight, 0, col * c.size + k * PACK);
        taps = rearranged<true>(packs, c.size);
        look_back(first);
        if (FETCHES_AHEAD)
            next = fetch(first);
    }

    __device__ __forceinline__ bool is_gated() const
    {
        return view_exists(c.x.before);
    }

    __device__ __forceinline__ Pack widened(const Fetched &fetched) const
    {
        return unpack<FORMAT>(c.x.v.dtype, fetched);
    }

    __device__ __forceinline__ Pack u_of(const Fetched &before, const Fetched &v) const
    {
        return is_gated() ? multiplied(widened(before), widened(v)) : widened(v);
    }

    __device__ __forceinline__ int state_end() const
    {
        return (span.slot + 1) * (c.size - 1);
    }

    /* Fills u with the rows before `row`. Those before the sequence are zeros, whatever the state holds. */
    __device__ __forceinline__ void look_back(int row)
    {
        UNROLLED (d, OLDEST) {
            int at = row - 1 - d;
            u.at[d] = {};
            if (d < c.size - 1 && at >= span.first)
                u.at[d] = u_of(fetch_pack<FORMAT>(c.x.before, at, col), fetch_pack<FORMAT>(c.x.v, at, col));
            else if (FORMAT == ANY_FORMAT && d < c.size - 1 && span.first - at <= span.position)
                u.at[d] = load_pack(c.state, state_end() + at - span.first, col);
        }
    }

    __device__ __forceinline__ FetchedRow fetch(int row) const
    {
        return {fetch_pack<FORMAT>(c.x.before, row, col), fetch_pack<FORMAT>(c.x.after, row, col),
                fetch_pack<FORMAT>(c.x.v, row, col), fetch_pack<FORMAT>(BACKWARD ? c.dy : View{}, row, col),
                c.positions[row]};
    }

    /* Each row in turn, up to `last`. */
    __device__ __forceinline__ FetchedRow take(int row, int last)
    {
        FetchedRow now = FETCHES_AHEAD ? next : fetch(row);
        if (FETCHES_AHEAD && row < last)
            next = fetch(row + 1);
        return now;
    }

    __device__ __forceinline__ bool reaches(const FetchedRow &row, int d) const
    {
        return d < c.size && d <= row.position;
    }

    /* Moves u on to this row, and returns its c. */
    __device__ __forceinline__ Pack convolve(const FetchedRow &row)
    {
        u.push(u_of(row.before, row.v));
        Pack sum = bias;
        UNROLLED (d, SHORT_MAX_SIZE)
            if (reaches(row, d))
                add_product(sum, taps.at[d], u.at[d]);
        return sum;
    }
};

/* Only a span's first walk reads its state, so that one replaces it. */
DEVICE void replace_state(Walk<ANY_FORMAT, false> &walk)
{
    walk.look_back(walk.span.end);
    UNROLLED (d, OLDEST)
        if (d < walk.c.size - 1)
            store_pack(walk.c.state, walk.state_end() - 1 - d, walk.col, walk.u.at[d]);
}

template <Dtype FORMAT>
static __global__ void __launch_bounds__(WALK_THREADS) short_kernel(const __grid_constant__ Convolution c)
{
    each_pack(c.space.walks, c.y.cols, [&](int64_t number, int64_t col) {
        WalkRows rows = rows_of_walk<FORMAT == ANY_FORMAT>(c, number);
        if (rows.first >= rows.end)
            return;
        Walk<FORMAT, false> walk(c, rows, col);
#pragma unroll 1
        for (int row = walk.first; row < walk.end; row++) {
            FetchedRow now = walk.take(row, walk.end - 1);
            Pack sum = walk.convolve(now);
            store_pack<FORMAT>(c.y, row, walk.col,
                               walk.is_gated() ? multiplied(sum, walk.widened(now.after))
                                               : activate_by(ACTIVATION_SILU, sum).value);
        }
        if constexpr (FORMAT == ANY_FORMAT)
            if (view_exists(c.state) && walk.first == walk.span.first)
                replace_state(walk);
    });
}

/* A walk's part of the parameters' gradients. */
struct WalkSums {
    Taps taps;
    Pack bias;
};

/* A row past the walk's end only completes the gradients of earlier ones. */
template <Dtype FORMAT, bool TRAINS>
DEVICE void differentiate(Walk<FORMAT, true> &walk, const FetchedRow &now, int row, Taps &du, WalkSums &sums)
{
    Pack sum = walk.convolve(now), dy = walk.widened(now.dy);
    Pack dc =
        multiplied(dy, walk.is_gated() ? walk.widened(now.after) : activate_by(ACTIVATION_SILU, sum).slope);
    bool owned = row < walk.end;
    if (owned && view_exists(walk.c.dx.after))
        store_pack<FORMAT>(walk.c.dx.after, row, walk.col, multiplied(dy, sum));
    if (TRAINS && owned)
        add_pack(sums.bias, dc);
    UNROLLED (d, SHORT_MAX_SIZE) {
        if (walk.reaches(now, d))
            add_product(du.at[d], walk.taps.at[d], dc);
        if (TRAINS && owned && walk.reaches(now, d))
            add_product(sums.taps.at[d], walk.u.at[d], dc);
    }
}

template <Dtype FORMAT> DEVICE void store_x_gradient(const Convolution &c, int row, int64_t col, Pack du)
{
    if (view_exists(c.x.before)) {
        Fetched before = fetch_pack<FORMAT>(c.x.before, row, col);
        store_pack<FORMAT>(c.dx.before, row, col, multiplied(du, load_pack<FORMAT>(c.x.v, row, col)));
        du = multiplied(du, unpack<FORMAT>(c.x.before.dtype, before));
    }
    store_pack<FORMAT>(c.dx.v, row, col, du);
}

DEVICE void hand_in(const Convolution &c, int64_t walk, int64_t col, const WalkSums &sums)
{
    View weight_sums = c.space.weight_sums, bias_sums = c.space.bias_sums;
    weight_sums.dtype = bias_sums.dtype = DTYPE_F32; /* for the compiler to know */
    Taps packs = rearranged<false>(sums.taps, c.size);
    UNROLLED (k, SHORT_MAX_SIZE)
        if (k < c.size && view_exists(c.d_weight))
            store_pack(weight_sums, walk, col * c.size + k * PACK, packs.at[k]);
    if (view_exists(c.d_bias))
        store_pack(bias_sums, walk, col, sums.bias);
}

template <Dtype FORMAT, bool TRAINS>
static __global__ void __launch_bounds__(WALK_THREADS, TRAINS ? 2 : 3)
    short_backward_kernel(const __grid_constant__ Convolution c)
{
    each_pack(c.space.walks, c.dy.cols, [&](int64_t number, int64_t col) {
        Walk<FORMAT, true> walk(c, rows_of_walk<false>(c, number), col);
        int last_reader = min(walk.end + c.size - 1, (int)c.dy.rows) - 1;
        Taps du = {};
        WalkSums sums = {};
#pragma unroll 1
        for (int row = walk.first; row < walk.end + OLDEST; row++) {
            du.push({});
            if (row <= last_reader)
                differentiate<FORMAT, TRAINS>(walk, walk.take(row, last_reader), row, du, sums);
            if (row - OLDEST >= walk.first && view_exists(c.dx.v))
                store_x_gradient<FORMAT>(c, row - OLDEST, walk.col, du.at[OLDEST]);
        }
        if (TRAINS)
            hand_in(c, number, walk.col, sums);
    });
}

static Convolution convolution_of(Launch &launch, const Call &call)
{
    View weight = call.values[SHORT_WEIGHT];
    assert(weight.cols <= SHORT_MAX_SIZE);
    return {short_operands(&call), take_short_space(&launch.scratch, &call), view_flat(weight),
            (int)weight.cols};
}

/* A state is fp32, so it gives ANY_FORMAT. */
static Dtype format_of(const Convolution &c)
{
    return format_of({c.x.v, c.dx.v, c.y, c.dy, c.flat_weight, c.bias, c.state});
}

static void start_walks(const Launch &launch, const Convolution &c, void (*kernel)(Convolution))
{
    if (int64_t threads = c.space.walks * divide_up(c.weight.rows, PACK))
        start_kernel(kernel, blocks_for(threads, WALK_THREADS), WALK_THREADS, 0, launch.stream, c);
}

void cuda_short_convolution(Launch &launch, const Call &call)
{
    Convolution c = convolution_of(launch, call);
    start_walks(launch, c, IN_FORMAT(format_of(c), short_kernel));
}

void cuda_short_convolution_backward(Launch &launch, const Call &call)
{
    Convolution c = convolution_of(launch, call);
    Dtype format = format_of(c);
    auto kernel = IN_FORMAT(format, short_backward_kernel, true);
    if (format != ANY_FORMAT && !short_trains(&c))
        kernel = format == DTYPE_BF16 ? short_backward_kernel<DTYPE_BF16, false>
                                      : short_backward_kernel<DTYPE_F16, false>;
    start_walks(launch, c, kernel);
    if (view_exists(c.d_weight))
        sum_stacked(launch, view_flat(c.d_weight), c.space.weight_sums);
    if (view_exists(c.d_bias))
        sum_stacked(launch, c.d_bias, c.space.bias_sums);
}
