/* The parts of flash attention, after FlashAttention-2 (Dao, 2023): tiles of 16-bit rows in shared memory,
 * and their matmuls on tensor cores. SIZE is the head size, padded with zeros to 64 or 128.
 *
 * A warp owns 16 rows. In a fragment of 16 x 8 sums, a lane has elements [2 half + i] at row
 * lane / 4 + 8 half and column 2 (lane % 4) + i. Two such fragments side by side are laid out as a matmul's
 * left operand, so scores go from one matmul to the next without leaving registers. */
#pragma once

#include "kernels/cuda/attention.cuh"

enum { WARPS = 4, THREADS = WARPS * WARP, WARP_ROWS = 16, OWN_ROWS = WARPS * WARP_ROWS };

/* A step meets two tiles of other rows (k and v, or q and dy), and the next step's two arrive meanwhile.
 * Wider heads take fewer rows a step, which leaves registers for their wider sums. */
enum { MET_BYTES = 8192, STAGE_BYTES = 2 * MET_BYTES };
template <int SIZE> constexpr int STEP_ROWS = MET_BYTES / (2 * SIZE);

template <int COLS> using Fragments = float[COLS / 8][4]; /* the warp's rows x COLS */

DEVICE int warp_row()
{
    return (int)(threadIdx.x / WARP) * WARP_ROWS;
}

/* Within the block's rows. */
DEVICE int fragment_row(int half)
{
    return warp_row() + lane_index() / 4 + 8 * half;
}

DEVICE int fragment_col(int fragment, int element)
{
    return 8 * fragment + 2 * (lane_index() % 4) + element % 2;
}

/* Copies the first ROWS of head_rows(). What those lack, of rows and of columns, is zeros. */
template <int SIZE, int ROWS>
DEVICE void copy_tile(char *tile, const Attention &a, const View &from, int head, int origin, Range rows)
{
    constexpr int ACROSS = SIZE / CHUNK_COLS, DOWN = THREADS / ACROSS;
    int row = (int)(threadIdx.x / ACROSS), chunk = (int)(threadIdx.x % ACROSS);
    int left = chunk * CHUNK_COLS < a.heads.size ? rows.end - rows.first - row : 0;
    const uint16_t *start = (const uint16_t *)from.data + (origin + rows.first + row) * from.stride +
                            (head * a.heads.size + chunk * CHUNK_COLS);
    UNROLLED (pass, ROWS / DOWN)
        copy_chunk(tile + chunk_at<SIZE>(row, chunk) + chunk_at<SIZE>(pass * DOWN, 0),
                   start + pass * DOWN * from.stride, pass * DOWN < left);
}

/* Before sm_80 a copy cannot run beside a step, so one stage is enough. */
SCALAR int stage_count(int architecture)
{
    return architecture >= 80 ? 2 : 1;
}

DEVICE char *stage_of(int step)
{
    return dynamic_shared() + (unsigned)step % stage_count(architecture()) * STAGE_BYTES;
}

/* Columns 16 slice on, of the warp's rows of a tile of the block's own. */
template <int SIZE> DEVICE void load_operand(Operand &operand, const char *tile, int slice)
{
    ldmatrix_x4(operand, tile + slice_at<SIZE>(0, warp_row() + lane_index() % 16, slice, lane_index() / 16));
}

/* Starts the pipeline: fetch(step) copies what a step meets into its stage. The block's own rows, which the
 * caller has started copying into step 1's stage, go on into registers; meanwhile() runs as they arrive. */
template <int SIZE, class Fetch, class Meanwhile>
DEVICE void begin_steps(Operand (&operands)[SIZE / 16], Fetch fetch, Meanwhile meanwhile)
{
    if (architecture() >= 80)
        fetch(0);
    meanwhile();
    await_copies();
    UNROLLED (slice, SIZE / 16)
        load_operand<SIZE>(operands[slice], stage_of(1), slice);
    if (architecture() < 80) {
        __syncthreads();
        fetch(0);
    }
}

/* Calls compute(step) while the next step's rows arrive. The stages are free on return. */
template <class Fetch, class Compute> DEVICE void run_steps(int steps, Fetch fetch, Compute compute)
{
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        await_copies();
        bool more = step + 1 < steps;
        if (more && architecture() >= 80)
            fetch(step + 1);
        compute(step);
        if (more && architecture() < 80) {
            __syncthreads();
            fetch(step + 1);
        }
    }
    __syncthreads();
}

template <int SIZE> DEVICE int step_count(Range all)
{
    return (all.end - all.first + STEP_ROWS<SIZE> - 1) / STEP_ROWS<SIZE>;
}

/* All that is left at a step: it meets the first STEP_ROWS of them. */
template <int SIZE> DEVICE Range left_at(Range all, int step)
{
    return {all.first + step * STEP_ROWS<SIZE>, all.end};
}

template <int SIZE>
DEVICE void fetch_keys(const Attention &a, const Tile &tile, int head, Range all, int step)
{
    Range keys = left_at<SIZE>(all, step);
    copy_tile<SIZE, STEP_ROWS<SIZE>>(stage_of(step), a, a.k, head, tile.key_origin, keys);
    copy_tile<SIZE, STEP_ROWS<SIZE>>(stage_of(step) + MET_BYTES, a, a.v, head, tile.key_origin, keys);
}

/* dots += own met^T, over one slice of 16 columns. */
template <Dtype DTYPE, int SIZE, int COLS>
DEVICE void add_dots(Fragments<COLS> &dots, const Operand &own, const char *met, int slice)
{
    int row = lane_index() % 8 + lane_index() / 16 * 8, odd = lane_index() / 8 % 2;
    UNROLLED (pair, COLS / 16) {
        uint32_t b[4];
        ldmatrix_x4(b, met + slice_at<SIZE>(16 * pair, row, slice, odd));
        multiply_add<DTYPE>(dots[2 * pair], own, b[0], b[1]);
        multiply_add<DTYPE>(dots[2 * pair + 1], own, b[2], b[3]);
    }
}

/* sums += weights met, with the weights rounded to DTYPE. */
template <Dtype DTYPE, int SIZE, int COLS>
DEVICE void add_weighted(Fragments<SIZE> &sums, const Fragments<COLS> &weights, const char *met)
{
    UNROLLED (pair, COLS / 16) {
        Operand rounded;
        UNROLLED (i, 4) {
            const float(&fragment)[4] = weights[2 * pair + i / 2];
            rounded[i] = round_pair(DTYPE, fragment[i % 2 * 2], fragment[i % 2 * 2 + 1]);
        }
        UNROLLED (slice, SIZE / 16) {
            uint32_t b[4];
            ldmatrix_x4_transposed(
                b, met + slice_at<SIZE>(16 * pair, lane_index() % 16, slice, lane_index() / 16));
            multiply_add<DTYPE>(sums[2 * slice], rounded, b[0], b[1]);
            multiply_add<DTYPE>(sums[2 * slice + 1], rounded, b[2], b[3]);
        }
    }
}

/* Whether any of the warp's rows meets any of the COLS rows from `first` on. */
template <int COLS> DEVICE bool warp_meets(Band band, const Tile &tile, int first)
{
    int row = tile.own.first + warp_row();
    Range any = reach(band, Range{row, row + WARP_ROWS}, tile.length);
    return row < tile.own.end && first < any.end && any.first < first + COLS;
}

/* Calls meet(first, rows) on each COLS rows of a step that the warp meets, with where they lie in the stage.
 * Fewer at a time take fewer registers. */
template <int SIZE, int COLS, class Meet>
DEVICE void each_part(Band band, const Tile &tile, int step, int first, Meet meet)
{
#pragma unroll 1
    for (int row = 0; row < STEP_ROWS<SIZE>; row += COLS)
        if (warp_meets<COLS>(band, tile, first + row))
            meet(first + row, stage_of(step) + row * 2 * SIZE);
}

/* Makes minus infinity of the scores of rows that do not meet. Only a step on the band's edge has any. */
template <int COLS> DEVICE void mask(Fragments<COLS> &scores, Band band, const Tile &tile, int first)
{
    int row = tile.own.first + warp_row();
    if (reach(band, row + WARP_ROWS - 1, tile.length).first <= first &&
        first + COLS <= reach(band, row, tile.length).end)
        return;
    UNROLLED (half, 2) {
        Range seen = reach(band, tile.own.first + fragment_row(half), tile.length);
        int origin = first + fragment_col(0, 0);
        seen = {seen.first - origin, seen.end - origin};
        UNROLLED (f, COLS / 8)
            UNROLLED (i, 2)
                if (!contains(seen, 8 * f + i))
                    scores[f][2 * half + i] = -INFINITY;
    }
}

/* Turns scores into probabilities that lack only their denominator, and shrinks `y` to match. The four lanes
 * of a row agree on its highest score, and each keeps its own part of the total. */
template <int SIZE, int COLS>
DEVICE void advance_softmax(RunningSoftmax (&softmax)[2], Fragments<COLS> &p, Fragments<SIZE> &y, float scale)
{
    UNROLLED (half, 2) {
        float highest = -INFINITY;
        UNROLLED (f, COLS / 8)
            highest = fmaxf(highest, fmaxf(p[f][2 * half], p[f][2 * half + 1]));
        float shrink = raise_highest(softmax[half], warp_reduce(highest, Max(), 4) * scale);
        UNROLLED (f, SIZE / 8)
            UNROLLED (i, 2)
                y[f][2 * half + i] *= shrink;
        UNROLLED (f, COLS / 8)
            UNROLLED (i, 2) {
                p[f][2 * half + i] = fast_exp2(p[f][2 * half + i] * scale - softmax[half].highest);
                softmax[half].total += p[f][2 * half + i];
            }
    }
}

/* Turns `p` into the probabilities after dropout, and `d` into the scores' gradients. Given a fragment and an
 * element, `note_at` returns its query's note and `key_at` its key's row. */
template <int COLS, bool DROPS, class NoteAt, class KeyAt>
DEVICE void differentiate(const Attention &a, Fragments<COLS> &p, Fragments<COLS> &d, NoteAt note_at,
                          KeyAt key_at)
{
    UNROLLED (f, COLS / 8)
        UNROLLED (e, 4) {
            const QueryNote &note = note_at(f, e);
            differentiate_score(a, p[f][e], d[f][e], note,
                                DROPS ? dropout_at(a, note.dropout_key, key_at(f, e)) : 1);
        }
}

/* Stores the warp's rows of `to`, each half's times its factor. They pass through the warp's rows of a free
 * tile, to leave in whole chunks. */
template <Dtype DTYPE, int SIZE>
DEVICE void store_rows(View to, const Fragments<SIZE> &sums, const float (&factors)[2], char *tile)
{
    UNROLLED (half, 2)
        UNROLLED (f, SIZE / 8)
            *(uint32_t *)(tile + chunk_at<SIZE>(fragment_row(half), f) + 2 * fragment_col(0, 0)) =
                round_pair(DTYPE, sums[f][2 * half] * factors[half], sums[f][2 * half + 1] * factors[half]);
    __syncwarp();
    constexpr int ACROSS = SIZE / CHUNK_COLS, DOWN = WARP / ACROSS;
    UNROLLED (pass, WARP_ROWS / DOWN) {
        int row = warp_row() + pass * DOWN + lane_index() / ACROSS, chunk = lane_index() % ACROSS;
        if (row < to.rows && chunk * CHUNK_COLS < to.cols)
            *(uint4 *)((uint16_t *)to.data + row * to.stride + chunk * CHUNK_COLS) =
                *(const uint4 *)(tile + chunk_at<SIZE>(row, chunk));
    }
}

/* A share's sums stay in fp32, where the four lanes of a row fill a 32-byte sector between them. */
template <Dtype DTYPE, int SIZE>
DEVICE void store_key_sums(View to, const Fragments<SIZE> &sums, float factor, char *tile)
{
    if (to.dtype == DTYPE)
        return store_rows<DTYPE, SIZE>(to, sums, {factor, factor}, tile);
    UNROLLED (half, 2)
        UNROLLED (f, SIZE / 8)
            if (fragment_row(half) < to.rows && 8 * f < to.cols)
                *(float2 *)((float *)to.data + fragment_row(half) * to.stride + fragment_col(f, 0)) =
                    float2{sums[f][2 * half] * factor, sums[f][2 * half + 1] * factor};
}

/* The instance of a kernel template that suits `a`. One without dropout needs fewer registers. */
#define FLASH_INSTANCE(kernel, a)                                                                            \
    ((a).dropout.rate > 0 ? FLASH_OF_DTYPE(kernel, a, true) : FLASH_OF_DTYPE(kernel, a, false))
#define FLASH_OF_DTYPE(kernel, a, drops)                                                                     \
    ((a).q.dtype == DTYPE_BF16 ? FLASH_OF_SIZE(kernel, a, DTYPE_BF16, drops)                                 \
                               : FLASH_OF_SIZE(kernel, a, DTYPE_F16, drops))
#define FLASH_OF_SIZE(kernel, a, dtype, drops)                                                               \
    (padded_size(a) == 64 ? kernel<dtype, 64, drops> : kernel<dtype, 128, drops>)

static inline int padded_size(const Attention &a)
{
    return a.heads.size <= 64 ? 64 : 128;
}
