/* What attention's kernels share. A block owns a tile of one sequence's rows in one head, and walks the rows
 * that they meet: forward and for dq it owns queries and walks keys, and for dk and dv the reverse. So each
 * result has one writer and one order of summing, and tokens x tokens never exists. */
#pragma once

#include <float.h>

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/spans.cuh"
#include "kernels/cuda/tiles.cuh"

extern "C" {
#include "kernels/cuda/attention_space.h"
}

/* Row i meets rows i - before to i + after, as far as the sequence has them. */
struct Band {
    int before, after;
};

struct Attention {
    Heads heads;
    float scale; /* positive, so that it leaves a masked score at minus infinity */
    Band band;   /* of a query's keys */
    DropoutAttrs dropout;
    float dropout_gain;     /* dropout_factor() of what is kept */
    uint32_t dropout_floor; /* the least random_bits() that is */
    const uint64_t *dropout_keys;

    const int32_t *spans;
    int sequences;
    int cache_rows; /* of a slot, if k and v are a cache and the spans are CachedSpans; or 0 */

    View q, k, v, y, log_sum; /* log_sum is optional forward */
    View dy, dq, dk, dv;      /* dk and dv have each share's rows in turn */
    QueryNote *notes;         /* dq's kernel writes them for dk and dv's */
    int shares;
};

void start_plain_attention(const Launch &launch, const Attention &a);
void start_plain_attention_backward(const Launch &launch, const Attention &a);
void start_flash_attention(const Launch &launch, const Attention &a);
void start_flash_attention_backward(const Launch &launch, const Attention &a);
void start_wide_flash_attention(const Launch &launch, const Attention &a);
void start_wide_flash_attention_backward(const Launch &launch, const Attention &a);
void start_decoding(const Launch &launch, const Attention &a, const AttentionSpace &space);

/* Rows of a sequence, counted from its start. */
struct Range {
    int first, end;
};

struct Tile {
    Range own;  /* empty if the block has nothing to do */
    int length; /* of the sequence */
    int head;
    int query_origin, key_origin; /* where the sequence's row 0 is in q, and in k and v */
};

static inline unsigned tile_blocks(const Attention &a, int rows, int heads)
{
    return (unsigned)(slot_count(a.q.rows, a.sequences, rows) * heads);
}

DEVICE CachedSpan cached_span(const Attention &a, int sequence)
{
    return ((const CachedSpan *)a.spans)[sequence];
}

DEVICE Tile tile_at(const Attention &a, int slot, int rows, int head)
{
    if (a.cache_rows) {
        SpanSlot span = span_slot(a.spans, CACHED_SPAN_COLS, a.sequences, slot, rows);
        CachedSpan cached = cached_span(a, span.sequence);
        int length = cached.position + span.length, first = cached.position + span.first;
        return {{first, min(first + rows, length)},
                length,
                head,
                span.start - cached.position,
                cached.slot * a.cache_rows};
    }
    SpanSlot span = span_slot(a.spans, 2, a.sequences, slot, rows);
    return {{span.first, min(span.first + rows, span.length)}, span.length, head, span.start, span.start};
}

/* Under a causal mask the last queries and the first keys have most to do, so their blocks go first. */
DEVICE Tile query_tile(const Attention &a, int rows)
{
    int block = (int)(gridDim.x - 1 - blockIdx.x);
    return tile_at(a, block / a.heads.queries, rows, block % a.heads.queries);
}

/* A tile of keys, and the query heads of its share. */
struct KeyTile : Tile {
    Range query_heads;
    int result_origin; /* where the sequence's row 0 is in dk and dv */
};

DEVICE KeyTile key_tile(const Attention &a, int rows)
{
    int share = (int)blockIdx.x % a.shares, block = (int)blockIdx.x / a.shares;
    Tile tile = tile_at(a, block / a.heads.keys, rows, block % a.heads.keys);
    int group = a.heads.queries / a.heads.keys, first = tile.head * group;
    return {tile,
            {first + share * group / a.shares, first + (share + 1) * group / a.shares},
            share * (int)a.q.rows + tile.key_origin};
}

DEVICE bool is_empty(Range range)
{
    return range.end <= range.first;
}

DEVICE bool contains(Range range, int row)
{
    return range.first <= row && row < range.end;
}

/* Of a key's queries, from that of a query's keys. */
DEVICE Band mirrored(Band band)
{
    return {band.after, band.before};
}

/* The rows that `rows` meet between them. */
DEVICE Range reach(Band band, Range rows, int length)
{
    return {max(rows.first - band.before, 0), min(rows.end + band.after, length)};
}

DEVICE Range reach(Band band, int row, int length)
{
    return reach(band, Range{row, row + 1}, length);
}

DEVICE int key_head(const Attention &a, int query_head)
{
    return query_head / (a.heads.queries / a.heads.keys);
}

/* One head's columns in some rows of the sequence whose row 0 is `origin`. */
DEVICE View head_rows(const Attention &a, View view, int head, int origin, Range rows)
{
    int64_t at = (origin + rows.first) * view.stride + head * a.heads.size;
    view.data = (char *)view.data + at * (view.dtype == DTYPE_F32 ? 4 : 2);
    view.rows = rows.end - rows.first;
    view.cols = a.heads.size;
    return view;
}

/* One panel of a head's columns. Past the head's end it has a count of 0 or less. */
DEVICE View panel_of(View head, int panel)
{
    head.data = (char *)head.data + panel * PANEL_COLS * (head.dtype == DTYPE_F32 ? 4 : 2);
    head.cols = min((int)head.cols - panel * PANEL_COLS, (int)PANEL_COLS);
    return head;
}

/* A row past the tile's end gets any key. */
DEVICE uint64_t dropout_key(const Attention &a, const Tile &tile, int row)
{
    bool drawn = a.dropout.rate > 0 && row < tile.own.end;
    return drawn ? random_fold(a.dropout_keys[tile.query_origin + row], a.dropout.site + tile.head) : 0;
}

/* dropout_factor() with its division and conversion done beforehand, to keep them out of the inner loops. */
DEVICE float dropout_at(const Attention &a, uint64_t dropout_key, int key)
{
    return random_bits(dropout_key, key) < a.dropout_floor ? 0.0f : a.dropout_gain;
}

DEVICE float *log_sum_of(const Attention &a, const Tile &tile, int row)
{
    return (float *)a.log_sum.data + (tile.query_origin + row) * a.log_sum.stride + tile.head;
}

DEVICE QueryNote *note_of(const Attention &a, const Tile &tile, int head, int row)
{
    return a.notes + head * a.q.rows + (tile.query_origin + row);
}

/* Makes and stores a query's note, with each LANES lanes of the warp on one row. Past the tile's end it is
 * all zeros. */
template <Dtype FORMAT, int LANES, int MAX_SIZE>
DEVICE QueryNote write_note(const Attention &a, const Tile &tile, int row)
{
    constexpr int PACKS = (MAX_SIZE / PACK + LANES - 1) / LANES;
    bool exists = row < tile.own.end;
    int lane = (int)threadIdx.x % LANES;
    View y = head_rows(a, a.y, tile.head, tile.query_origin, {row, row + 1});
    View dy = head_rows(a, a.dy, tile.head, tile.query_origin, {row, row + 1});
    float log_sum = exists ? *log_sum_of(a, tile, row) : 0, dot = 0;
    Fetched values[PACKS] = {}, gradients[PACKS] = {};
    UNROLLED (p, PACKS)
        if (int col = (p * LANES + lane) * PACK; exists && col < a.heads.size) {
            values[p] = fetch_pack<FORMAT>(y, 0, col);
            gradients[p] = fetch_pack<FORMAT>(dy, 0, col);
        }
    UNROLLED (p, PACKS) {
        Pack value = unpack<FORMAT>(y.dtype, values[p]), gradient = unpack<FORMAT>(dy.dtype, gradients[p]);
        EACH_IN_PACK (i)
            dot += value.v[i] * gradient.v[i];
    }
    QueryNote note = {log_sum * LOG2_E, warp_reduce(dot, Sum(), LANES), dropout_key(a, tile, row)};
    if (exists && lane == 0)
        *note_of(a, tile, tile.head, row) = note;
    return note;
}

/* Turns `p` from q . k into the probability times dropout's `factor`, and `d` from dy . v into the score's
 * gradient. */
DEVICE void differentiate_score(const Attention &a, float &p, float &d, const QueryNote &note, float factor)
{
    float probability = fast_exp2(p * (a.scale * LOG2_E) - note.log2_sum);
    d = probability * (d * factor - note.expected);
    p = probability * factor;
}

/* One query's softmax so far, in powers of 2. The highest score starts finite, so that masked scores, which
 * are minus infinity, never meet it in a difference that is not a number. */
struct RunningSoftmax {
    float highest = -FLT_MAX, total = 0;
};

/* Takes in a score that may be the highest, and returns what earlier sums must be multiplied by. */
DEVICE float raise_highest(RunningSoftmax &softmax, float score)
{
    float highest = fmaxf(softmax.highest, score), shrink = fast_exp2(softmax.highest - highest);
    softmax = {highest, softmax.total * shrink};
    return shrink;
}

DEVICE void store_log_sum(const Attention &a, const Tile &tile, int row, RunningSoftmax softmax)
{
    if (view_exists(a.log_sum) && row < tile.own.end)
        *log_sum_of(a, tile, row) = (softmax.highest + log2f(softmax.total)) * (1 / LOG2_E);
}
