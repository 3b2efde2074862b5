/* Packing for AVX-512 BF16, which simd_matmul.h includes. Its instruction multiplies pairs of elements that
 * are neighbours in the sum, and a pair takes a float's place in the matmul. An odd last element is paired
 * with zero. A source is bf16, or fp32 that is rounded on the way. */
#pragma once

#include <immintrin.h>

#include "kernels/cpu/each.h"
#include "kernels/cpu/simd.h"

enum { SQUARE = 16 }; /* pairs in a register */

/* A matrix seen as pairs: of two neighbouring columns, or if `stacked` of two rows. */
typedef struct {
    View of;
    bool stacked;
    int64_t rows, cols;
} Paired;

INLINED Paired paired(View of, Dtype dtype, bool stacked)
{
    of.dtype = dtype;
    return (Paired){of, stacked, stacked ? (of.rows + 1) / 2 : of.rows,
                    stacked ? of.cols : (of.cols + 1) / 2};
}

INLINED __mmask16 first_lanes(int64_t count)
{
    return (__mmask16)((1u << MIN(count, SQUARE)) - 1);
}

INLINED const void *element(View in, int64_t row, int64_t col)
{
    return (const char *)in.data + (row * in.stride + col) * (in.dtype == DTYPE_F32 ? 4 : 2);
}

INLINED __m512 load_neighbours(View in, int64_t row, int64_t col)
{
    int64_t count = MIN(in.cols - col, 2 * SQUARE);
    if (in.dtype == DTYPE_BF16)
        return (__m512)_mm512_maskz_loadu_epi16((__mmask32)((UINT64_C(1) << count) - 1),
                                                element(in, row, col));
    const float *from = element(in, row, col);
    __m512 second = count > SQUARE ? _mm512_maskz_loadu_ps(first_lanes(count - SQUARE), from + SQUARE)
                                   : _mm512_setzero_ps();
    return (__m512)_mm512_cvtne2ps_pbh(second, _mm512_maskz_loadu_ps(first_lanes(count), from));
}

INLINED __m512 load_stacked(View in, int64_t row, int64_t col)
{
    bool has_lower = row + 1 < in.rows;
    __mmask16 lanes = first_lanes(in.cols - col), lower_lanes = has_lower ? lanes : 0;
    const void *upper = element(in, row, col), *lower = element(in, row + has_lower, col);
    if (in.dtype == DTYPE_BF16)
        return (__m512)(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(lanes, upper)) |
                        _mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(lower_lanes, lower)),
                                          16));
    static const uint16_t in_turn[32] = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                         8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    __m512bh both =
        _mm512_cvtne2ps_pbh(_mm512_maskz_loadu_ps(lower_lanes, lower), _mm512_maskz_loadu_ps(lanes, upper));
    return (__m512)_mm512_permutexvar_epi16(_mm512_loadu_si512(in_turn), (__m512i)both);
}

/* Zeros lie beyond the last column. */
INLINED __m512 load_pairs(Paired in, int64_t row, int64_t col)
{
    return in.stacked ? load_stacked(in.of, 2 * row, col) : load_neighbours(in.of, row, 2 * col);
}

/* Asks for the source of the pairs that lie `ahead` rows further down. */
INLINED void prefetch_pairs(Paired in, int64_t row, int64_t col, int64_t ahead)
{
    int64_t size = in.of.dtype == DTYPE_F32 ? 4 : 2, row_bytes = in.of.stride * size;
    const void *from = in.stacked ? element(in.of, 2 * row, col) : element(in.of, row, 2 * col);
    int64_t bytes = (in.stacked ? 2 : 1) * ahead * row_bytes;
    prefetch(from, bytes);
    if (in.stacked || size == 4)
        prefetch(from, bytes + (in.stacked ? row_bytes : 64));
}

INLINED void copy_pairs(float *out, int64_t stride, Paired in, bool fetched)
{
    for (int64_t row = 0; row < in.rows; row++, out += stride) {
        for (int64_t col = 0; col < in.cols; col += SQUARE) {
            if (!fetched)
                prefetch_pairs(in, row, col, 8);
            _mm512_mask_storeu_ps(out + col, first_lanes(in.cols - col), load_pairs(in, row, col));
        }
    }
}

INLINED void transpose_pairs(__m512 rows[SQUARE])
{
    __m512 mixed[SQUARE];
    UNROLLED (i, 8) {
        mixed[2 * i] = _mm512_unpacklo_ps(rows[2 * i], rows[2 * i + 1]);
        mixed[2 * i + 1] = _mm512_unpackhi_ps(rows[2 * i], rows[2 * i + 1]);
    }
    UNROLLED (i, 8) {
        int from = i / 2 * 4 + i % 2;
        rows[2 * i] = _mm512_shuffle_ps(mixed[from], mixed[from + 2], 0x44);
        rows[2 * i + 1] = _mm512_shuffle_ps(mixed[from], mixed[from + 2], 0xee);
    }
    UNROLLED (i, 8) {
        int from = i / 4 * 8 + i % 4;
        mixed[from] = _mm512_shuffle_f32x4(rows[from], rows[from + 4], 0x88);
        mixed[from + 4] = _mm512_shuffle_f32x4(rows[from], rows[from + 4], 0xdd);
    }
    UNROLLED (i, 8) {
        rows[i] = _mm512_shuffle_f32x4(mixed[i], mixed[i + 8], 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(mixed[i], mixed[i + 8], 0xdd);
    }
}

INLINED void turn_square(float *out, int64_t stride, Paired in, int64_t row, int64_t col, bool fetched)
{
    __m512 square[SQUARE];
    UNROLLED (i, SQUARE) {
        square[i] = row + i < in.rows ? load_pairs(in, row + i, col) : _mm512_setzero_ps();
        if (!fetched && row + i < in.rows)
            prefetch_pairs(in, row + i, col, SQUARE);
    }
    transpose_pairs(square);
    UNROLLED (i, SQUARE)
        if (col + i < in.cols)
            _mm512_mask_storeu_ps(out + (col + i) * stride + row, first_lanes(in.rows - row), square[i]);
}

INLINED void turn_pairs(float *out, int64_t stride, Paired in, bool fetched)
{
    for (int64_t row = 0; row < in.rows; row += SQUARE)
        for (int64_t col = 0; col < in.cols; col += SQUARE)
            turn_square(out, stride, in, row, col, fetched);
}

INLINED void pack_pairs(float *out, int64_t stride, Factor f, Dtype dtype, bool is_b)
{
    if (f.transposed)
        turn_pairs(out, stride, paired(f.view, dtype, !is_b), is_b);
    else
        copy_pairs(out, stride, paired(f.view, dtype, is_b), is_b);
}

static Factor pair_up(float *buffer, Factor a)
{
    int64_t pairs = (factor_cols(a) + 1) / 2;
    if (a.view.dtype == DTYPE_F32)
        pack_pairs(buffer, pairs, a, DTYPE_F32, false);
    else
        pack_pairs(buffer, pairs, a, DTYPE_BF16, false);
    return plain(view_cols(view_dense(buffer, DTYPE_BF16, factor_rows(a), 2 * pairs), 0, factor_cols(a)));
}

/* out: [half b's rows, its columns]. The matmul has fetched b already. */
static void pair_up_b(float *out, int64_t stride, Factor b)
{
    if (b.view.dtype == DTYPE_F32)
        pack_pairs(out, stride, b, DTYPE_F32, true);
    else
        pack_pairs(out, stride, b, DTYPE_BF16, true);
}
