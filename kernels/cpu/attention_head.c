#include "kernels/cpu/attention_head.h"

#include <math.h>
#include <string.h>

#include "engine/base/random.h"

enum {
    KEY_TILE = 256,
    STRIP = 48, /* the queries multiplied at once: the fewer, the less is computed only to be masked */
};

/* A tile of queries and one of keys, in fp32. Forward has no dy, turned_v, k or d_scores. */
typedef struct {
    Range rows, keys;
    View q, dy;               /* [rows, size] */
    View sum;                 /* [rows, size]: y or dq so far */
    View turned_k, turned_v;  /* [size, keys] */
    View v, k;                /* [keys, size] */
    float *scores, *d_scores; /* [STRIP, KEY_TILE] */
    bool in_bf16;
} Tiles;

static int64_t length(Range range)
{
    return range.end - range.first;
}

static int64_t lay_out(Tiles *t, float *buffer, int64_t size, bool backward)
{
    int64_t used = 0;
    t->q = take_tile(buffer, &used, QUERY_TILE, size);
    t->sum = take_tile(buffer, &used, QUERY_TILE, size);
    t->turned_k = take_tile(buffer, &used, size, KEY_TILE);
    t->scores = take_tile(buffer, &used, STRIP, KEY_TILE).data;
    if (!backward) {
        t->v = take_tile(buffer, &used, KEY_TILE, size);
        return used;
    }
    t->dy = take_tile(buffer, &used, QUERY_TILE, size);
    t->turned_v = take_tile(buffer, &used, size, KEY_TILE);
    t->k = take_tile(buffer, &used, KEY_TILE, size);
    t->d_scores = take_tile(buffer, &used, STRIP, KEY_TILE).data;
    return used;
}

int64_t head_buffer_floats(int64_t size, bool backward)
{
    return lay_out(&(Tiles){0}, NULL, size, backward);
}

static View rows_of(View view, Range rows)
{
    return view_rows(view, rows.first, length(rows));
}

static void widen_into(const Simd *simd, View tile, View from, Range rows)
{
    View part = rows_of(from, rows);
    simd->widen_rows(tile.data, tile.stride, &part);
}

static void turn_into(const Simd *simd, View tile, View from, Range rows)
{
    View part = rows_of(from, rows);
    simd->widen_turned(tile.data, tile.stride, &part);
}

/* A range as counted from the start of one that holds it. */
static Range within(Range range, Range tile)
{
    return (Range){range.first - tile.first, range.end - tile.first};
}

/* Those of `keys` that some of these queries see. */
static Range visible_keys(const Head *h, Range rows, Range keys)
{
    int64_t window = h->attrs->window;
    rows = h->is_one_token ? (Range){0, 1} : rows;
    int64_t first = window ? MAX(h->first_query + rows.first - window + 1, keys.first) : keys.first;
    int64_t ahead = h->attrs->causal ? 0 : window ? window - 1 : keys.end;
    int64_t end = MIN(h->first_query + rows.end + ahead, keys.end);
    first = MIN(first, keys.end);
    return (Range){first, MAX(end, first)};
}

/* Zeroes what one query does not see in its row of scores for `keys`, and returns the rest's columns. */
static Range mask_row(const Head *h, int64_t row, Range keys, float *scores)
{
    Range seen = within(visible_keys(h, (Range){row, row + 1}, keys), keys);
    if (length(seen) < length(keys)) {
        memset(scores, 0, seen.first * sizeof *scores);
        memset(scores + seen.end, 0, (length(keys) - seen.end) * sizeof *scores);
    }
    return seen;
}

static void drop_row(const Simd *simd, const Head *h, int64_t row, Range keys, float *values)
{
    if (h->attrs->dropout.rate > 0)
        simd->dropout(values, values, random_fold(h->keys[row], h->site), keys.first, h->attrs->dropout.rate,
                      length(keys));
}

/* One side of `a` is a strip. In bf16 the factors are rounded, if the processor multiplies faster so. */
static void multiply(const Simd *simd, const Tiles *t, View out, bool add, float scale, Factor a, Factor b)
{
    if (!t->in_bf16) {
        simd->multiply_matrices(out, add, scale, a, b);
        return;
    }
    _Alignas(64) float pairs[STRIP * KEY_TILE / 2];
    for (int64_t k = 0; k < factor_cols(a); k += KEY_TILE, add = true) {
        int64_t depth = MIN(KEY_TILE, factor_cols(a) - k);
        simd->multiply_matrices(out, add, scale, simd->pair_up(pairs, factor_block(a, 0, out.rows, k, depth)),
                                factor_block(b, k, depth, 0, out.cols));
    }
}

/* scale x these rows of a tile x these keys of a turned one. */
static View score(const Simd *simd, const Tiles *t, float *out, float scale, View tile, View turned,
                  Range rows, Range keys)
{
    View scores = view_dense(out, DTYPE_F32, length(rows), length(keys));
    scores.stride = spread_stride(KEY_TILE);
    multiply(simd, t, scores, false, scale, plain(rows_of(tile, within(rows, t->rows))),
             plain(view_cols(turned, keys.first - t->keys.first, length(keys))));
    return scores;
}

/* For one token, turning the keys would take longer than multiplying them. */
static View score_in_place(const Simd *simd, const Head *h, const Tiles *t, Range rows, Range keys)
{
    View scores = view_dense(t->scores, DTYPE_F32, length(rows), length(keys)), k = rows_of(h->k, keys);
    scores.stride = spread_stride(KEY_TILE);
    for (int64_t i = 0; i < scores.rows; i++) {
        float *s = view_at(scores, i, 0);
        simd->dot_rows(s, view_at(t->q, rows.first - t->rows.first + i, 0), &k);
        simd->scale(s, s, h->attrs->scale, scores.cols);
    }
    return scores;
}

static Tiles begin_tile(const Simd *simd, const Head *h, int64_t row, float *buffer, bool backward)
{
    Tiles t = {.rows = {row, MIN(row + QUERY_TILE, h->q.rows)},
               .in_bf16 = simd->pair_up && h->q.dtype == DTYPE_BF16 && !h->is_one_token};
    lay_out(&t, buffer, h->q.cols, backward);
    widen_into(simd, t.q, h->q, t.rows);
    return t;
}

static void clear_sum(const Tiles *t)
{
    zero_view(view_dense(t->sum.data, DTYPE_F32, 1, length(t->rows) * t->sum.stride));
}

/* A query's highest score so far, and its softmax's denominator. */
typedef struct {
    float peak, total;
} Softmax;

static void forward_strip(const Simd *simd, const Head *h, const Tiles *t, Range rows, Softmax *softmax)
{
    Range keys = visible_keys(h, rows, t->keys);
    if (length(keys) == 0)
        return;
    View scores = h->is_one_token ? score_in_place(simd, h, t, rows, keys)
                                  : score(simd, t, t->scores, h->attrs->scale, t->q, t->turned_k, rows, keys);
    View sum = rows_of(t->sum, within(rows, t->rows));
    for (int64_t i = 0; i < scores.rows; i++, softmax++) {
        float *s = view_at(scores, i, 0);
        Range seen = mask_row(h, rows.first + i, keys, s);
        if (length(seen) == 0)
            continue;
        float highest = simd->max(s + seen.first, length(seen));
        if (highest > softmax->peak && softmax->total > 0) {
            float shrink = expf(softmax->peak - highest);
            simd->scale(view_at(sum, i, 0), view_at(sum, i, 0), shrink, sum.cols);
            softmax->total *= shrink;
        }
        softmax->peak = MAX(softmax->peak, highest);
        softmax->total += simd->exp_shifted(s + seen.first, s + seen.first, softmax->peak, length(seen));
        drop_row(simd, h, rows.first + i, keys, s);
    }
    multiply(simd, t, sum, true, 1.0f, plain(scores), plain(rows_of(t->v, within(keys, t->keys))));
}

void head_forward(const Simd *simd, const Head *h, int64_t row, float *buffer)
{
    Tiles t = begin_tile(simd, h, row, buffer, false);
    clear_sum(&t);
    Softmax softmax[QUERY_TILE];
    for (int i = 0; i < QUERY_TILE; i++)
        softmax[i] = (Softmax){-INFINITY, 0};
    Range all = visible_keys(h, t.rows, (Range){0, h->k.rows});
    for (int64_t key = all.first; key < all.end; key += KEY_TILE) {
        t.keys = (Range){key, MIN(key + KEY_TILE, all.end)};
        if (!h->is_one_token)
            turn_into(simd, t.turned_k, h->k, t.keys);
        widen_into(simd, t.v, h->v, t.keys);
        for (int64_t at = row; at < t.rows.end; at += STRIP)
            forward_strip(simd, h, &t, (Range){at, MIN(at + STRIP, t.rows.end)}, &softmax[at - row]);
    }
    for (int64_t i = 0; i < length(t.rows); i++) {
        float *y = view_at(t.sum, i, 0);
        simd->scale(y, y, 1.0f / softmax[i].total, t.sum.cols);
        if (view_exists(h->log_sum))
            *(float *)view_at(h->log_sum, row + i, 0) = softmax[i].peak + logf(softmax[i].total);
    }
    store_tile(simd, rows_of(h->y, t.rows), t.sum);
}

/* `expected` is the mean of each query's d_scores, under its softmax. */
static void backward_strip(const Simd *simd, const Head *h, const Tiles *t, Range rows, const float *expected)
{
    Range keys = visible_keys(h, rows, t->keys), own = within(rows, t->rows);
    if (length(keys) == 0)
        return;
    float scale = h->attrs->scale;
    View scores = score(simd, t, t->scores, scale, t->q, t->turned_k, rows, keys);
    View d_scores = score(simd, t, t->d_scores, 1.0f, t->dy, t->turned_v, rows, keys);
    for (int64_t i = 0, row = rows.first; row < rows.end; i++, row++) {
        float *p = view_at(scores, i, 0), *d = view_at(d_scores, i, 0);
        Range seen = mask_row(h, row, keys, p);
        const float *log_sum = view_at(h->log_sum, row, 0);
        simd->exp_shifted(p + seen.first, p + seen.first, *log_sum, length(seen));
        drop_row(simd, h, row, keys, d);
        simd->softmax_backward(d, p, expected[i], length(keys));
        drop_row(simd, h, row, keys, p);
    }
    View q = rows_of(t->q, own), dy = rows_of(t->dy, own), k = rows_of(t->k, within(keys, t->keys));
    multiply(simd, t, rows_of(h->dv, keys), true, 1.0f, transposed(scores), plain(dy));
    multiply(simd, t, rows_of(h->dk, keys), true, scale, transposed(d_scores), plain(q));
    multiply(simd, t, rows_of(t->sum, own), true, scale, plain(d_scores), plain(k));
}

void head_backward(const Simd *simd, const Head *h, int64_t row, float *buffer)
{
    Tiles t = begin_tile(simd, h, row, buffer, true);
    widen_into(simd, t.dy, h->dy, t.rows);
    widen_into(simd, t.sum, h->y, t.rows);
    float expected[QUERY_TILE] = {0};
    for (int64_t i = 0; i < length(t.rows); i++)
        expected[i] = simd->dot(view_at(t.dy, i, 0), view_at(t.sum, i, 0), t.dy.cols);
    clear_sum(&t);
    Range all = visible_keys(h, t.rows, (Range){0, h->k.rows});
    for (int64_t key = all.first; key < all.end; key += KEY_TILE) {
        t.keys = (Range){key, MIN(key + KEY_TILE, all.end)};
        widen_into(simd, t.k, h->k, t.keys);
        turn_into(simd, t.turned_k, h->k, t.keys);
        turn_into(simd, t.turned_v, h->v, t.keys);
        for (int64_t at = row; at < t.rows.end; at += STRIP)
            backward_strip(simd, h, &t, (Range){at, MIN(at + STRIP, t.rows.end)}, &expected[at - row]);
    }
    store_tile(simd, rows_of(h->dq, t.rows), t.sum);
}
