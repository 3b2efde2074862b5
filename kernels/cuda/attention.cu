/* Attention's launchers: they lay out the operands and choose the kernels. */
#include "kernels/cuda/attention.cuh"

enum { UNBOUNDED = 1 << 30 };

static View key_half(View keys_and_values)
{
    return view_cols(keys_and_values, 0, keys_and_values.cols / 2);
}

static View value_half(View keys_and_values)
{
    return view_cols(keys_and_values, keys_and_values.cols / 2, keys_and_values.cols / 2);
}

static Attention attention_over(const Call &call, View keys_and_values)
{
    const AttentionAttrs &attrs = call.attrs->attention;
    assert(attrs.heads.size <= MAX_HEAD_SIZE && attrs.scale > 0);
    Attention a = {};
    a.heads = attrs.heads;
    a.scale = attrs.scale;
    int farthest = attrs.window ? MIN(attrs.window - 1, UNBOUNDED) : UNBOUNDED;
    a.band = {farthest, attrs.causal ? 0 : farthest};
    a.q = attention_operands(&call, call.values).q;
    a.k = key_half(keys_and_values);
    a.v = value_half(keys_and_values);
    a.y = call.values[Y];
    return a;
}

static Attention packed_attention(const Call &call)
{
    Attention a = attention_over(call, attention_operands(&call, call.values).kv);
    a.dropout = call.attrs->attention.dropout;
    a.dropout_gain = 1.0f / (1.0f - a.dropout.rate);
    a.dropout_floor = (uint32_t)ceilf(a.dropout.rate * 0x1p24f) << 8;
    a.dropout_keys = (const uint64_t *)call.values[ATTENTION_KEYS].data;
    a.spans = (const int32_t *)call.values[ATTENTION_SPANS].data;
    a.sequences = (int)call.values[ATTENTION_SPANS].rows;
    a.log_sum = call.values[ATTENTION_LOG_SUM];
    return a;
}

static bool has_wide_heads(const Attention &a)
{
    return a.heads.size > PANEL_COLS;
}

/* The flash kernels need tensor cores for the dtype, and rows of heads that move 16 bytes at a time. Those
 * for wide heads have no dropout. */
static bool suits_flash(const Launch &launch, const Attention &a)
{
    bool suits = has_tensor_cores(launch, a.q.dtype) && !(has_wide_heads(a) && a.dropout.rate > 0);
    for (const View &view : {a.q, a.k, a.v, a.y, a.dy, a.dq, a.dk, a.dv})
        suits &= (uintptr_t)view.data % sizeof(uint4) == 0 && view.stride % PACK == 0;
    return suits && a.heads.size % PACK == 0;
}

static void start_forward(const Launch &launch, const Attention &a)
{
    if (!suits_flash(launch, a))
        start_plain_attention(launch, a);
    else if (has_wide_heads(a))
        start_wide_flash_attention(launch, a);
    else
        start_flash_attention(launch, a);
}

void cuda_attention(Launch &launch, const Call &call)
{
    if (call.values[X].rows > 0)
        start_forward(launch, packed_attention(call));
}

void cuda_attention_backward(Launch &launch, const Call &call)
{
    if (call.values[X].rows == 0)
        return;
    AttentionSpace space = take_attention_space(&launch.scratch, &call);
    Attention a = packed_attention(call);
    View result = space.gradients.kv;
    View sums = space.shares > 1 ? space.share_sums : result;
    a.dy = call.gradients[Y];
    a.dq = space.gradients.q;
    a.dk = key_half(sums);
    a.dv = value_half(sums);
    a.notes = (QueryNote *)space.notes.data;
    a.shares = space.shares;
    if (!suits_flash(launch, a))
        start_plain_attention_backward(launch, a);
    else if (has_wide_heads(a))
        start_wide_flash_attention_backward(launch, a);
    else
        start_flash_attention_backward(launch, a);
    if (space.shares > 1)
        sum_stacked(launch, result, sums);
}

/* The grid is [any, sequences]. */
static __global__ void append_to_cache(View cache, View fresh, const CachedSpan *spans, int cache_rows)
{
    CachedSpan span = spans[blockIdx.y];
    int64_t first = span.slot * cache_rows + span.position;
    each_pack(span.end - span.first, fresh.cols, [&](int64_t row, int64_t col) {
        store_pack(cache, first + row, col, load_pack(fresh, span.first + row, col));
    });
}

void cuda_cached_attention(Launch &launch, const Call &call)
{
    if (call.values[X].rows == 0)
        return;
    View cache = call.values[CACHED_ATTENTION_CACHE], spans = call.values[CACHED_ATTENTION_SPANS];
    Attention a = attention_over(call, cache);
    a.spans = (const int32_t *)spans.data;
    a.sequences = (int)spans.rows;
    a.cache_rows = call.attrs->attention.longest;
    View fresh = attention_operands(&call, call.values).kv;
    if (int64_t packs = divide_up(fresh.rows, a.sequences) * divide_up(fresh.cols, PACK))
        start_kernel(append_to_cache, dim3(blocks_for(packs, PACK_THREADS), a.sequences), PACK_THREADS, 0,
                     launch.stream, cache, fresh, (const CachedSpan *)spans.data, a.cache_rows);
    if (fresh.rows == a.sequences)
        start_decoding(launch, a, take_attention_space(&launch.scratch, &call));
    else
        start_forward(launch, a);
}
