/* Flash attention, backward. Both kernels compute the probabilities again: that costs two more matmuls than
 * one kernel with atomic sums would, and makes the gradients repeat to the bit. Of a block's own rows, those
 * that give the scores stay in registers, and those that give the scores' gradients in shared memory. */
#include <limits.h>

#include "kernels/cuda/attention_flash.cuh"

/* Shared memory holds the stages, then the block's own tile, then each stage's notes. Before sm_80 the notes
 * stay in global memory, or two blocks would not fit a multiprocessor's 64 KiB. */
template <int SIZE> constexpr int OWN_BYTES = OWN_ROWS * 2 * SIZE;
template <int SIZE> constexpr int NOTES_BYTES = STEP_ROWS<SIZE> *(int)sizeof(QueryNote);
static_assert(sizeof(QueryNote) == CHUNK_BYTES, "a note is copied as a chunk");

DEVICE char *own_tile()
{
    return dynamic_shared() + stage_count(architecture()) * STAGE_BYTES;
}

template <int SIZE> DEVICE QueryNote *notes_of(int step)
{
    return (QueryNote *)(own_tile() + OWN_BYTES<SIZE> + step % 2 * NOTES_BYTES<SIZE>);
}

/* Adds q . k to `p`, and dy . v to `d` if that is wanted. */
template <Dtype DTYPE, int SIZE, int COLS, bool WANTS_D = true>
DEVICE void add_both_dots(Fragments<COLS> &p, Fragments<COLS> &d, const Operand (&own)[SIZE / 16],
                          const char *met)
{
    UNROLLED (slice, SIZE / 16) {
        add_dots<DTYPE, SIZE, COLS>(p, own[slice], met, slice);
        if (WANTS_D) {
            Operand loaded;
            load_operand<SIZE>(loaded, own_tile(), slice);
            add_dots<DTYPE, SIZE, COLS>(d, loaded, met + MET_BYTES, slice);
        }
    }
}

template <Dtype DTYPE, int SIZE, bool DROPS>
static __global__ void __launch_bounds__(THREADS, SIZE > 64 ? 2 : 3)
    flash_query_gradients(const __grid_constant__ Attention a)
{
    constexpr int COLS = 32;
    Tile tile = query_tile(a, OWN_ROWS);
    if (is_empty(tile.own))
        return;
    Range keys = reach(a.band, tile.own, tile.length);
    int shared_head = key_head(a, tile.head);
    auto fetch = [&](int step) { fetch_keys<SIZE>(a, tile, shared_head, keys, step); };
    copy_tile<SIZE, OWN_ROWS>(own_tile(), a, a.dy, tile.head, tile.query_origin, tile.own);
    Operand q[SIZE / 16];
    copy_tile<SIZE, OWN_ROWS>(stage_of(1), a, a.q, tile.head, tile.query_origin, tile.own);
    QueryNote notes[2];
    begin_steps<SIZE>(q, fetch, [&] {
        UNROLLED (half, 2)
            notes[half] = write_note<DTYPE, 4, SIZE>(a, tile, tile.own.first + fragment_row(half));
    });

    Fragments<SIZE> dq = {};
    run_steps(step_count<SIZE>(keys), fetch, [&](int step) {
        int top = left_at<SIZE>(keys, step).first;
        each_part<SIZE, COLS>(a.band, tile, step, top, [&](int first, const char *k) {
            Fragments<COLS> p = {}, d = {};
            add_both_dots<DTYPE, SIZE, COLS>(p, d, q, k);
            mask<COLS>(p, a.band, tile, first);
            differentiate<COLS, DROPS>(
                a, p, d, [&](int, int e) -> const QueryNote & { return notes[e / 2]; },
                [&](int f, int e) { return first + fragment_col(f, e); });
            add_weighted<DTYPE, SIZE, COLS>(dq, d, k);
        });
    });
    store_rows<DTYPE, SIZE>(head_rows(a, a.dq, tile.head, tile.query_origin, tile.own), dq,
                            {a.scale, a.scale}, stage_of(0));
}

/* Copies the first of a head's `queries` into a step's stage. */
template <int SIZE>
DEVICE void fetch_queries(const Attention &a, const Tile &tile, int head, Range queries, int step)
{
    constexpr int STEP = STEP_ROWS<SIZE>;
    copy_tile<SIZE, STEP>(stage_of(step), a, a.q, head, tile.query_origin, queries);
    copy_tile<SIZE, STEP>(stage_of(step) + MET_BYTES, a, a.dy, head, tile.query_origin, queries);
    int query = queries.first + (int)threadIdx.x;
    if (architecture() >= 80 && threadIdx.x < STEP)
        copy_chunk((char *)(notes_of<SIZE>(step) + threadIdx.x), note_of(a, tile, head, query),
                   query < queries.end);
}

/* Its scores are transposed: a row is a key. The steps go through each query head of the share in turn. */
template <Dtype DTYPE, int SIZE, bool DROPS, bool WANTS_DK, bool WANTS_DV>
DEVICE void sum_over_queries(const Attention &a, const KeyTile &tile)
{
    constexpr int STEP = STEP_ROWS<SIZE>, COLS = DROPS ? STEP / 2 : STEP;
    Band band = mirrored(a.band);
    Range queries = reach(band, tile.own, tile.length), heads = tile.query_heads;
    auto after = [&](int first) { return first + STEP < queries.end ? first + STEP : queries.first; };
    int fetched_head = heads.first, fetched = queries.first, computed_head = heads.first,
        computed = queries.first;
    auto fetch = [&](int step) {
        fetch_queries<SIZE>(a, tile, fetched_head, {fetched, queries.end}, step);
        fetched = after(fetched);
        fetched_head += fetched == queries.first;
    };
    if (WANTS_DK)
        copy_tile<SIZE, OWN_ROWS>(own_tile(), a, a.v, tile.head, tile.key_origin, tile.own);
    Operand k[SIZE / 16];
    copy_tile<SIZE, OWN_ROWS>(stage_of(1), a, a.k, tile.head, tile.key_origin, tile.own);
    begin_steps<SIZE>(k, fetch, [] {});

    Fragments<SIZE> dk = {}, dv = {};
    run_steps((heads.end - heads.first) * step_count<SIZE>(queries), fetch, [&](int step) {
        int head = computed_head, first = computed;
        computed = after(first);
        computed_head += computed == queries.first;
        const QueryNote *notes = architecture() >= 80 ? notes_of<SIZE>(step) : note_of(a, tile, head, first);
        int last = architecture() >= 80 ? INT_MAX : queries.end - 1 - first;
        each_part<SIZE, COLS>(band, tile, step, first, [&](int query, const char *q) {
            Fragments<COLS> p = {}, d = {};
            add_both_dots<DTYPE, SIZE, COLS, WANTS_DK>(p, d, k, q);
            mask<COLS>(p, band, tile, query);
            differentiate<COLS, DROPS>(
                a, p, d,
                [&](int f, int e) -> const QueryNote & {
                    return notes[min(query - first + fragment_col(f, e), last)];
                },
                [&](int, int e) { return tile.own.first + fragment_row(e / 2); });
            if (WANTS_DV)
                add_weighted<DTYPE, SIZE, COLS>(dv, p, q + MET_BYTES);
            if (WANTS_DK)
                add_weighted<DTYPE, SIZE, COLS>(dk, d, q);
        });
    });
    if (WANTS_DK)
        store_key_sums<DTYPE, SIZE>(head_rows(a, a.dk, tile.head, tile.result_origin, tile.own), dk, a.scale,
                                    stage_of(0));
    if (WANTS_DV)
        store_key_sums<DTYPE, SIZE>(head_rows(a, a.dv, tile.head, tile.result_origin, tile.own), dv, 1,
                                    own_tile());
}

/* Before sm_80, wide heads leave registers for one gradient at a time. */
template <Dtype DTYPE, int SIZE, bool DROPS>
static __global__ void __launch_bounds__(THREADS, 2) flash_key_gradients(const __grid_constant__ Attention a)
{
    KeyTile tile = key_tile(a, OWN_ROWS);
    if (is_empty(tile.own))
        return;
    if (SIZE > 64 && architecture() < 80) {
        sum_over_queries<DTYPE, SIZE, DROPS, true, false>(a, tile);
        __syncthreads();
        sum_over_queries<DTYPE, SIZE, DROPS, false, true>(a, tile);
    } else {
        sum_over_queries<DTYPE, SIZE, DROPS, true, true>(a, tile);
    }
}

void start_flash_attention_backward(const Launch &launch, const Attention &a)
{
    bool narrow = padded_size(a) == 64;
    int bytes = stage_count(launch.architecture) * STAGE_BYTES + (narrow ? OWN_BYTES<64> : OWN_BYTES<128>);
    int notes_bytes = launch.architecture < 80 ? 0 : 2 * (narrow ? NOTES_BYTES<64> : NOTES_BYTES<128>);
    start_tiles(launch, FLASH_INSTANCE(flash_query_gradients, a), tile_blocks(a, OWN_ROWS, a.heads.queries),
                THREADS, bytes, a);
    start_tiles(launch, FLASH_INSTANCE(flash_key_gradients, a),
                tile_blocks(a, OWN_ROWS, a.heads.keys * a.shares), THREADS, bytes + notes_bytes, a);
}
