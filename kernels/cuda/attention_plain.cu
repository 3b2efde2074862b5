/* Attention without tensor cores, in any dtype and head size, on fp32 tiles in shared memory. A warp owns
 * four rows and meets 32 others a step. For their scores each lane takes one of those; for the weighted sums
 * each takes every 32nd column. */
#include "kernels/cuda/attention.cuh"

enum { WARPS = 4, THREADS = WARPS * WARP, WARP_ROWS = 4, OWN_ROWS = WARPS * WARP_ROWS, STEP_ROWS = WARP };
enum { LANE_COLS = MAX_HEAD_SIZE / WARP };

typedef float Scores[WARP_ROWS];
typedef float Sums[WARP_ROWS][LANE_COLS];

/* A row takes an odd number of float4s, so that lanes on different rows use different banks. */
SCALAR int row_pitch(int size)
{
    return (int)divide_up(size, PACK) * 2 + 1;
}

/* Shared memory. Scores are own[0] met[0]^T, and their gradients come from own[1] met[1]^T. */
struct Tiles {
    float4 *weights; /* [THREADS]: each thread's Scores */
    float4 *met[2], *own[2];
    int pitch;
};

static int shared_bytes(const Attention &a, int own_tiles)
{
    return (THREADS + (2 * STEP_ROWS + own_tiles * OWN_ROWS) * row_pitch(a.heads.size)) * (int)sizeof(float4);
}

DEVICE Tiles shared_tiles(const Attention &a)
{
    int pitch = row_pitch(a.heads.size);
    float4 *weights = (float4 *)dynamic_shared(), *met = weights + THREADS,
           *own = met + 2 * STEP_ROWS * pitch;
    return {weights, {met, met + STEP_ROWS * pitch}, {own, own + OWN_ROWS * pitch}, pitch};
}

/* The first of this warp's rows, within the block's. */
DEVICE int warp_row()
{
    return (int)threadIdx.x / WARP * WARP_ROWS;
}

/* What `from` lacks, of rows and of columns, is zeros. */
DEVICE void fill_tile(float4 *tile, int pitch, int rows, View from)
{
    int packs = pitch / 2;
    for (int index = (int)threadIdx.x; index < rows * packs; index += THREADS) {
        int row = index / packs, across = index % packs;
        Pack p = row < from.rows ? load_pack(from, row, across * PACK) : Pack{};
        tile[row * pitch + 2 * across] = float4{p.v[0], p.v[1], p.v[2], p.v[3]};
        tile[row * pitch + 2 * across + 1] = float4{p.v[4], p.v[5], p.v[6], p.v[7]};
    }
}

DEVICE void meet(const Tiles &t, View first, View second)
{
    __syncthreads();
    fill_tile(t.met[0], t.pitch, STEP_ROWS, first);
    fill_tile(t.met[1], t.pitch, STEP_ROWS, second);
    __syncthreads();
}

DEVICE void meet_keys(const Attention &a, const Tile &tile, const Tiles &t, Range keys)
{
    int head = key_head(a, tile.head);
    meet(t, head_rows(a, a.k, head, tile.key_origin, keys), head_rows(a, a.v, head, tile.key_origin, keys));
}

/* The dot products of the warp's rows of `own` with this lane's row of `met`. */
DEVICE void dot_rows(Scores &dots, const float4 *own, const float4 *met, int pitch)
{
    UNROLLED (r, WARP_ROWS)
        dots[r] = 0;
    for (int at = 0; at < pitch - 1; at++) {
        float4 m = met[lane_index() * pitch + at];
        UNROLLED (r, WARP_ROWS) {
            float4 o = own[(warp_row() + r) * pitch + at];
            dots[r] = dots[r] + o.x * m.x + o.y * m.y + o.z * m.z + o.w * m.w;
        }
    }
}

/* sums += weights met, where each lane brings the weights of its row of `met`. */
DEVICE void add_weighted(Sums &sums, const Scores &weights, const Tiles &t, const float4 *met)
{
    float4 *collective = t.weights + threadIdx.x / WARP * WARP;
    __syncwarp();
    collective[lane_index()] = float4{weights[0], weights[1], weights[2], weights[3]};
    __syncwarp();
    for (int row = 0; row < STEP_ROWS; row++) {
        float4 w = collective[row];
        UNROLLED (c, LANE_COLS) {
            int col = c * WARP + lane_index();
            if (col >= 4 * (t.pitch - 1))
                break;
            float value = ((const float *)(met + row * t.pitch))[col];
            sums[0][c] += w.x * value;
            sums[1][c] += w.y * value;
            sums[2][c] += w.z * value;
            sums[3][c] += w.w * value;
        }
    }
}

/* `to` is the block's rows, and `r` one of this warp's. */
DEVICE void store_sums(View to, const Sums &sums, int r, float factor)
{
    UNROLLED (c, LANE_COLS)
        if (warp_row() + r < to.rows && c * WARP + lane_index() < to.cols)
            store_one(to, warp_row() + r, c * WARP + lane_index(), sums[r][c] * factor);
}

DEVICE float kept(const Attention &a, uint64_t dropout_key, int key)
{
    return a.dropout.rate > 0 ? dropout_at(a, dropout_key, key) : 1.0f;
}

static __global__ void __launch_bounds__(THREADS, 1) plain_forward(const __grid_constant__ Attention a)
{
    Tile tile = query_tile(a, OWN_ROWS);
    if (is_empty(tile.own))
        return;
    Tiles t = shared_tiles(a);
    fill_tile(t.own[0], t.pitch, OWN_ROWS, head_rows(a, a.q, tile.head, tile.query_origin, tile.own));
    Range keys = reach(a.band, tile.own, tile.length);
    int row = tile.own.first + warp_row();
    RunningSoftmax softmax[WARP_ROWS]; /* each lane has its own part of the totals */
    Sums y = {};
    for (; !is_empty(keys); keys.first += STEP_ROWS) {
        meet_keys(a, tile, t, keys);
        int key = keys.first + lane_index();
        Scores p;
        dot_rows(p, t.own[0], t.met[0], t.pitch);
        UNROLLED (r, WARP_ROWS) {
            bool seen = contains(reach(a.band, row + r, tile.length), key);
            float score = seen ? p[r] * (a.scale * LOG2_E) : -INFINITY;
            float shrink = raise_highest(softmax[r], warp_reduce(score, Max()));
            UNROLLED (c, LANE_COLS)
                y[r][c] *= shrink;
            p[r] = fast_exp2(score - softmax[r].highest);
            softmax[r].total += p[r];
            p[r] *= kept(a, dropout_key(a, tile, row + r), key);
        }
        add_weighted(y, p, t, t.met[1]);
    }
    UNROLLED (r, WARP_ROWS) {
        softmax[r].total = warp_reduce(softmax[r].total, Sum());
        store_sums(head_rows(a, a.y, tile.head, tile.query_origin, tile.own), y, r, 1 / softmax[r].total);
        if (lane_index() == 0)
            store_log_sum(a, tile, row + r, softmax[r]);
    }
}

DEVICE void differentiate(const Attention &a, float &p, float &d, const QueryNote &note, int key, bool seen)
{
    p = seen ? p : -INFINITY;
    differentiate_score(a, p, d, note, kept(a, note.dropout_key, key));
}

static __global__ void __launch_bounds__(THREADS, 1)
    plain_query_gradients(const __grid_constant__ Attention a)
{
    Tile tile = query_tile(a, OWN_ROWS);
    if (is_empty(tile.own))
        return;
    Tiles t = shared_tiles(a);
    fill_tile(t.own[0], t.pitch, OWN_ROWS, head_rows(a, a.q, tile.head, tile.query_origin, tile.own));
    fill_tile(t.own[1], t.pitch, OWN_ROWS, head_rows(a, a.dy, tile.head, tile.query_origin, tile.own));
    int row = tile.own.first + warp_row();
    QueryNote notes[WARP_ROWS];
    UNROLLED (r, WARP_ROWS)
        notes[r] = write_note<ANY_FORMAT, WARP, MAX_HEAD_SIZE>(a, tile, row + r);
    Sums dq = {};
    for (Range keys = reach(a.band, tile.own, tile.length); !is_empty(keys); keys.first += STEP_ROWS) {
        meet_keys(a, tile, t, keys);
        int key = keys.first + lane_index();
        Scores p, d;
        dot_rows(p, t.own[0], t.met[0], t.pitch);
        dot_rows(d, t.own[1], t.met[1], t.pitch);
        UNROLLED (r, WARP_ROWS)
            differentiate(a, p[r], d[r], notes[r], key, contains(reach(a.band, row + r, tile.length), key));
        add_weighted(dq, d, t, t.met[0]);
    }
    UNROLLED (r, WARP_ROWS)
        store_sums(head_rows(a, a.dq, tile.head, tile.query_origin, tile.own), dq, r, a.scale);
}

static __global__ void __launch_bounds__(THREADS, 1) plain_key_gradients(const __grid_constant__ Attention a)
{
    KeyTile tile = key_tile(a, OWN_ROWS);
    if (is_empty(tile.own))
        return;
    Tiles t = shared_tiles(a);
    fill_tile(t.own[0], t.pitch, OWN_ROWS, head_rows(a, a.k, tile.head, tile.key_origin, tile.own));
    fill_tile(t.own[1], t.pitch, OWN_ROWS, head_rows(a, a.v, tile.head, tile.key_origin, tile.own));
    Band band = mirrored(a.band);
    int row = tile.own.first + warp_row();
    Sums dk = {}, dv = {};
    for (int head = tile.query_heads.first; head < tile.query_heads.end; head++) {
        for (Range queries = reach(band, tile.own, tile.length); !is_empty(queries);
             queries.first += STEP_ROWS) {
            meet(t, head_rows(a, a.q, head, tile.query_origin, queries),
                 head_rows(a, a.dy, head, tile.query_origin, queries));
            int query = queries.first + lane_index();
            QueryNote note = query < queries.end ? *note_of(a, tile, head, query) : QueryNote{};
            Scores p, d;
            dot_rows(p, t.own[0], t.met[0], t.pitch);
            dot_rows(d, t.own[1], t.met[1], t.pitch);
            UNROLLED (r, WARP_ROWS)
                differentiate(a, p[r], d[r], note, row + r,
                              contains(reach(band, row + r, tile.length), query));
            add_weighted(dk, d, t, t.met[0]);
            add_weighted(dv, p, t, t.met[1]);
        }
    }
    UNROLLED (r, WARP_ROWS) {
        store_sums(head_rows(a, a.dk, tile.head, tile.result_origin, tile.own), dk, r, a.scale);
        store_sums(head_rows(a, a.dv, tile.head, tile.result_origin, tile.own), dv, r, 1);
    }
}

void start_plain_attention(const Launch &launch, const Attention &a)
{
    start_tiles(launch, plain_forward, tile_blocks(a, OWN_ROWS, a.heads.queries), THREADS, shared_bytes(a, 1),
                a);
}

void start_plain_attention_backward(const Launch &launch, const Attention &a)
{
    int bytes = shared_bytes(a, 2);
    start_tiles(launch, plain_query_gradients, tile_blocks(a, OWN_ROWS, a.heads.queries), THREADS, bytes, a);
    start_tiles(launch, plain_key_gradients, tile_blocks(a, OWN_ROWS, a.heads.keys * a.shares), THREADS,
                bytes, a);
}
