/* Flash attention for heads of several panels, forward and backward. SIZE is the head size, padded with zeros
 * to 256 or 512, and a step meets STEP rows.
 *
 * threadIdx.y is a warp's panel. In it the warp works as it would on a head of one panel, so its dot products
 * are partial: the warps that own the same rows add theirs up through shared memory, and no matmul is
 * repeated. A block fills a multiprocessor's registers, where it keeps its own rows. */
#include "kernels/cuda/attention_flash_wide.cuh"

template <Dtype DTYPE, int SIZE, int STEP>
static __global__ void __launch_bounds__(WIDE_THREADS, 1)
    flash_forward_wide(const __grid_constant__ Attention a)
{
    using W = Wide<SIZE, STEP>;
    Tile tile = query_tile(a, W::OWN);
    if (is_empty(tile.own))
        return;
    OwnRows q;
    load_own(q, panel_rows(a, a.q, tile.head, tile.query_origin, tile.own));
    RunningSoftmax softmax[2];
    Fragments<PANEL_COLS> y = {};
    walk_keys<W, STEP>(a, tile, [&](int first, const char *k) {
        bool meets = warp_meets<STEP>(a.band, tile, first);
        Fragments<STEP> p = {};
        if (meets)
            post_dots<DTYPE, W, STEP>(p, 0, q, k);
        __syncthreads();
        if (!meets)
            return;
        collect_dots<W, STEP>(p, 0);
        mask<STEP>(p, a.band, tile, first);
        advance_softmax<PANEL_COLS, STEP>(softmax, p, y, a.scale * LOG2_E);
        add_weighted<DTYPE, PANEL_COLS, STEP>(y, p, k + W::TILE);
    });

    float factors[2];
    UNROLLED (half, 2) {
        softmax[half].total = warp_reduce(softmax[half].total, Sum(), 4);
        factors[half] = 1 / softmax[half].total;
        if (lane_index() % 4 == 0 && own_panel() == 0)
            store_log_sum(a, tile, tile.own.first + fragment_row(half), softmax[half]);
    }
    store_rows<DTYPE, PANEL_COLS>(panel_rows(a, a.y, tile.head, tile.query_origin, tile.own), y, factors,
                                  result_panel<W>());
}

/* A backward step's probabilities `p`, and its scores' gradients `d` if they are wanted. The whole block must
 * call it. It returns false in a warp that meets none of the step's rows. */
template <Dtype DTYPE, class W, int STEP, bool WANTS_D, class NoteAt>
DEVICE bool differentiate_step(const Attention &a, Band band, const Tile &tile, int first,
                               const OwnRows (&own)[2], const char *met, Fragments<STEP> &p,
                               Fragments<STEP> &d, NoteAt note_at)
{
    bool meets = warp_meets<STEP>(band, tile, first);
    if (meets) {
        post_dots<DTYPE, W, STEP>(p, 0, own[0], met);
        if (WANTS_D)
            post_dots<DTYPE, W, STEP>(d, 1, own[1], met + W::TILE);
    }
    __syncthreads();
    if (!meets)
        return false;
    collect_dots<W, STEP>(p, 0);
    if (WANTS_D)
        collect_dots<W, STEP>(d, 1);
    mask<STEP>(p, band, tile, first);
    differentiate<STEP, false>(a, p, d, note_at, [](int, int) { return 0; });
    return true;
}

template <Dtype DTYPE, int SIZE, int STEP>
static __global__ void __launch_bounds__(WIDE_THREADS, 1)
    flash_query_gradients_wide(const __grid_constant__ Attention a)
{
    using W = Wide<SIZE, STEP>;
    constexpr int LANES = WIDE_THREADS / W::OWN;
    Tile tile = query_tile(a, W::OWN);
    if (is_empty(tile.own))
        return;
    write_note<DTYPE, LANES, SIZE>(a, tile, tile.own.first + block_thread() / LANES);
    __syncthreads();
    QueryNote notes[2];
    UNROLLED (half, 2)
        notes[half] =
            *note_of(a, tile, tile.head, min(tile.own.first + fragment_row(half), tile.own.end - 1));
    OwnRows own[2];
    load_own(own[0], panel_rows(a, a.q, tile.head, tile.query_origin, tile.own));
    load_and_park<W>(own[1], panel_rows(a, a.dy, tile.head, tile.query_origin, tile.own));

    Fragments<PANEL_COLS> dq = {};
    auto note_at = [&](int, int e) -> const QueryNote & { return notes[e / 2]; };
    walk_keys<W, STEP>(a, tile, [&](int first, const char *k) {
        Fragments<STEP> p = {}, d = {};
        if (differentiate_step<DTYPE, W, STEP, true>(a, a.band, tile, first, own, k, p, d, note_at))
            add_weighted<DTYPE, PANEL_COLS, STEP>(dq, d, k);
    });
    store_rows<DTYPE, PANEL_COLS>(panel_rows(a, a.dq, tile.head, tile.query_origin, tile.own), dq,
                                  {a.scale, a.scale}, result_panel<W>());
}

/* Its scores are transposed: a row is a key. The steps go through each query head of the share in turn. */
template <Dtype DTYPE, class W, int STEP, bool WANTS_DK, bool WANTS_DV>
DEVICE void walk_queries(const Attention &a, const KeyTile &tile)
{
    Band band = mirrored(a.band);
    Range all = reach(band, tile.own, tile.length), heads = tile.query_heads;
    auto after = [&](int first) { return first + STEP < all.end ? first + STEP : all.first; };
    int head = heads.first, fetched = all.first, computed = all.first;
    auto fetch = [&](Arriving<W> &arriving, int step) {
        fetch_tile(arriving, step, 0, a, a.q, head, tile.query_origin, {fetched, all.end});
        fetch_tile(arriving, step, 1, a, a.dy, head, tile.query_origin, {fetched, all.end});
        if (int query = fetched + block_thread(); block_thread() < STEP)
            fetch_chunk(arriving.note, met_notes<W>(step) + block_thread(), note_of(a, tile, head, query),
                        query < all.end);
        fetched = after(fetched);
        head += fetched == all.first;
    };
    OwnRows own[2];
    load_own(own[0], panel_rows(a, a.k, tile.head, tile.key_origin, tile.own));
    if (WANTS_DK)
        load_and_park<W>(own[1], panel_rows(a, a.v, tile.head, tile.key_origin, tile.own));

    Fragments<PANEL_COLS> dk = {}, dv = {};
    run_wide_steps<W, STEP>(
        (heads.end - heads.first) * ((all.end - all.first + STEP - 1) / STEP), fetch, [&](int step) {
            int first = computed;
            computed = after(first);
            const char *q = met_panel<W>(step);
            auto note_at = [&](int f, int e) -> const QueryNote & {
                return met_notes<W>(step)[fragment_col(f, e)];
            };
            Fragments<STEP> p = {}, d = {};
            if (!differentiate_step<DTYPE, W, STEP, WANTS_DK>(a, band, tile, first, own, q, p, d, note_at))
                return;
            if (WANTS_DV)
                add_weighted<DTYPE, PANEL_COLS, STEP>(dv, p, q + W::TILE);
            if (WANTS_DK)
                add_weighted<DTYPE, PANEL_COLS, STEP>(dk, d, q);
        });
    KeyTile again = key_tile(a, W::OWN); /* so that it need not stay in registers */
    if (WANTS_DK)
        store_key_sums<DTYPE, PANEL_COLS>(panel_rows(a, a.dk, again.head, again.result_origin, again.own), dk,
                                          a.scale, result_panel<W>());
    __syncthreads();
    if (WANTS_DV)
        store_key_sums<DTYPE, PANEL_COLS>(panel_rows(a, a.dv, again.head, again.result_origin, again.own), dv,
                                          1, result_panel<W>());
}

/* Before sm_80, the arriving rows leave registers for one gradient at a time. */
template <Dtype DTYPE, int SIZE, int STEP>
static __global__ void __launch_bounds__(WIDE_THREADS, 1)
    flash_key_gradients_wide(const __grid_constant__ Attention a)
{
    using W = Wide<SIZE, STEP>;
    KeyTile tile = key_tile(a, W::OWN);
    if (is_empty(tile.own))
        return;
    if (architecture() < 80) {
        walk_queries<DTYPE, W, STEP, true, false>(a, tile);
        walk_queries<DTYPE, W, STEP, false, true>(a, tile);
    } else {
        walk_queries<DTYPE, W, STEP, true, true>(a, tile);
    }
}

/* `extra_bytes` of shared memory follow the stages. */
template <class W>
static void start_wide(const Launch &launch, void (*kernel)(Attention), const Attention &a, int heads,
                       int extra_bytes)
{
    start_tiles(launch, kernel, tile_blocks(a, W::OWN, heads), dim3(W::PANEL_THREADS, W::PANELS),
                stage_count(launch.architecture) * W::STAGE + extra_bytes, a);
}

#define WIDE_INSTANCE(kernel, a, ...)                                                                        \
    ((a).q.dtype == DTYPE_BF16 ? kernel<DTYPE_BF16, __VA_ARGS__> : kernel<DTYPE_F16, __VA_ARGS__>)

template <int SIZE> static void start_forward(const Launch &launch, const Attention &a)
{
    constexpr int STEP = 8192 / SIZE; /* so that a stage takes 32 KiB */
    using W = Wide<SIZE, STEP>;
    start_wide<W>(launch, WIDE_INSTANCE(flash_forward_wide, a, SIZE, STEP), a, a.heads.queries, W::PARTIALS);
}

template <int SIZE> static void start_backward(const Launch &launch, const Attention &a)
{
    constexpr int STEP = 16;
    using W = Wide<SIZE, STEP>;
    int bytes = 2 * W::PARTIALS + parked_bytes<W>(launch.architecture);
    start_wide<W>(launch, WIDE_INSTANCE(flash_query_gradients_wide, a, SIZE, STEP), a, a.heads.queries,
                  bytes);
    start_wide<W>(launch, WIDE_INSTANCE(flash_key_gradients_wide, a, SIZE, STEP), a, a.heads.keys * a.shares,
                  bytes + 2 * W::NOTES);
}

void start_wide_flash_attention(const Launch &launch, const Attention &a)
{
    (a.heads.size <= 256 ? start_forward<256> : start_forward<512>)(launch, a);
}

void start_wide_flash_attention_backward(const Launch &launch, const Attention &a)
{
    (a.heads.size <= 256 ? start_backward<256> : start_backward<512>)(launch, a);
}
