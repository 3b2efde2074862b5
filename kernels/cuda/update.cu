/* The gradient's norm and the optimizers' updates, each in one pass over many slices. */
#include "kernels/cuda/codes.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/slices.cuh"
#include "kernels/cuda/updated_weights.cuh"

#include "kernels/cuda/rows_space.h"

typedef Slices<1, SLICES_PER_NORM> NormSlices;
typedef Slices<UPDATE_SLOTS, SLICES_PER_UPDATE> UpdateSlices;

DEVICE float squares_in_tile(View slice, int64_t col)
{
    Fetched fetched[TILE_PACKS];
#pragma unroll
    for (int sweep = 0; sweep < TILE_PACKS; sweep++)
        fetched[sweep] = fetch_pack(slice, 0, col + sweep * SWEEP);
    float sum = 0;
#pragma unroll
    for (int sweep = 0; sweep < TILE_PACKS; sweep++) {
        Pack pack = unpack(slice.dtype, fetched[sweep]);
        EACH_IN_PACK (i)
            sum += pack.v[i] * pack.v[i];
    }
    return sum;
}

DEVICE void store_block_sum(float *to, double sum)
{
    __shared__ double by_warp[PACK_THREADS / WARP];
    sum = block_reduce(sum, Sum(), by_warp);
    if (threadIdx.x == 0)
        *to = (float)sum;
}

static __global__ void squares_kernel(float *sums, const __grid_constant__ NormSlices slices)
{
    double sum = 0;
    for (int tile = blockIdx.x; tile < slices.tiles; tile += gridDim.x) {
        int slice = slices.slice_of(tile);
        sum += squares_in_tile(slices.operand(slice, 0), slices.first_col(slice, tile));
    }
    store_block_sum(sums + blockIdx.x, sum);
}

static __global__ void total_kernel(View total, const float *sums, int count)
{
    double sum = total.add && threadIdx.x == 0 ? *(float *)total.data : 0;
    for (int i = threadIdx.x; i < count; i += PACK_THREADS)
        sum += sums[i];
    store_block_sum((float *)total.data, sum);
}

void cuda_squared_norm(Launch &launch, const Call &call)
{
    float *sums = take_squared_norm_space(&launch.scratch, &call);
    int count = 0;
    auto any = [](const View *) { return true; };
    NormSlices::each_table(call, SQUARED_NORM_SLICES, any, [&](const NormSlices &table) {
        int blocks = MIN(table.tiles, MAX_SQUARING_BLOCKS);
        start_kernel(squares_kernel, blocks, PACK_THREADS, 0, launch.stream, sums + count, table);
        count += blocks;
    });
    start_kernel(total_kernel, 1, PACK_THREADS, 0, launch.stream, call.values[SQUARED_NORM_TOTAL], sums,
                 count);
}

/* One thread does this for all, since consumer GPUs are slow with doubles. */
static __global__ void update_step_kernel(UpdateStep *step, UpdateAttrs attrs, const StepScalars *scalars,
                                          const float *squared_norm)
{
    *step = update_step(attrs, *scalars, *squared_norm);
}

/* What all the slices of an update share. */
struct Update {
    const UpdateStep *step;
    const StepScalars *scalars;
    const uint64_t *origins; /* may be null */
};

DEVICE Weights weights_of(const Update &update, const UpdateSlices &slices, int slice)
{
    return weights_to_update(slices.operand(slice, UPDATE_WEIGHT), slices.operand(slice, UPDATE_MASTER),
                             update.origins, slices.numbers[slice], update.scalars->step);
}

/* SGD, or AdamW with fp32 moments. An absent moment loads as zeros. */
DEVICE void update_pack(const UpdateSlices &slices, int slice, int64_t col, const Weights &weights,
                        const UpdateStep &step)
{
    View means = slices.operand(slice, UPDATE_MEAN), variances = slices.operand(slice, UPDATE_VARIANCE);
    means.dtype = view_exists(means) ? DTYPE_F32 : DTYPE_NONE; /* which the compiler can now use */
    variances.dtype = view_exists(variances) ? DTYPE_F32 : DTYPE_NONE;

    Fetched fetched = fetch_pack(weights.exact, 0, col);
    Pack mean = load_pack(means, 0, col), variance = load_pack(variances, 0, col);
    Pack gradient = load_pack(slices.operand(slice, UPDATE_GRADIENT), 0, col);
    Pack weight = unpack(weights.exact.dtype, fetched);
    if (step.rule == RULE_SGD) {
        EACH_IN_PACK (i)
            sgd_update(&step, gradient.v[i], &weight.v[i], &mean.v[i]);
    } else {
        EACH_IN_PACK (i)
            adamw_update(&step, gradient.v[i], &weight.v[i], &mean.v[i], &variance.v[i]);
        store_pack(variances, 0, col, variance);
    }
    if (view_exists(means))
        store_pack(means, 0, col, mean);
    store_weights(weights, 0, col, weight);
}

static __global__ void update_kernel(Update update, const __grid_constant__ UpdateSlices slices)
{
    UpdateStep step = *update.step;
    if (step.skipped)
        return;
    int slice = slices.slice_of(blockIdx.x);
    Weights weights = weights_of(update, slices, slice);
    int64_t col = slices.first_col(slice, blockIdx.x), end = MIN(col + TILE, slices.lengths[slice]);
#pragma unroll 1
    for (; col < end; col += SWEEP)
        update_pack(slices, slice, col, weights, step);
}

static_assert(WARP * PACK == MOMENT_BLOCK, "a warp takes a block of coded moments");

/* One thread's pack of a coded moment. */
struct Coded {
    uint8_t *codes;
    float *scale;
    int count; /* of its elements that lie within the slice */
};

DEVICE Coded coded_at(const UpdateSlices &slices, int slice, int slot, int scales_slot, int64_t col)
{
    int64_t left = slices.lengths[slice] - col;
    return {(uint8_t *)slices.data[slice][slot] + col,
            (float *)slices.data[slice][scales_slot] + (uint64_t)col / MOMENT_BLOCK,
            (int)MIN(left, (int64_t)PACK)};
}

DEVICE bool is_wide(const Coded &coded)
{
    return (coded.count == PACK) & ((uintptr_t)coded.codes % sizeof(uint64_t) == 0);
}

/* The first code is the lowest byte. */
DEVICE uint64_t fetch_codes(const Coded &coded)
{
    if (is_wide(coded))
        return *(const uint64_t *)coded.codes;
    uint64_t codes = 0;
    EACH_IN_PACK (i)
        if (i < coded.count)
            codes |= (uint64_t)coded.codes[i] << 8 * i;
    return codes;
}

/* Elements past the slice's end are 0, and stay so, which leaves them out of their block's scale. */
DEVICE Pack decode_moments(const Coded &coded, const CodeTable *table, uint64_t codes, float scale)
{
    Pack pack;
    EACH_IN_PACK (i)
        pack.v[i] = i < coded.count ? code_decode(table, (uint8_t)(codes >> 8 * i)) * scale : 0.0f;
    return pack;
}

/* The whole warp must call it. */
template <class Encode> DEVICE void store_moments(const Coded &coded, const Pack &pack, Encode encode)
{
    float largest = 0;
    EACH_IN_PACK (i)
        largest = fmaxf(largest, fabsf(pack.v[i]));
    largest = warp_reduce(largest, Max());
    if (threadIdx.x % WARP == 0)
        *coded.scale = largest;
    float inverse = inverse_scale(largest);
    uint64_t codes = 0;
    EACH_IN_PACK (i)
        codes |= (uint64_t)encode(pack.v[i], inverse) << 8 * i;
    if (is_wide(coded)) {
        *(uint64_t *)coded.codes = codes;
        return;
    }
    EACH_IN_PACK (i)
        if (i < coded.count)
            coded.codes[i] = (uint8_t)(codes >> 8 * i);
}

DEVICE void update_coded_pack(const UpdateSlices &slices, int slice, int64_t col, const Weights &weights,
                              const UpdateStep &step, const CodeTables &tables)
{
    Coded means = coded_at(slices, slice, UPDATE_MEAN, UPDATE_MEAN_SCALES, col);
    Coded variances = coded_at(slices, slice, UPDATE_VARIANCE, UPDATE_VARIANCE_SCALES, col);
    uint64_t mean_codes = fetch_codes(means), variance_codes = fetch_codes(variances);
    float mean_scale = *means.scale, variance_scale = *variances.scale;
    Fetched fetched = fetch_pack(weights.exact, 0, col);
    Pack gradient = load_pack(slices.operand(slice, UPDATE_GRADIENT), 0, col);
    Pack weight = unpack(weights.exact.dtype, fetched);
    Pack mean = decode_moments(means, &tables.with_sign, mean_codes, mean_scale);
    Pack variance = decode_moments(variances, &tables.without_sign, variance_codes, variance_scale);
    __syncwarp(); /* every lane has read the old scales */
    EACH_IN_PACK (i)
        adamw_coded_update(&step, gradient.v[i], &weight.v[i], &mean.v[i], &variance.v[i]);
    store_weights(weights, 0, col, weight);
    store_moments(means, mean,
                  [&](float m, float inverse) { return code_encode(&tables.with_sign, m * inverse); });
    store_moments(variances, variance,
                  [&](float v, float inverse) { return variance_code(&tables.without_sign, v, inverse); });
}

/* Each block first copies the tables to shared memory, so it should go on to many tiles. */
enum { MAX_CODED_BLOCKS = 4096 };

static __global__ void __launch_bounds__(PACK_THREADS)
    coded_update_kernel(Update update, const CodeTables *codes, const __grid_constant__ UpdateSlices slices)
{
    __shared__ CodeTables tables;
    UpdateStep step = *update.step;
    if (step.skipped)
        return;
    for (unsigned word = threadIdx.x; word < sizeof tables / sizeof(uint32_t); word += PACK_THREADS)
        ((uint32_t *)&tables)[word] = ((const uint32_t *)codes)[word];
    __syncthreads();
    int ahead_of_warp = (int)(threadIdx.x % WARP) * PACK;
    for (int tile = blockIdx.x; tile < slices.tiles; tile += gridDim.x) {
        int slice = slices.slice_of(tile);
        Weights weights = weights_of(update, slices, slice);
        int64_t col = slices.first_col(slice, tile),
                end = MIN(col + TILE, slices.lengths[slice] + ahead_of_warp);
#pragma unroll 1
        for (; col < end; col += SWEEP)
            update_coded_pack(slices, slice, col, weights, step, tables);
    }
}

void cuda_update(Launch &launch, const Call &call)
{
    UpdateStep *step = take_update_space(&launch.scratch);
    Update update = {step, (const StepScalars *)call.values[UPDATE_STEP].data,
                     (const uint64_t *)call.values[UPDATE_ORIGINS].data};
    start_kernel(update_step_kernel, 1, 1, 0, launch.stream, step, call.attrs->update, update.scalars,
                 (const float *)call.values[UPDATE_SQUARED_NORM].data);
    auto coded = [](const View *slice) { return slice[UPDATE_MEAN].dtype == DTYPE_BYTE; };
    auto plain = [&](const View *slice) { return !coded(slice); };
    UpdateSlices::each_table(call, UPDATE_SLICES, plain, [&](const UpdateSlices &table) {
        start_kernel(update_kernel, table.tiles, PACK_THREADS, 0, launch.stream, update, table);
    });
    UpdateSlices::each_table(call, UPDATE_SLICES, coded, [&](const UpdateSlices &table) {
        start_kernel(coded_update_kernel, MIN(table.tiles, (int32_t)MAX_CODED_BLOCKS), PACK_THREADS, 0,
                     launch.stream, update, launch.codes, table);
    });
}
