/* Attention without tensor cores, in any dtype and head size, on fp32 tiles in shared memory. A warp owns
 * four rows and meets 32 others a step. For their scores each lane takes one of those; for the weighted sums
 * each takes every 32nd column. A head of several PANELS passes through the same tiles a panel at a time. */
#include "kernels/cuda/attention.cuh"

enum { WARPS = 4, THREADS = WARPS * WARP, WARP_ROWS = 4, OWN_ROWS = WARPS * WARP_ROWS, STEP_ROWS = WARP };
enum { LANE_COLS = PANEL_COLS / WARP, MAX_PANELS = MAX_HEAD_SIZE / PANEL_COLS };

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
    int pitch = row_pitch(MIN(a.heads.size, (int)PANEL_COLS));
    return (THREADS + (2 * STEP_ROWS + own_tiles * OWN_ROWS) * pitch) * (int)sizeof(float4);
}

template <int PANELS> DEVICE Tiles shared_tiles(const Attention &a)
{
    int pitch = row_pitch(PANELS == 1 ? a.heads.size : PANEL_COLS);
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

/* The two matrices whose rows a step meets: k and v, or q and dy. */
struct Met {
    View rows[2];
};

DEVICE Met keys_met(const Attention &a, const Tile &tile, Range keys)
{
    int head = key_head(a, tile.head);
    return {{head_rows(a, a.k, head, tile.key_origin, keys), head_rows(a, a.v, head, tile.key_origin, keys)}};
}

/* A head of one panel stays in shared memory: the block's own rows throughout, and others for a step. */
template <int PANELS> DEVICE void keep_own(const Tiles &t, int which, View own)
{
    if (PANELS == 1)
        fill_tile(t.own[which], t.pitch, OWN_ROWS, own);
}

template <int PANELS> DEVICE void meet(const Tiles &t, const Met &met)
{
    if (PANELS > 1)
        return;
    __syncthreads();
    fill_tile(t.met[0], t.pitch, STEP_ROWS, met.rows[0]);
    fill_tile(t.met[1], t.pitch, STEP_ROWS, met.rows[1]);
    __syncthreads();
}

/* Adds the dot products of the warp's rows of `own` with this lane's row of `met`. */
DEVICE void add_dots(Scores &dots, const float4 *own, const float4 *met, int pitch)
{
    for (int at = 0; at < pitch - 1; at++) {
        float4 m = met[lane_index() * pitch + at];
        UNROLLED (r, WARP_ROWS) {
            float4 o = own[(warp_row() + r) * pitch + at];
            dots[r] = dots[r] + o.x * m.x + o.y * m.y + o.z * m.z + o.w * m.w;
        }
    }
}

/* Over the whole head. `which` of the two met matrices goes with `own`. */
template <int PANELS> DEVICE void dot_rows(Scores &dots, const Tiles &t, View own, const Met &met, int which)
{
    UNROLLED (r, WARP_ROWS)
        dots[r] = 0;
    if constexpr (PANELS == 1) {
        add_dots(dots, t.own[which], t.met[which], t.pitch);
    } else {
#pragma unroll 1
        for (int panel = 0; panel * PANEL_COLS < own.cols; panel++) {
            __syncthreads();
            fill_tile(t.own[0], t.pitch, OWN_ROWS, panel_of(own, panel));
            fill_tile(t.met[0], t.pitch, STEP_ROWS, panel_of(met.rows[which], panel));
            __syncthreads();
            add_dots(dots, t.own[0], t.met[0], t.pitch);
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

template <int PANELS>
DEVICE void weigh_rows(Sums (&sums)[PANELS], const Scores &weights, const Tiles &t, const Met &met, int which)
{
    if constexpr (PANELS == 1) {
        add_weighted(sums[0], weights, t, t.met[which]);
    } else {
        UNROLLED (panel, PANELS)
            if (panel * PANEL_COLS < met.rows[which].cols) {
                __syncthreads();
                fill_tile(t.met[0], t.pitch, STEP_ROWS, panel_of(met.rows[which], panel));
                __syncthreads();
                add_weighted(sums[panel], weights, t, t.met[0]);
            }
    }
}

/* `to` is the block's rows, and `r` one of this warp's. */
template <int PANELS> DEVICE void store_sums(View to, const Sums (&sums)[PANELS], int r, float factor)
{
    UNROLLED (c, PANELS * LANE_COLS)
        if (warp_row() + r < to.rows && c * WARP + lane_index() < to.cols)
            store_one(to, warp_row() + r, c * WARP + lane_index(),
                      sums[c / LANE_COLS][r][c % LANE_COLS] * factor);
}

DEVICE float kept(const Attention &a, uint64_t dropout_key, int key)
{
    return a.dropout.rate > 0 ? dropout_at(a, dropout_key, key) : 1.0f;
}

template <int PANELS>
static __global__ void __launch_bounds__(THREADS, 1) plain_forward(const __grid_constant__ Attention a)
{
    Tile tile = query_tile(a, OWN_ROWS);
    if (is_empty(tile.own))
        return;
    Tiles t = shared_tiles<PANELS>(a);
    View q = head_rows(a, a.q, tile.head, tile.query_origin, tile.own);
    keep_own<PANELS>(t, 0, q);
    Range keys = reach(a.band, tile.own, tile.length);
    int row = tile.own.first + warp_row();
    RunningSoftmax softmax[WARP_ROWS]; /* each lane has its own part of the totals */
    Sums y[PANELS] = {};
    for (; !is_empty(keys); keys.first += STEP_ROWS) {
        Met met = keys_met(a, tile, keys);
        meet<PANELS>(t, met);
        int key = keys.first + lane_index();
        Scores p;
        dot_rows<PANELS>(p, t, q, met, 0);
        UNROLLED (r, WARP_ROWS) {
            bool seen = contains(reach(a.band, row + r, tile.length), key);
            float score = seen ? p[r] * (a.scale * LOG2_E) : -INFINITY;
            float shrink = raise_highest(softmax[r], warp_reduce(score, Max()));
            UNROLLED (c, PANELS * LANE_COLS)
                y[c / LANE_COLS][r][c % LANE_COLS] *= shrink;
            p[r] = fast_exp2(score - softmax[r].highest);
            softmax[r].total += p[r];
            p[r] *= kept(a, dropout_key(a, tile, row + r), key);
        }
        weigh_rows(y, p, t, met, 1);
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

template <int PANELS>
static __global__ void __launch_bounds__(THREADS, 1)
    plain_query_gradients(const __grid_constant__ Attention a)
{
    Tile tile = query_tile(a, OWN_ROWS);
    if (is_empty(tile.own))
        return;
    Tiles t = shared_tiles<PANELS>(a);
    View q = head_rows(a, a.q, tile.head, tile.query_origin, tile.own);
    keep_own<PANELS>(t, 0, q);
    View dy = head_rows(a, a.dy, tile.head, tile.query_origin, tile.own);
    keep_own<PANELS>(t, 1, dy);
    int row = tile.own.first + warp_row();
    QueryNote notes[WARP_ROWS];
    UNROLLED (r, WARP_ROWS)
        notes[r] = write_note<ANY_FORMAT, WARP, PANELS * PANEL_COLS>(a, tile, row + r);
    Sums dq[PANELS] = {};
    for (Range keys = reach(a.band, tile.own, tile.length); !is_empty(keys); keys.first += STEP_ROWS) {
        Met met = keys_met(a, tile, keys);
        meet<PANELS>(t, met);
        int key = keys.first + lane_index();
        Scores p, d;
        dot_rows<PANELS>(p, t, q, met, 0);
        dot_rows<PANELS>(d, t, dy, met, 1);
        UNROLLED (r, WARP_ROWS)
            differentiate(a, p[r], d[r], notes[r], key, contains(reach(a.band, row + r, tile.length), key));
        weigh_rows(dq, d, t, met, 0);
    }
    UNROLLED (r, WARP_ROWS)
        store_sums(head_rows(a, a.dq, tile.head, tile.query_origin, tile.own), dq, r, a.scale);
}

template <int PANELS>
static __global__ void __launch_bounds__(THREADS, 1) plain_key_gradients(const __grid_constant__ Attention a)
{
    KeyTile tile = key_tile(a, OWN_ROWS);
    if (is_empty(tile.own))
        return;
    Tiles t = shared_tiles<PANELS>(a);
    View k = head_rows(a, a.k, tile.head, tile.key_origin, tile.own);
    keep_own<PANELS>(t, 0, k);
    View v = head_rows(a, a.v, tile.head, tile.key_origin, tile.own);
    keep_own<PANELS>(t, 1, v);
    Band band = mirrored(a.band);
    int row = tile.own.first + warp_row();
    Sums dk[PANELS] = {}, dv[PANELS] = {};
    for (int head = tile.query_heads.first; head < tile.query_heads.end; head++) {
        for (Range queries = reach(band, tile.own, tile.length); !is_empty(queries);
             queries.first += STEP_ROWS) {
            Met met = {{head_rows(a, a.q, head, tile.query_origin, queries),
                        head_rows(a, a.dy, head, tile.query_origin, queries)}};
            meet<PANELS>(t, met);
            int query = queries.first + lane_index();
            QueryNote note = query < queries.end ? *note_of(a, tile, head, query) : QueryNote{};
            Scores p, d;
            dot_rows<PANELS>(p, t, k, met, 0);
            dot_rows<PANELS>(d, t, v, met, 1);
            UNROLLED (r, WARP_ROWS)
                differentiate(a, p[r], d[r], note, row + r,
                              contains(reach(band, row + r, tile.length), query));
            weigh_rows(dk, d, t, met, 0);
            weigh_rows(dv, p, t, met, 1);
        }
    }
    UNROLLED (r, WARP_ROWS) {
        store_sums(head_rows(a, a.dk, tile.head, tile.result_origin, tile.own), dk, r, a.scale);
        store_sums(head_rows(a, a.dv, tile.head, tile.result_origin, tile.own), dv, r, 1);
    }
}

#define PLAIN_INSTANCE(kernel, a) ((a).heads.size <= PANEL_COLS ? kernel<1> : kernel<MAX_PANELS>)

void start_plain_attention(const Launch &launch, const Attention &a)
{
    start_tiles(launch, PLAIN_INSTANCE(plain_forward, a), tile_blocks(a, OWN_ROWS, a.heads.queries), THREADS,
                shared_bytes(a, 1), a);
}

void start_plain_attention_backward(const Launch &launch, const Attention &a)
{
    int bytes = shared_bytes(a, 2);
    start_tiles(launch, PLAIN_INSTANCE(plain_query_gradients, a), tile_blocks(a, OWN_ROWS, a.heads.queries),
                THREADS, bytes, a);
    start_tiles(launch, PLAIN_INSTANCE(plain_key_gradients, a),
                tile_blocks(a, OWN_ROWS, a.heads.keys * a.shares), THREADS, bytes, a);
}
