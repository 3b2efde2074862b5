/* Adafactor. A launch takes a table of tensors, with a row of its grid for each. A block takes a tile at a
 * time, and its warps take that tile's rows in turn. */
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/updated_weights.cuh"

#include "kernels/cuda/adafactor_space.h"

enum { WARPS = PACK_THREADS / WARP, MAX_BLOCKS = 2048 /* for a tensor */ };
static_assert(WARP * PACK == FACTORED_TILE_WIDTH && PACK_THREADS == FACTORED_TILE_WIDTH,
              "a warp takes a row of a tile, and a thread ends a column");

struct Table {
    Factored tensors[FACTORED_PER_LAUNCH];
    const AdafactorStep *step;
    const uint64_t *origins; /* may be null */
    int32_t first;           /* the number of its first tensor in the call */
};
static_assert(sizeof(Table) < 4000, "a kernel's parameters must fit in 4 KB");

DEVICE int warp_index()
{
    return (int)(threadIdx.x / WARP);
}

DEVICE Pack load_gradient(const Factored &f, const FactoredTile &t, int32_t row)
{
    return load_pack(factored_view(&f, f.gradient, f.gradient_dtype), row, t.col + lane_index() * PACK);
}

DEVICE float sum_of_squares(const Pack &pack)
{
    float sum = 0;
    EACH_IN_PACK (i)
        sum += pack.v[i] * pack.v[i];
    return sum;
}

/* Each thread of the block adds `own`. */
DEVICE void store_tile_sum(float *to, float own)
{
    __shared__ float by_warp[WARPS];
    float sum = block_reduce(own, Sum(), by_warp);
    if (threadIdx.x == 0)
        *to = sum;
}

/* The whole block must call it. */
DEVICE double block_total(const float *values, int32_t count)
{
    __shared__ double by_warp[WARPS];
    double sum = 0;
    for (int32_t i = (int32_t)threadIdx.x; i < count; i += PACK_THREADS)
        sum += values[i];
    return block_reduce(sum, Sum(), by_warp);
}

/* One thread does this for all, since consumer GPUs are slow with doubles. */
static __global__ void adafactor_step_kernel(AdafactorStep *step, UpdateAttrs attrs,
                                             const StepScalars *scalars, const float *squared_norm)
{
    *step = adafactor_step(attrs, *scalars, *squared_norm);
}

static __global__ void adafactor_squares_kernel(const __grid_constant__ Table table)
{
    __shared__ float by_warp[WARPS][FACTORED_TILE_WIDTH];
    const Factored &f = table.tensors[blockIdx.y];
    View exact = factored_weights(&f, nullptr, 0, 0).exact;
    for (int32_t index = (int32_t)blockIdx.x; index < f.tiles; index += (int32_t)gridDim.x) {
        FactoredTile t = factored_tile(&f, index);
        Pack columns = {};
        float weights = 0;
        for (int32_t row = t.first_row + warp_index(); row < t.end_row; row += WARPS) {
            Fetched weight = fetch_pack(exact, row, t.col + lane_index() * PACK);
            Pack gradient = load_gradient(f, t, row);
            weights += sum_of_squares(unpack(exact.dtype, weight));
            add_pack(columns, multiplied(gradient, gradient));
            float sum = warp_reduce(sum_of_squares(gradient), Sum());
            if (lane_index() == 0)
                t.row_sums[row] = sum;
        }
        EACH_IN_PACK (i)
            by_warp[warp_index()][lane_index() * PACK + i] = columns.v[i];
        __syncthreads();
        float sum = 0;
        UNROLLED (warp, WARPS)
            sum += by_warp[warp][threadIdx.x];
        if ((int32_t)threadIdx.x < t.width)
            t.column_sums[threadIdx.x] = sum;
        store_tile_sum(f.weight_squares + index, weights); /* its barriers free `by_warp` too */
    }
}

static __global__ void adafactor_averages_kernel(const __grid_constant__ Table table)
{
    const Factored &f = table.tensors[blockIdx.y];
    AdafactorStep step = *table.step;
    if (step.skipped)
        return;
    for (int64_t i = (int64_t)blockIdx.x * PACK_THREADS + threadIdx.x; i < factored_averages(&f);
         i += (int64_t)gridDim.x * PACK_THREADS)
        update_average(&f, &step, i);
}

static __global__ void adafactor_means_kernel(const __grid_constant__ Table table)
{
    const Factored &f = table.tensors[blockIdx.y];
    for (int64_t matrix = blockIdx.x; f.rows && matrix < f.matrices; matrix += gridDim.x) {
        double sum = block_total(f.rows + matrix * f.height, f.height);
        if (threadIdx.x == 0)
            f.row_means[matrix] = (float)sum / (float)f.height;
    }
}

DEVICE Pack load_columns(const FactoredTile &t)
{
    return load_pack({t.columns, DTYPE_F32, false, 1, t.width, t.width}, 0, lane_index() * PACK);
}

DEVICE Pack directions_in(const Factored &f, const FactoredTile &t, int32_t row, const Pack &columns,
                          float gradient_scale)
{
    Pack pack = load_gradient(f, t, row);
    float factor = row_factor(&f, t.matrix, row);
    EACH_IN_PACK (i)
        pack.v[i] = adafactor_direction(pack.v[i] * gradient_scale, factor, columns.v[i]);
    return pack;
}

static __global__ void adafactor_directions_kernel(const __grid_constant__ Table table)
{
    const Factored &f = table.tensors[blockIdx.y];
    float gradient_scale = table.step->gradient_scale;
    for (int32_t index = (int32_t)blockIdx.x; index < f.tiles; index += (int32_t)gridDim.x) {
        FactoredTile t = factored_tile(&f, index);
        Pack columns = load_columns(t);
        float sum = 0;
        for (int32_t row = t.first_row + warp_index(); row < t.end_row; row += WARPS)
            sum += sum_of_squares(directions_in(f, t, row, columns, gradient_scale));
        store_tile_sum(f.direction_squares + index, sum);
    }
}

static __global__ void adafactor_size_kernel(const __grid_constant__ Table table)
{
    const Factored &f = table.tensors[blockIdx.y];
    double weights = block_total(f.weight_squares, f.tiles);
    double directions = block_total(f.direction_squares, f.tiles);
    if (threadIdx.x == 0)
        *f.step_size = adafactor_step_size(&f, table.step, weights, directions);
}

static __global__ void adafactor_move_kernel(const __grid_constant__ Table table)
{
    const Factored &f = table.tensors[blockIdx.y];
    AdafactorStep step = *table.step;
    if (step.skipped)
        return;
    Weights w = factored_weights(&f, table.origins, table.first + (int)blockIdx.y, step.count);
    float size = *f.step_size;
    for (int32_t index = (int32_t)blockIdx.x; index < f.tiles; index += (int32_t)gridDim.x) {
        FactoredTile t = factored_tile(&f, index);
        Pack columns = load_columns(t);
        int32_t col = t.col + lane_index() * PACK;
        for (int32_t row = t.first_row + warp_index(); row < t.end_row; row += WARPS) {
            Fetched fetched = fetch_pack(w.exact, row, col);
            Pack directions = directions_in(f, t, row, columns, step.gradient_scale);
            Pack weight = scaled(unpack(w.exact.dtype, fetched), step.decay);
            add_pack(weight, scaled(directions, -size));
            store_weights(w, row, col, weight);
        }
    }
}

static void update_table(const Launch &launch, const Table &table, int count)
{
    int64_t tiles = 0, averages = 0, matrices = 0;
    for (const Factored *f = table.tensors; f < table.tensors + count; f++) {
        tiles = MAX(tiles, (int64_t)f->tiles);
        averages = MAX(averages, factored_averages(f));
        matrices = MAX(matrices, (int64_t)f->matrices);
    }
    auto start = [&](void (*kernel)(Table), int64_t blocks) {
        dim3 grid((unsigned)MIN(blocks, (int64_t)MAX_BLOCKS), (unsigned)count);
        start_kernel(kernel, grid, PACK_THREADS, 0, launch.stream, table);
    };
    start(adafactor_squares_kernel, tiles);
    start(adafactor_averages_kernel, divide_up(averages, PACK_THREADS));
    start(adafactor_means_kernel, matrices);
    start(adafactor_directions_kernel, tiles);
    start(adafactor_size_kernel, 1);
    start(adafactor_move_kernel, tiles);
}

void cuda_adafactor(Launch &launch, const Call &call)
{
    AdafactorSpace space = take_adafactor_space(&launch.scratch, &call);
    start_kernel(adafactor_step_kernel, 1, 1, 0, launch.stream, space.step, call.attrs->update,
                 (const StepScalars *)call.values[UPDATE_STEP].data,
                 (const float *)call.values[UPDATE_SQUARED_NORM].data);
    for (int first = 0; first < adafactor_tensors(&call); first += FACTORED_PER_LAUNCH) {
        Table table = {{}, space.step, (const uint64_t *)call.values[UPDATE_ORIGINS].data, first};
        int count = MIN(adafactor_tensors(&call) - first, FACTORED_PER_LAUNCH);
        Scratch room = space.room;
        for (int i = 0; i < count; i++)
            table.tensors[i] = take_factored(&room, &call, first + i, FACTORED_TILE_WIDTH);
        update_table(launch, table, count);
    }
}
