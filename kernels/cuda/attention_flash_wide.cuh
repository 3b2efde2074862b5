/* How the wide flash kernels lay out shared memory, fetch their tiles and add up their partial dot products.
 */
#pragma once

#include "kernels/cuda/attention_flash.cuh"

enum { WIDE_THREADS = 256, SLICES = PANEL_COLS / 16, ROW_BYTES = 2 * PANEL_COLS };

typedef Operand OwnRows[SLICES];

/* Shared memory holds the stages, the partial dot products, the parked slices, and each stage's notes. A
 * stage is two tiles, each of them panel after panel. */
template <int SIZE, int STEP> struct Wide {
    static constexpr int PANELS = SIZE / PANEL_COLS, PANEL_THREADS = WIDE_THREADS / PANELS;
    static constexpr int OWN = PANEL_THREADS / WARP * WARP_ROWS;
    static constexpr int TILE = PANELS * STEP * ROW_BYTES, STAGE = 2 * TILE;
    static constexpr int PARTIALS = WIDE_THREADS * (int)sizeof(Fragments<STEP>);
    static constexpr int NOTES = STEP * (int)sizeof(QueryNote);
    static constexpr int ACROSS = PANEL_THREADS / 8;
    static constexpr int CHUNKS = TILE / CHUNK_BYTES / WIDE_THREADS; /* that a thread copies of a tile */
};

/* Backward has two sets of own rows, and is short of registers. So each thread parks the last slices of the
 * second in shared memory, within sm_75's 64 KiB and sm_86's 99. */
template <class W> SCALAR int parked_slices(int architecture)
{
    return W::PANELS == 2 ? 6 : architecture >= 80 ? 4 : 3;
}

template <class W> SCALAR int parked_bytes(int architecture)
{
    return parked_slices<W>(architecture) * WIDE_THREADS * (int)sizeof(Operand);
}

template <class W> DEVICE bool is_parked(int slice)
{
    return slice >= SLICES - parked_slices<W>(architecture());
}

DEVICE int own_panel()
{
    return (int)threadIdx.y;
}

DEVICE int block_thread()
{
    return (int)(threadIdx.y * blockDim.x + threadIdx.x);
}

DEVICE int stage_index(int step)
{
    return (int)((unsigned)step % stage_count(architecture()));
}

/* The warp's panel of a step's first tile. */
template <class W> DEVICE char *met_panel(int step)
{
    return dynamic_shared() + stage_index(step) * W::STAGE + own_panel() * (W::TILE / W::PANELS);
}

template <class W> DEVICE char *partials(int which)
{
    return dynamic_shared() + stage_count(architecture()) * W::STAGE + which * W::PARTIALS;
}

template <class W> DEVICE uint4 &parked(int slice)
{
    return ((uint4 *)partials<W>(2))[(SLICES - 1 - slice) * WIDE_THREADS + block_thread()];
}

template <class W> DEVICE QueryNote *met_notes(int step)
{
    return (QueryNote *)(partials<W>(2) + parked_bytes<W>(architecture()) + stage_index(step) * W::NOTES);
}

/* The warp's panel of some rows of a head. */
DEVICE View panel_rows(const Attention &a, const View &view, int head, int origin, Range rows)
{
    return panel_of(head_rows(a, view, head, origin, rows), own_panel());
}

/* Where the results pass through on their way out, once the steps are over. */
template <class W> DEVICE char *result_panel()
{
    return dynamic_shared() + own_panel() * W::OWN * ROW_BYTES;
}

/* Straight from global memory, since a block does it once. What `from` lacks is zeros. */
DEVICE void load_own(OwnRows &operands, View from)
{
    UNROLLED (half, 2) {
        const uint16_t *row = (const uint16_t *)from.data + fragment_row(half) * from.stride;
        int cols = fragment_row(half) < from.rows ? (int)from.cols : 0;
        UNROLLED (f, 2 * SLICES)
            operands[f / 2][f % 2 * 2 + half] =
                8 * f < cols ? *(const uint32_t *)(row + fragment_col(f, 0)) : 0;
    }
}

template <class W> DEVICE void load_and_park(OwnRows &operands, View from)
{
    load_own(operands, from);
    UNROLLED (slice, SLICES)
        if (const Operand &o = operands[slice]; is_parked<W>(slice))
            parked<W>(slice) = uint4{o[0], o[1], o[2], o[3]};
}

/* Before sm_80 the next step's rows wait in registers, since no other block could work while they arrive. */
template <class W> struct Arriving {
    uint4 chunks[2][W::CHUNKS], note;
};

DEVICE void fetch_chunk(uint4 &waiting, void *to, const void *from, bool present)
{
    if (architecture() >= 80)
        copy_chunk((char *)to, from, present);
    else
        waiting = present ? *(const uint4 *)from : uint4{};
}

/* Eight rows of threads copy a panel of a tile. Calls visit(i, place, down, right) for each of this thread's
 * chunks, with its distance in rows and columns from the first. */
template <class W, class Visit> DEVICE void each_chunk(Visit visit)
{
    constexpr int PASSES = PANEL_COLS / CHUNK_COLS / W::ACROSS;
    unsigned first = chunk_at<PANEL_COLS>(threadIdx.x / W::ACROSS, threadIdx.x % W::ACROSS);
    UNROLLED (i, W::CHUNKS) {
        int down = i / PASSES * 8, right = i % PASSES * W::ACROSS;
        visit(i, first + chunk_at<PANEL_COLS>(down, right), down, right * CHUNK_COLS);
    }
}

/* Starts to copy the first of head_rows() into a step's first or second tile. What those lack is zeros. */
template <class W>
DEVICE void fetch_tile(Arriving<W> &arriving, int step, int which, const Attention &a, const View &from,
                       int head, int origin, Range rows)
{
    int row = rows.first + (int)(threadIdx.x / W::ACROSS);
    int col = own_panel() * PANEL_COLS + (int)(threadIdx.x % W::ACROSS) * CHUNK_COLS;
    const uint16_t *start =
        (const uint16_t *)from.data + (origin + row) * from.stride + (head * a.heads.size + col);
    each_chunk<W>([&](int i, unsigned place, int down, int right) {
        fetch_chunk(arriving.chunks[which][i], met_panel<W>(step) + which * W::TILE + place,
                    start + down * from.stride + right, down < rows.end - row && col < a.heads.size - right);
    });
}

/* Calls compute(step) while what fetch(arriving, step + 1) asks for arrives: two tiles, and NOTES notes.
 * Shared memory is free on return. */
template <class W, int NOTES, class Fetch, class Compute>
DEVICE void run_wide_steps(int steps, Fetch fetch, Compute compute)
{
    Arriving<W> arriving = {};
    fetch(arriving, 0);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        if (architecture() < 80) {
            __syncthreads();
            UNROLLED (which, 2)
                each_chunk<W>([&](int i, unsigned place, int, int) {
                    *(uint4 *)(met_panel<W>(step) + which * W::TILE + place) = arriving.chunks[which][i];
                });
            if (block_thread() < NOTES)
                *(uint4 *)(met_notes<W>(step) + block_thread()) = arriving.note;
        }
        await_copies();
        if (step + 1 < steps)
            fetch(arriving, step + 1);
        compute(step);
    }
    __syncthreads();
}

/* Calls compute(first, k) for each step of a tile of queries, with its first key and the warp's panel of k.
 */
template <class W, int STEP, class Compute>
DEVICE void walk_keys(const Attention &a, const Tile &tile, Compute compute)
{
    Range all = reach(a.band, tile.own, tile.length);
    int head = key_head(a, tile.head);
    auto fetch = [&](Arriving<W> &arriving, int step) {
        Range keys = {all.first + step * STEP, all.end};
        fetch_tile(arriving, step, 0, a, a.k, head, tile.key_origin, keys);
        fetch_tile(arriving, step, 1, a, a.v, head, tile.key_origin, keys);
    };
    run_wide_steps<W, 0>((all.end - all.first + STEP - 1) / STEP, fetch,
                         [&](int step) { compute(all.first + step * STEP, met_panel<W>(step)); });
}

/* Computes own met^T over the warp's panel, and leaves a copy for the other panels' warps. `which` is 0
 * for the scores, and 1 for their gradients. */
template <Dtype DTYPE, class W, int STEP>
DEVICE void post_dots(Fragments<STEP> &dots, int which, const OwnRows &own, const char *met)
{
    UNROLLED (slice, SLICES) {
        if (which == 0 || !is_parked<W>(slice)) {
            add_dots<DTYPE, PANEL_COLS, STEP>(dots, own[slice], met, slice);
        } else {
            uint4 o = parked<W>(slice);
            add_dots<DTYPE, PANEL_COLS, STEP>(dots, {o.x, o.y, o.z, o.w}, met, slice);
        }
    }
    float4 *posted = (float4 *)partials<W>(which) + block_thread();
    UNROLLED (f, STEP / 8)
        posted[f * WIDE_THREADS] = float4{dots[f][0], dots[f][1], dots[f][2], dots[f][3]};
}

/* Adds the other panels' dots, after a barrier. They are added in pairs, so every warp gets the same bits. */
template <class W, int STEP> DEVICE void collect_dots(Fragments<STEP> &dots, int which)
{
    UNROLLED (f, STEP / 8) {
        const float4 *posted = (const float4 *)partials<W>(which) + f * WIDE_THREADS;
        auto add = [&](float4 terms) {
            dots[f][0] += terms.x, dots[f][1] += terms.y, dots[f][2] += terms.z, dots[f][3] += terms.w;
        };
        add(posted[block_thread() ^ W::PANEL_THREADS]);
        if (W::PANELS == 4) {
            float4 third = posted[block_thread() ^ 2 * W::PANEL_THREADS];
            float4 fourth = posted[block_thread() ^ 3 * W::PANEL_THREADS];
            add(float4{third.x + fourth.x, third.y + fourth.y, third.z + fourth.z, third.w + fourth.w});
        }
    }
}
