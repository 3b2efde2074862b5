/* RMS and layer norms, of whole rows or of each head in a row.
 *
 * A team of threads takes one such piece at a time: part of a warp for a narrow one, or else a block. If that
 * leaves each thread one pack, it holds that in registers from pass to pass. A wider piece is read again,
 * from the cache. No thread touches another's packs, so a result may lie over an input. */
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/reduce.cuh"

#include "kernels/cuda/rows_space.h"

enum { LEAST_THREADS = 128, MOST_THREADS = 512 };

/* Rows that hold one or more pieces as wide as `weight`, each normalised alone. */
struct Norm {
    NormAttrs attrs;
    View x, y, weight, bias, addend, sum;
    View dx, dy, d_weight, d_bias;
};

struct Teams {
    int64_t count, pieces;
    int pieces_a_row, width, lanes;
};

/* One thread's part in one piece. A team with no piece gets one of no width, since all must meet in sums. */
struct Share {
    int64_t row;
    int start, width; /* of the piece */
    int first, step;  /* of the thread's columns in it */
    int lanes;

    __device__ View of(View rows) const
    {
        return view_cols(rows, start, width);
    }

    __device__ bool held() const
    {
        return width <= step;
    }
};

#define EACH_COL(col, share)                                                                                 \
    _Pragma("unroll 1") for (int col = (share).first; col < (share).width; col += (share).step)

DEVICE int64_t my_team(const Teams &teams)
{
    return (int64_t)blockIdx.x * (blockDim.x / teams.lanes) + threadIdx.x / teams.lanes;
}

DEVICE Share share_of(const Teams &teams, int64_t round)
{
    int64_t piece = round * teams.count + my_team(teams);
    bool working = my_team(teams) < teams.count && piece < teams.pieces;
    return {piece / teams.pieces_a_row, (int)(piece % teams.pieces_a_row) * teams.width,
            working ? teams.width : 0,  (int)threadIdx.x % teams.lanes * PACK,
            teams.lanes * PACK,         teams.lanes};
}

DEVICE float team_mean(const Share &share, float sum)
{
    __shared__ float by_warp[MOST_THREADS / WARP];
    sum = share.lanes <= WARP ? warp_reduce(sum, Sum(), share.lanes) : block_reduce(sum, Sum(), by_warp);
    return sum / (float)MAX(share.width, 1);
}

DEVICE float sum_of(const Pack &pack)
{
    float sum = 0;
    EACH_IN_PACK (i)
        sum += pack.v[i];
    return sum;
}

DEVICE float dot(const Pack &a, const Pack &b)
{
    float sum = 0;
    EACH_IN_PACK (i)
        sum += a.v[i] * b.v[i];
    return sum;
}

/* A pack that an earlier pass left in `last`, if the thread holds it. */
DEVICE Pack recall(const Share &share, View rows, int col, const Pack &last)
{
    return share.held() ? last : load_pack(share.of(rows), share.row, col);
}

/* x - mean, and 0 past the piece's end. */
DEVICE Pack deviations(const Share &share, int col, Pack x, float mean)
{
    EACH_IN_PACK (i)
        x.v[i] = col + i < share.width ? x.v[i] - mean : 0.0f;
    return x;
}

/* x, or else its sum with the addend, which this stores. */
DEVICE Pack load_input(const Norm &n, const Share &share, int col)
{
    Fetched addend = fetch_pack(n.addend, share.row, col);
    Pack x = load_pack(share.of(n.x), share.row, col);
    if (view_exists(n.addend)) {
        add_pack(x, unpack(n.addend.dtype, addend));
        store_pack(n.sum, share.row, col, x);
        EACH_IN_PACK (i)
            x.v[i] = as_stored(n.sum.dtype, x.v[i]);
    }
    return x;
}

static __global__ void __launch_bounds__(MOST_THREADS)
    norm_kernel(const __grid_constant__ Norm n, Teams teams)
{
    Share share = share_of(teams, 0);
    const View &input = view_exists(n.addend) ? n.sum : n.x;
    Pack x = {};
    float sum = 0, squares = 0;
    EACH_COL (col, share) {
        x = load_input(n, share, col);
        sum += sum_of(x);
    }
    float mean = n.attrs.centred ? team_mean(share, sum) : 0.0f;
    EACH_COL (col, share) {
        Pack deviation = deviations(share, col, recall(share, input, col, x), mean);
        squares += dot(deviation, deviation);
    }
    float scale = rsqrtf(team_mean(share, squares) + n.attrs.epsilon);
    EACH_COL (col, share) {
        Pack y = recall(share, input, col, x), weight = load_pack(n.weight, 0, col);
        EACH_IN_PACK (i)
            y.v[i] = (y.v[i] - mean) * scale * weight.v[i];
        if (view_exists(n.bias))
            add_pack(y, load_pack(n.bias, 0, col));
        store_pack(share.of(n.y), share.row, col, y);
    }
}

/* With d = x - mean and g = dy weight, dx = scale (g - shift - slope d). */
struct Moments {
    float mean, scale, shift, slope;
};

/* Leaves the thread's last packs in `x` and `dy`. */
DEVICE Moments study_piece(const Norm &n, const Share &share, Pack &x, Pack &dy)
{
    float sum = 0, squares = 0, sum_g = 0, along_x = 0;
    EACH_COL (col, share) {
        Fetched fetched = fetch_pack(share.of(n.dy), share.row, col);
        x = load_pack(share.of(n.x), share.row, col);
        dy = unpack(n.dy.dtype, fetched);
        sum += sum_of(x);
    }
    float mean = n.attrs.centred ? team_mean(share, sum) : 0.0f;
    EACH_COL (col, share) {
        Pack deviation = deviations(share, col, recall(share, n.x, col, x), mean);
        Pack g = multiplied(recall(share, n.dy, col, dy), load_pack(n.weight, 0, col));
        squares += dot(deviation, deviation);
        along_x += dot(g, deviation);
        sum_g += sum_of(g);
    }
    float scale = rsqrtf(team_mean(share, squares) + n.attrs.epsilon);
    float shift = n.attrs.centred ? team_mean(share, sum_g) : 0.0f;
    return {mean, scale, shift, team_mean(share, along_x) * scale * scale};
}

/* It ends in fmaf() so that no product is left to fuse with the addend, which would skip a rounding. */
DEVICE void store_dx(const Norm &n, const Share &share, int col, Moments m, const Pack &deviation,
                     const Pack &dy)
{
    Fetched addend = fetch_pack(n.addend, share.row, col);
    Pack dx = multiplied(dy, load_pack(n.weight, 0, col));
    EACH_IN_PACK (i)
        dx.v[i] = fmaf(dx.v[i] - m.shift, m.scale, -m.slope * m.scale * deviation.v[i]);
    if (view_exists(n.addend)) {
        EACH_IN_PACK (i)
            dx.v[i] = as_stored(n.dx.dtype, dx.v[i]);
        add_pack(dx, unpack(n.addend.dtype, addend));
    }
    store_pack(share.of(n.dx), share.row, col, dx);
}

/* Moves what a thread has summed into its team's row of `sums`, if those exist. */
DEVICE void hand_in(View sums, int64_t team, int col, bool add, Pack &sum)
{
    sums.add = add;
    if (view_exists(sums))
        accumulate_pack(sums, team, col, sum);
    sum = {};
}

/* A thread that holds its pack keeps its parameters' sums in registers too, until its last piece. */
static __global__ void __launch_bounds__(MOST_THREADS)
    norm_backward_kernel(const __grid_constant__ Norm n, Teams teams, View weight_sums, View bias_sums)
{
    Pack x = {}, dy = {}, d_weight = {}, d_bias = {};
    int64_t team = my_team(teams);
    for (int64_t round = 0; round * teams.count < teams.pieces; round++) {
        Share share = share_of(teams, round);
        Moments m = study_piece(n, share, x, dy);
        EACH_COL (col, share) {
            Pack deviation = deviations(share, col, recall(share, n.x, col, x), m.mean);
            dy = recall(share, n.dy, col, dy);
            if (view_exists(n.dx))
                store_dx(n, share, col, m, deviation, dy);
            EACH_IN_PACK (i)
                d_weight.v[i] += dy.v[i] * deviation.v[i] * m.scale;
            add_pack(d_bias, dy);
            if (!share.held() || (round + 1) * teams.count + team >= teams.pieces) {
                hand_in(weight_sums, team, col, !share.held() && round > 0, d_weight);
                hand_in(bias_sums, team, col, !share.held() && round > 0, d_bias);
            }
        }
    }
}

/* A parameter's gradient, and the teams' sums for it. */
struct Summing {
    View gradient, sums;
};

/* A block adds up the sums for one pack of a gradient. Its y names the parameter. */
static __global__ void sum_teams_kernel(Summing first, Summing second)
{
    __shared__ float by_warp[LEAST_THREADS / WARP];
    auto [gradient, sums] = blockIdx.y == 0 ? first : second;
    int64_t col = (int64_t)blockIdx.x * PACK;
    Pack total = {};
    for (int64_t team = threadIdx.x; team < sums.rows; team += LEAST_THREADS)
        add_pack(total, load_pack(sums, team, col));
    EACH_IN_PACK (i)
        total.v[i] = block_reduce(total.v[i], Sum(), by_warp);
    if (threadIdx.x == 0)
        accumulate_pack(gradient, 0, col, total);
}

static void sum_teams(const Launch &launch, Summing weight, Summing bias)
{
    Summing first = view_exists(weight.gradient) ? weight : bias;
    if (unsigned count = view_exists(weight.gradient) + view_exists(bias.gradient))
        start_kernel(sum_teams_kernel, dim3(blocks_for(first.gradient.cols, PACK), count), LEAST_THREADS, 0,
                     launch.stream, first, bias);
}

/* A team for each piece. */
static Teams teams_for(const Norm &n)
{
    int width = (int)n.weight.cols, pieces_a_row = (int)(n.x.cols / width),
        packs = (int)divide_up(width, PACK), lanes = 1;
    while (lanes < packs && lanes < MOST_THREADS)
        lanes = lanes < WARP ? 2 * lanes : lanes + WARP;
    return {n.x.rows * pieces_a_row, n.x.rows * pieces_a_row, pieces_a_row, width, lanes};
}

template <class... Parameters, class... Arguments>
static void start_teams(const Launch &launch, void (*kernel)(Parameters...), const Norm &n, Teams teams,
                        Arguments... arguments)
{
    int threads = teams.lanes <= WARP ? (int)LEAST_THREADS : teams.lanes;
    if (unsigned blocks = (unsigned)divide_up(teams.count, threads / teams.lanes))
        start_kernel(kernel, blocks, threads, 0, launch.stream, n, teams, arguments...);
}

static void normalise(Launch &launch, const Norm &n)
{
    start_teams(launch, norm_kernel, n, teams_for(n));
}

static void normalise_backward(Launch &launch, const Norm &n)
{
    Teams teams = teams_for(n);
    View weight_sums = take_norm_sums(&launch.scratch, n.d_weight, teams.pieces);
    View bias_sums = take_norm_sums(&launch.scratch, n.d_bias, teams.pieces);
    if (view_exists(weight_sums) || view_exists(bias_sums))
        teams.count = MAX(weight_sums.rows, bias_sums.rows);
    start_teams(launch, norm_backward_kernel, n, teams, weight_sums, bias_sums);
    sum_teams(launch, {n.d_weight, weight_sums}, {n.d_bias, bias_sums});
}

static Norm whole_rows(const Call &call)
{
    const View *v = call.values, *d = call.gradients;
    View addend = call_optional(&call, NORM_ADDEND), sum = call_optional(&call, NORM_SUM);
    return {call.attrs->norm, v[X],        v[Y], v[NORM_WEIGHT], v[NORM_BIAS], addend, sum, d[X], d[Y],
            d[NORM_WEIGHT],   d[NORM_BIAS]};
}

void cuda_norm(Launch &launch, const Call &call)
{
    normalise(launch, whole_rows(call));
}

void cuda_norm_backward(Launch &launch, const Call &call)
{
    normalise_backward(launch, whole_rows(call));
}

/* The norm of `count` heads from head number `first`, by the weight in `slot`. */
static Norm some_heads(const Call &call, int slot, int first, int count)
{
    int size = call.attrs->head_norm.heads.size;
    auto columns = [&](View rows) { return view_cols(rows, first * size, count * size); };
    Norm n = {{call.attrs->head_norm.epsilon, false},
              columns(call.values[X]),
              columns(call.values[Y]),
              call.values[slot]};
    n.dx = columns(call.gradients[X]);
    n.dy = columns(call.gradients[Y]);
    n.d_weight = call.gradients[slot];
    return n;
}

/* Runs `pass` on the query heads and on the key heads, and copies the values' columns of `from` to `to`. */
static void each_kind_of_head(Launch &launch, const Call &call, void (*pass)(Launch &, const Norm &),
                              View from, View to)
{
    Heads heads = call.attrs->head_norm.heads;
    pass(launch, some_heads(call, HEAD_NORM_QUERY_WEIGHT, 0, heads.queries));
    pass(launch, some_heads(call, HEAD_NORM_KEY_WEIGHT, heads.queries, heads.keys));
    copy_last_columns(launch, to, from, (heads.queries + heads.keys) * heads.size);
}

void cuda_head_norm(Launch &launch, const Call &call)
{
    each_kind_of_head(launch, call, normalise, call.values[X], call.values[Y]);
}

void cuda_head_norm_backward(Launch &launch, const Call &call)
{
    each_kind_of_head(launch, call, normalise_backward, call.gradients[Y], call.gradients[X]);
}
