/* The part of simd.c that only optimizers need. */
#pragma once

#include "engine/base/util.h"
#include "kernels/common/adafactor.h"
#include "kernels/cpu/each.h"
#include "kernels/cpu/simd.h"

static void sgd(float *weight, float *momentum, const float *gradient, UpdateStep step, int64_t n)
{
    float none[MOMENT_BLOCK];
    if (!momentum)
        momentum = memset(none, 0, sizeof none);
    EACH (i, n)
        sgd_update(&step, gradient[i], &weight[i], &momentum[i]);
}

static void adamw(float *weight, float *mean, float *variance, const float *gradient, UpdateStep step,
                  int64_t n)
{
    EACH (i, n)
        adamw_update(&step, gradient[i], &weight[i], &mean[i], &variance[i]);
}

/* A table's 32-bit words, four at a time: `index` is padded to suit. Plain loads are faster than gather
 * instructions on most processors, and than what a compiler makes of a plain loop. */
static inline void look_up(void *out, const void *table, uint16_t index[MOMENT_BLOCK + 4], int64_t n)
{
    typedef uint32_t __attribute__((may_alias)) Word;
    typedef uint32_t __attribute__((vector_size(16))) FourWords;
    const Word *words = table;
    memset(index + n, 0, 4 * sizeof *index);
    for (int64_t i = 0; i < n; i += 4) {
        FourWords found = {words[index[i]], words[index[i + 1]], words[index[i + 2]], words[index[i + 3]]};
        memcpy((Word *)out + i, &found, sizeof found);
    }
}

/* As fractions of the block's scale. */
static void decode_block(float fractions[MOMENT_BLOCK], CodedBlock block, int64_t n)
{
    uint16_t index[MOMENT_BLOCK + 4];
    EACH (i, n)
        index[i] = block.codes[i];
    look_up(fractions, block.format->table->values, index, n);
}

static inline __attribute__((always_inline)) void encode_block(CodedBlock block, const float *moments,
                                                               float largest, bool is_signed, int64_t n)
{
    uint16_t bucket[MOMENT_BLOCK + 4];
    uint32_t low_bits[MOMENT_BLOCK], found[MOMENT_BLOCK];
    float inverse = inverse_scale(largest);
    EACH (i, n) {
        int32_t bits =
            (int32_t)float_bits(fabsf(moments[i] * inverse)) - (CODE_FIRST_BUCKET << CODE_BUCKET_SHIFT);
        bits = MAX(bits, 0);
        bits = MIN(bits, (CODE_BUCKETS - 1) << CODE_BUCKET_SHIFT);
        bucket[i] = (uint16_t)(bits >> CODE_BUCKET_SHIFT);
        low_bits[i] = bits & CODE_BUCKET_MASK;
    }
    look_up(found, block.format->buckets, bucket, n);
    int32_t zero = block.format->table->zero;
    EACH (i, n) {
        int32_t code = (int32_t)((found[i] + low_bits[i]) >> CODE_BUCKET_SHIFT);
        int32_t lowest = is_signed ? 0 : min_variance_code(moments[i]);
        code = is_signed && moments[i] < 0 ? 2 * zero - code : code;
        block.codes[i] = (uint8_t)MAX(code, lowest);
    }
    *block.scale = largest;
}

static void adamw_coded(float *weight, CodedBlock mean, CodedBlock variance, const float *gradient,
                        UpdateStep step, int64_t n)
{
    float m[MOMENT_BLOCK], v[MOMENT_BLOCK], max_m = 0, max_v = 0;
    float scale_m = *mean.scale, scale_v = *variance.scale;
    decode_block(m, mean, n);
    decode_block(v, variance, n);
#pragma omp simd reduction(max : max_m, max_v)
    for (int64_t i = 0; i < n; i++) {
        m[i] *= scale_m;
        v[i] *= scale_v;
        adamw_coded_update(&step, gradient[i], &weight[i], &m[i], &v[i]);
        max_m = MAX(fabsf(m[i]), max_m);
        max_v = MAX(v[i], max_v);
    }
    encode_block(mean, m, max_m, true, n);
    encode_block(variance, v, max_v, false, n);
}

static void add_squares(float *sums, const float *x, int64_t n)
{
    EACH (i, n)
        sums[i] += x[i] * x[i];
}

static void adafactor_directions(float *u, const float *gradient, float gradient_scale, float row_factor,
                                 const float *columns, int64_t n)
{
    EACH (i, n)
        u[i] = adafactor_direction(gradient[i] * gradient_scale, row_factor, columns[i]);
}
