/* Flash attention, forward. */
#include "kernels/cuda/attention_flash.cuh"

template <int COLS>
DEVICE void drop(const Attention &a, Fragments<COLS> &p, const uint64_t (&keys)[2], int first)
{
    UNROLLED (f, COLS / 8)
        UNROLLED (e, 4)
            p[f][e] *= dropout_at(a, keys[e / 2], first + fragment_col(f, e));
}

template <Dtype DTYPE, int SIZE, bool DROPS>
static __global__ void __launch_bounds__(THREADS, SIZE > 64 ? 2 : 3)
    flash_forward(const __grid_constant__ Attention a)
{
    constexpr int STEP = STEP_ROWS<SIZE>;
    Tile tile = query_tile(a, OWN_ROWS);
    if (is_empty(tile.own))
        return;
    Range keys = reach(a.band, tile.own, tile.length);
    int shared_head = key_head(a, tile.head);
    auto fetch = [&](int step) { fetch_keys<SIZE>(a, tile, shared_head, keys, step); };
    Operand q[SIZE / 16];
    copy_tile<SIZE, OWN_ROWS>(stage_of(1), a, a.q, tile.head, tile.query_origin, tile.own);
    uint64_t dropout_keys[2];
    begin_steps<SIZE>(q, fetch, [&] {
        UNROLLED (half, 2)
            dropout_keys[half] = DROPS ? dropout_key(a, tile, tile.own.first + fragment_row(half)) : 0;
    });

    RunningSoftmax softmax[2];
    Fragments<SIZE> y = {};
    run_steps(step_count<SIZE>(keys), fetch, [&](int step) {
        int first = left_at<SIZE>(keys, step).first;
        if (!warp_meets<STEP>(a.band, tile, first))
            return;
        const char *k = stage_of(step), *v = k + MET_BYTES;
        Fragments<STEP> p = {};
        UNROLLED (slice, SIZE / 16)
            add_dots<DTYPE, SIZE, STEP>(p, q[slice], k, slice);
        mask<STEP>(p, a.band, tile, first);
        advance_softmax<SIZE, STEP>(softmax, p, y, a.scale * LOG2_E);
        if (DROPS)
            drop<STEP>(a, p, dropout_keys, first);
        add_weighted<DTYPE, SIZE, STEP>(y, p, v);
    });

    float factors[2];
    UNROLLED (half, 2) {
        softmax[half].total = warp_reduce(softmax[half].total, Sum(), 4);
        factors[half] = 1 / softmax[half].total;
        if (lane_index() % 4 == 0)
            store_log_sum(a, tile, tile.own.first + fragment_row(half), softmax[half]);
    }
    store_rows<DTYPE, SIZE>(head_rows(a, a.y, tile.head, tile.query_origin, tile.own), y, factors,
                            stage_of(0));
}

void start_flash_attention(const Launch &launch, const Attention &a)
{
    start_tiles(launch, FLASH_INSTANCE(flash_forward, a), tile_blocks(a, OWN_ROWS, a.heads.queries), THREADS,
                stage_count(launch.architecture) * STAGE_BYTES, a);
}
