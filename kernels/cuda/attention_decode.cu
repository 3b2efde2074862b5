/* Attention for one query of each sequence, which waits only on reading the cache. A block takes a stretch of
 * one head's keys. In it, a group of adjacent lanes reads a key and its value PACKS packs each, and keeps its
 * own softmax. */
#include "kernels/cuda/attention.cuh"

enum { DECODE_THREADS = 256, ENOUGH_BLOCKS = 2048 };

/* This block's part of the keys that the query sees. It may be empty. */
DEVICE Range stretch_of(const Attention &a, int position, int stretch, int stretches)
{
    Range all = reach(a.band, position, position + 1);
    int each = (all.end - all.first + stretches - 1) / stretches, first = all.first + stretch * each;
    return {first, min(first + each, all.end)};
}

/* Joins the groups' results into a row of [weighted sum of values | highest score, denominator]. */
template <int PACKS>
DEVICE void join_groups(float *result, RunningSoftmax softmax, const Pack (&sum)[PACKS], int size, int lanes)
{
    constexpr int COLS = PACKS * PACK;
    __shared__ float sums[DECODE_THREADS * COLS], per_warp[DECODE_THREADS / WARP];
    int thread = (int)threadIdx.x;
    float shrink = raise_highest(softmax, block_reduce(softmax.highest, Max(), per_warp));
    UNROLLED (p, PACKS)
        EACH_IN_PACK (i)
            sums[thread * COLS + p * PACK + i] = sum[p].v[i] * shrink;
    float total = block_reduce(thread % lanes == 0 ? softmax.total : 0.0f, Sum(), per_warp);
    UNROLLED (p, PACKS)
        if (int col = p * DECODE_THREADS + thread; col < size) {
            float column = 0;
            for (int at = col; at < DECODE_THREADS * COLS; at += lanes * COLS)
                column += sums[at];
            result[col] = column;
        }
    if (thread == 0) {
        result[size] = softmax.highest;
        result[size + 1] = total;
    }
}

/* The grid is [heads, stretches, sequences]. */
template <int PACKS>
static __global__ void __launch_bounds__(DECODE_THREADS, 4 / PACKS)
    decode_stretches(const __grid_constant__ Attention a, View stretch_sums, int lanes)
{
    int head = (int)blockIdx.x, group = (int)threadIdx.x / lanes,
        col = (int)threadIdx.x % lanes * PACKS * PACK;
    CachedSpan span = cached_span(a, (int)blockIdx.z);
    Range keys = stretch_of(a, span.position, (int)blockIdx.y, (int)gridDim.y), top = {0, 1};
    int origin = span.slot * a.cache_rows;
    View k = head_rows(a, a.k, key_head(a, head), origin, top),
         v = head_rows(a, a.v, key_head(a, head), origin, top);
    Pack query[PACKS], sum[PACKS] = {};
    UNROLLED (p, PACKS)
        query[p] = load_pack(head_rows(a, a.q, head, span.first, top), 0, col + p * PACK);
    RunningSoftmax softmax;
    for (int first = keys.first; first < keys.end; first += DECODE_THREADS / lanes) {
        int row = min(first + group, keys.end - 1);
        Pack key[PACKS], value[PACKS];
        UNROLLED (p, PACKS) {
            key[p] = load_pack(k, row, col + p * PACK);
            value[p] = load_pack(v, row, col + p * PACK);
        }
        float dot = 0;
        UNROLLED (p, PACKS)
            EACH_IN_PACK (i)
                dot += query[p].v[i] * key[p].v[i];
        dot = warp_reduce(dot, Sum(), lanes);
        float score = first + group < keys.end ? dot * a.scale * LOG2_E : -INFINITY;
        float shrink = raise_highest(softmax, score), weight = fast_exp2(score - softmax.highest);
        softmax.total += weight;
        UNROLLED (p, PACKS)
            EACH_IN_PACK (i)
                sum[p].v[i] = sum[p].v[i] * shrink + weight * value[p].v[i];
    }
    float *result =
        (float *)view_at(stretch_sums, (blockIdx.z * gridDim.x + head) * gridDim.y + blockIdx.y, 0);
    join_groups(result, softmax, sum, a.heads.size, lanes);
}

/* The grid is [heads, sequences], and a thread takes a column. */
static __global__ void join_stretches(View y, View stretch_sums, int stretches)
{
    int head = (int)blockIdx.x, col = (int)threadIdx.x, size = (int)blockDim.x;
    int64_t first = (int64_t)(blockIdx.y * gridDim.x + head) * stretches;
    RunningSoftmax softmax;
    float sum = 0;
    for (int stretch = 0; stretch < stretches; stretch++) {
        const float *row = (const float *)view_at(stretch_sums, first + stretch, 0);
        float shrink = raise_highest(softmax, row[size]), weight = fast_exp2(row[size] - softmax.highest);
        softmax.total += weight * row[size + 1];
        sum = sum * shrink + weight * row[col];
    }
    store_one(y, blockIdx.y, head * size + col, sum / softmax.total);
}

void start_decoding(const Launch &launch, const Attention &a, const AttentionSpace &space)
{
    static_assert(MAX_HEAD_SIZE <= 2 * WARP * PACK, "a group of lanes lies within a warp");
    int packs = a.heads.size > WARP * PACK ? 2 : 1, lanes = 1;
    while (lanes * packs * PACK < a.heads.size)
        lanes *= 2;
    int stretches = MIN(space.stretches, (int)divide_up(ENOUGH_BLOCKS, a.heads.queries * a.sequences));
    start_kernel(packs == 1 ? decode_stretches<1> : decode_stretches<2>,
                 dim3(a.heads.queries, stretches, a.sequences), DECODE_THREADS, 0, launch.stream, a,
                 space.stretch_sums, lanes);
    start_kernel(join_stretches, dim3(a.heads.queries, a.sequences), a.heads.size, 0, launch.stream, a.y,
                 space.stretch_sums, stretches);
}
