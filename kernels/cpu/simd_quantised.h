/* The loops that expand 4-bit and 8-bit weights, which simd.c includes. */
#pragma once

#include "engine/base/quantised.h"
#include "engine/base/util.h"
#include "kernels/cpu/each.h"
#include "kernels/cpu/simd.h"

enum { NF4_RUN = 32 }; /* elements, from a multiple of this */

#ifdef __AVX2__
#include <immintrin.h>

/* Byte b of each of the 16 levels. A byte shuffle is a far cheaper table than a permutation of floats. */
typedef struct {
    __m256i plane[4];
} Levels;

static inline Levels nf4_levels(void)
{
    static const float levels[16] = NF4_LEVELS;
    uint8_t planes[4][16];
#pragma GCC unroll 64 /* so that the compiler works them out */
    for (int i = 0; i < 64; i++)
        planes[i / 16][i % 16] = (uint8_t)(float_bits(levels[i % 16]) >> i / 16 * 8);
    Levels made;
    for (int b = 0; b < 4; b++)
        made.plane[b] = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)planes[b]));
    return made;
}

static inline void expand_nf4_run(float *out, const uint8_t *codes, const Levels *levels, float scale)
{
    /* Unpacking works within each half of a register, so the halves take four codes in turn. */
    const __m256i spread = _mm256_setr_epi8(0, -1, 1, -1, 4, -1, 5, -1, 8, -1, 9, -1, 12, -1, 13, -1, //
                                            2, -1, 3, -1, 6, -1, 7, -1, 10, -1, 11, -1, 14, -1, 15, -1);
    __m256i pairs =
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)codes)), spread);
    __m256i code = (_mm256_srli_epi16(pairs, 4) | _mm256_slli_epi16(pairs, 8)) & _mm256_set1_epi8(15);
    __m256i bytes[4];
    for (int b = 0; b < 4; b++)
        bytes[b] = _mm256_shuffle_epi8(levels->plane[b], code);
    __m256i low[2] = {_mm256_unpacklo_epi8(bytes[0], bytes[1]), _mm256_unpackhi_epi8(bytes[0], bytes[1])};
    __m256i high[2] = {_mm256_unpacklo_epi8(bytes[2], bytes[3]), _mm256_unpackhi_epi8(bytes[2], bytes[3])};
    for (int i = 0; i < 2; i++) {
        _mm256_storeu_ps(out + 16 * i, (__m256)_mm256_unpacklo_epi16(low[i], high[i]) * scale);
        _mm256_storeu_ps(out + 16 * i + 8, (__m256)_mm256_unpackhi_epi16(low[i], high[i]) * scale);
    }
}
#else
typedef struct {
    float level[16];
} Levels;

static inline Levels nf4_levels(void)
{
    return (Levels){NF4_LEVELS};
}

static inline void expand_nf4_run(float *out, const uint8_t *codes, const Levels *levels, float scale)
{
    for (int i = 0; i < NF4_RUN; i++)
        out[i] = levels->level[nf4_code(codes, i)] * scale;
}
#endif

/* A run that is wanted only in part is expanded whole: the last block is padded. */
static inline void expand_nf4(float *out, Quantised in, const CodeTable *table, uint64_t first, uint64_t end)
{
    Levels levels = nf4_levels();
    for (uint64_t at = first / NF4_RUN * NF4_RUN; at < end; at += NF4_RUN) {
        float scale = quantised_scale(&in, table, (int64_t)(at / QUANTISED_BLOCK)), run[NF4_RUN];
        if (at >= first && at + NF4_RUN <= end) {
            expand_nf4_run(out + (at - first), in.codes + at / 2, &levels, scale);
            continue;
        }
        uint64_t from = MAX(at, first);
        expand_nf4_run(run, in.codes + at / 2, &levels, scale);
        memcpy(out + (from - first), run + (from - at), (MIN(at + NF4_RUN, end) - from) * sizeof *out);
    }
}

static inline void expand_int8(float *out, Quantised in, int64_t first, int64_t end)
{
    for (int64_t at = first, count; at < end; at += count, out += count) {
        count = MIN(QUANTISED_BLOCK - at % QUANTISED_BLOCK, end - at);
        float scale = in.scales[at / QUANTISED_BLOCK];
        const int8_t *levels = (const int8_t *)in.codes + at;
        EACH (i, count)
            out[i] = (float)levels[i] * scale;
    }
}

static void expand(View tile, const View *matrix, const CodeTable *table, int64_t row, int64_t col)
{
    enum { ROWS_AHEAD = 16 };
    Quantised whole = quantised_parts(matrix->data, matrix->dtype, matrix->rows * matrix->cols);
    float *out = tile.data;
    for (int64_t i = 0; i < tile.rows; i++, out += tile.stride) {
        int64_t first = (row + i) * matrix->cols + col;
        for (int64_t at = 0; at < tile.cols; at += QUANTISED_BLOCK)
            prefetch(whole.codes, (first + at + ROWS_AHEAD * matrix->cols) >> (whole.dtype == DTYPE_NF4));
        if (whole.dtype == DTYPE_NF4)
            expand_nf4(out, whole, table, first, first + tile.cols);
        else
            expand_int8(out, whole, first, first + tile.cols);
    }
}
