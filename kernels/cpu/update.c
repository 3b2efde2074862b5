/* The gradient's norm and the update, each in one pass over many slices. */
#include <pthread.h>

#include "kernels/cpu/updated_weights.h"

static MomentCodes mean_table, variance_table;
static pthread_once_t built = PTHREAD_ONCE_INIT;

static void build(MomentCodes *codes, const CodeTable *table)
{
    codes->table = table;
    for (uint32_t bucket = 0; bucket < CODE_BUCKETS; bucket++) {
        uint32_t first = (CODE_FIRST_BUCKET + bucket) << CODE_BUCKET_SHIFT, last = first | CODE_BUCKET_MASK;
        uint32_t code = code_encode(table, float_from_bits(first)),
                 midpoint = float_bits(table->midpoints[code]);
        codes->buckets[bucket] = code << CODE_BUCKET_SHIFT | (midpoint < last ? last - midpoint : 0);
    }
}

static void build_both(void)
{
    build(&mean_table, codes_signed());
    build(&variance_table, codes_unsigned());
}

static const MomentCodes *mean_codes(void)
{
    pthread_once(&built, build_both);
    return &mean_table;
}

static const MomentCodes *variance_codes(void)
{
    pthread_once(&built, build_both);
    return &variance_table;
}

enum { RUN = 2048 }; /* elements at a time: they stay in the first cache, and a float sums them well */

/* Up to `length` elements from `first`. */
static View run_of(View view, int64_t first, int64_t length)
{
    view = view_flat(view);
    return view_cols(view, first, MIN(length, view.cols - first));
}

void cpu_squared_norm(Launch *launch, const Call *call)
{
    View sums = take_thread_rows(launch, 2); /* a double each */
    if (only_sizing(launch))
        return;
    const Simd *simd = launch->simd;
    int shares = launch->threads;
#pragma omp parallel for num_threads(threads_now(shares))
    for (int share = 0; share < shares; share++) {
        double sum = 0;
        for (int slot = SQUARED_NORM_SLICES; slot < call->slot_count; slot++) {
            int64_t runs = divide_up(view_flat(call->values[slot]).cols, RUN);
            for (int64_t run = runs * share / shares; run < runs * (share + 1) / shares; run++) {
                float buffer[RUN];
                View part = run_of(call->values[slot], run * RUN, RUN);
                const float *values = load_row(simd, part, 0, buffer);
                sum += simd->dot(values, values, part.cols);
            }
        }
        *(double *)view_at(sums, share, 0) = sum;
    }
    float *stored = call->values[SQUARED_NORM_TOTAL].data;
    double total = call->values[SQUARED_NORM_TOTAL].add ? *stored : 0;
    for (int share = 0; share < shares; share++)
        total += *(double *)view_at(sums, share, 0);
    *stored = (float)total;
}

typedef struct {
    const View *slots;
    Weights weights; /* as one row */
} Slice;

static Slice slice_of(const Call *call, int index, int32_t step)
{
    const View *slots = call->values + UPDATE_SLICES + index * UPDATE_SLOTS;
    return (Slice){slots, weights_to_update(view_flat(slots[UPDATE_WEIGHT]), view_flat(slots[UPDATE_MASTER]),
                                            call->values[UPDATE_ORIGINS].data, index, step)};
}

/* Every rule goes block by block. An element then meets the same instructions, in a loop's vector body or in
 * its tail, however its parameter is cut into slices or shared among threads. */
static void update_block(const Simd *simd, const Slice *slice, int64_t block, const UpdateStep *step)
{
    const View *slots = slice->slots;
    int64_t first = block * MOMENT_BLOCK;
    float weight_buffer[MOMENT_BLOCK], gradient_buffer[MOMENT_BLOCK];
    int64_t count = MIN(MOMENT_BLOCK, slice->weights.working.cols - first);
    Weights weights = weights_in_row(slice->weights, 0, first, count);
    float *values = load_tile(simd, weights.exact, weight_buffer).data;
    const float *gradient =
        load_row(simd, run_of(slots[UPDATE_GRADIENT], first, MOMENT_BLOCK), 0, gradient_buffer);
    void *mean = view_at(slots[UPDATE_MEAN], 0, first), *variance = view_at(slots[UPDATE_VARIANCE], 0, first);

    if (step->rule == RULE_SGD) {
        simd->sgd(values, mean, gradient, *step, count);
    } else if (slots[UPDATE_MEAN].dtype == DTYPE_F32) {
        simd->adamw(values, mean, variance, gradient, *step, count);
    } else {
        CodedBlock means = {mean_codes(), mean, view_at(slots[UPDATE_MEAN_SCALES], 0, block)};
        CodedBlock variances = {variance_codes(), variance, view_at(slots[UPDATE_VARIANCE_SCALES], 0, block)};
        simd->adamw_coded(values, means, variances, gradient, *step, count);
    }
    store_weights(simd, weights, values);
}

void cpu_update(Launch *launch, const Call *call)
{
    if (only_sizing(launch))
        return;
    const StepScalars *scalars = call->values[UPDATE_STEP].data;
    const float *squared_norm = call->values[UPDATE_SQUARED_NORM].data;
    UpdateStep step = update_step(call->attrs->update, *scalars, *squared_norm);
    if (step.skipped)
        return;
#pragma omp parallel num_threads(threads_now(launch->threads))
    for (int index = 0; index < (call->slot_count - UPDATE_SLICES) / UPDATE_SLOTS; index++) {
        Slice slice = slice_of(call, index, scalars->step);
        int64_t blocks = divide_up(view_flat(slice.slots[UPDATE_WEIGHT]).cols, MOMENT_BLOCK);
#pragma omp for schedule(static) nowait
        for (int64_t block = 0; block < blocks; block++)
            update_block(launch->simd, &slice, block, &step);
    }
}
