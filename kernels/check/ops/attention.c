/* Attention: one head of one sequence at a time, with its whole matrix of probabilities. */
#include "kernels/check/op_check.h"

enum { KV_APART = 1, FROZEN_KV = 2, KV_CACHED = 4 /* by another layer */ };

/* The columns that one query head reads. */
typedef struct {
    Matrix q, k, v;
} Qkv;

static Qkv split_heads(Matrix q, Matrix kv, Heads heads, int head)
{
    int key = head / (heads.queries / heads.keys), value = key + heads.keys;
    return (Qkv){matrix_cols(q, head * heads.size, heads.size), matrix_cols(kv, key * heads.size, heads.size),
                 matrix_cols(kv, value * heads.size, heads.size)};
}

/* Among the values or the gradients: kv if there is one, or else the columns of x after the queries. */
static Matrix keys_and_values(const Problem *p, const Matrix *slots, int kv)
{
    int64_t first = p->attrs.attention.heads.queries * p->attrs.attention.heads.size;
    return matrix_exists(p->values[kv]) ? slots[kv] : matrix_cols(slots[X], first, slots[X].cols - first);
}

static void put_qkv(Maker *m, int kv)
{
    Heads heads = m->c->attrs.attention.heads;
    if (m->c->options & (KV_APART | KV_CACHED))
        put_x(m, heads.queries * heads.size);
    else
        put_heads_x(m, heads);
    if (m->c->options & KV_APART)
        put_random(m, kv, per_token(m, m->formats.activations, 2 * heads.keys * heads.size), 0, UNIT_SPREAD);
}

/* A new matrix [queries, keys], before dropout. The queries are those of the last of the keys' tokens. */
static Matrix probabilities(const AttentionAttrs *attrs, Qkv in, Matrix log_sums)
{
    Matrix scores = matrix_zeros(DTYPE_F32, in.q.rows, in.k.rows);
    matrix_add_matmul(scores, attrs->scale, in.q, matrix_transposed(in.k));
    for (int64_t row = 0; row < scores.rows; row++) {
        int64_t i = in.k.rows - in.q.rows + row;
        for (int64_t j = 0; j < scores.cols; j++)
            if ((attrs->causal && j > i) || (attrs->window && MAX(i - j, j - i) >= attrs->window))
                *cell(scores, row, j) = -INFINITY;
    }
    matrix_softmax(scores, log_sums);
    return scores;
}

/* One head of one sequence. */
typedef struct {
    const AttentionAttrs *attrs;
    Qkv in, d_in;
    Matrix y, dy, log_sums;
    Matrix factors; /* dropout's: [queries, keys] */
} Head;

static void for_each_head(const Problem *p, void (*pass)(const Head *head))
{
    const AttentionAttrs *attrs = &p->attrs.attention;
    Heads heads = attrs->heads;
    Matrix spans = p->values[ATTENTION_SPANS], kv = keys_and_values(p, p->values, ATTENTION_KV);
    Matrix d_kv = keys_and_values(p, p->gradients, ATTENTION_KV);
    for (int64_t s = 0; s < spans.rows; s++) {
        int64_t first = (int64_t)*cell(spans, s, 0), count = (int64_t)*cell(spans, s, 1) - first;
        Matrix keys = matrix_rows(p->values[ATTENTION_KEYS], first, count);
        for (int h = 0; h < heads.queries; h++) {
            DropoutAttrs dropout = {attrs->dropout.rate, attrs->dropout.site + h};
            Head head = {
                .attrs = attrs,
                .in = split_heads(matrix_rows(p->values[X], first, count), matrix_rows(kv, first, count),
                                  heads, h),
                .d_in = split_heads(matrix_rows(p->gradients[X], first, count),
                                    matrix_rows(d_kv, first, count), heads, h),
                .y = matrix_cols(matrix_rows(p->values[Y], first, count), h * heads.size, heads.size),
                .dy = matrix_cols(matrix_rows(p->gradients[Y], first, count), h * heads.size, heads.size),
                .log_sums = matrix_cols(matrix_rows(p->values[ATTENTION_LOG_SUM], first, count), h, 1),
                .factors = reference_dropout_factors(keys, dropout, count, count),
            };
            pass(&head);
            matrix_free(head.factors);
        }
    }
}

static void head_forward(const Head *head)
{
    Matrix weights = probabilities(head->attrs, head->in, head->log_sums);
    matrix_multiply_elements(weights, head->factors);
    matrix_add_matmul(head->y, 1, weights, head->in.v);
    matrix_free(weights);
}

/* Turns the gradient of a softmax's result into that of its input. */
static void softmax_backward(Matrix gradient, Matrix result)
{
    for (int64_t i = 0; i < result.rows; i++) {
        double mean = 0;
        for (int64_t j = 0; j < result.cols; j++)
            mean += *cell(result, i, j) * *cell(gradient, i, j);
        for (int64_t j = 0; j < result.cols; j++)
            *cell(gradient, i, j) = *cell(result, i, j) * (*cell(gradient, i, j) - mean);
    }
}

static void head_backward(const Head *head)
{
    Matrix weights = probabilities(head->attrs, head->in, ABSENT_MATRIX);
    Matrix d_scores = matrix_zeros(DTYPE_F32, weights.rows, weights.cols);
    matrix_add_matmul(d_scores, 1, head->dy, matrix_transposed(head->in.v));
    matrix_multiply_elements(d_scores, head->factors);
    softmax_backward(d_scores, weights);
    matrix_add_matmul(head->d_in.q, head->attrs->scale, d_scores, head->in.k);
    matrix_add_matmul(head->d_in.k, head->attrs->scale, matrix_transposed(d_scores), head->in.q);
    matrix_multiply_elements(weights, head->factors);
    matrix_add_matmul(head->d_in.v, 1, matrix_transposed(weights), head->dy);
    matrix_free(weights);
    matrix_free(d_scores);
}

static void attention(const Problem *p)
{
    for_each_head(p, head_forward);
}

static void attention_backward(const Problem *p)
{
    for_each_head(p, head_backward);
}

static void attention_inputs(Maker *m)
{
    AttentionAttrs *attrs = &m->p->attrs.attention;
    put_qkv(m, ATTENTION_KV);
    if ((m->c->options & KV_APART) && !(m->c->options & FROZEN_KV))
        want_gradient(m, ATTENTION_KV, m->formats.activations);
    put_keys(m, ATTENTION_KEYS, attrs->dropout.rate);
    put_spans(m, ATTENTION_SPANS);
    for (int s = 0; s < length_count(m->c); s++)
        attrs->longest = MAX(attrs->longest, m->c->lengths[s]);
}

/* The probabilities may be rounded; backward, so may y and the scores' gradient. */
static Tolerance attention_tolerance(const Problem *p, Result r)
{
    return tolerance_for(p, r, (Roundings){.intermediates = r.gradient ? 3 : r.slot == Y});
}

/* clang-format off */
/* The heads as {queries, keys, size}, the scale, and any more attributes. */
#define CAUSAL(...)     {.attention = {__VA_ARGS__, .causal = true}}
#define TWO_SIDED(...)  {.attention = {__VA_ARGS__}}

static const Case ATTENTION_CASES[] = {
    {OP_ATTENTION, CASE_SMALL, "one token", .attrs = CAUSAL({2, 2, 6}, 0.4f), .lengths = {1}},
    {OP_ATTENTION, CASE_SMALL, "grouped", .attrs = CAUSAL({4, 2, 6}, 0.4f), .lengths = {5, 1, 18}},
    {OP_ATTENTION, CASE_SMALL, "heads of 64", .attrs = CAUSAL({2, 1, 64}, 0.125f), .lengths = {67, 3}},
    {OP_ATTENTION, CASE_SMALL, "window", .attrs = CAUSAL({3, 1, 24}, 0.2f, .window = 4), .lengths = {3, 21}},
    {OP_ATTENTION, CASE_SMALL, "two-sided", .attrs = TWO_SIDED({2, 2, 24}, 0.2f, .longest = 512),
     .lengths = {9, 14}},
    {OP_ATTENTION, CASE_SMALL, "dropout", .attrs = CAUSAL({4, 2, 6}, 0.4f, .dropout = {0.25f, 7}),
     .lengths = {9, 14}},
    {OP_ATTENTION, CASE_SMALL, "heads of 128", .attrs = CAUSAL({1, 1, 128}, 0.09f), .lengths = {2, 70}},
    {OP_ATTENTION, CASE_SMALL, "a group of seven, dropout",
     .attrs = CAUSAL({7, 1, 8}, 0.35f, .dropout = {0.25f, 7}), .lengths = {19}},
    {OP_ATTENTION, CASE_SMALL, "kv apart", .attrs = CAUSAL({4, 2, 8}, 0.35f), .lengths = {5, 14},
     .options = KV_APART},
    {OP_ATTENTION, CASE_SMALL, "frozen kv apart", .attrs = CAUSAL({2, 1, 6}, 0.4f), .lengths = {9},
     .options = KV_APART | FROZEN_KV},
    {OP_ATTENTION, CASE_SMALL, "kv apart, frozen queries", .attrs = CAUSAL({2, 2, 8}, 0.35f), FROZEN_X,
     .lengths = {9}, .options = KV_APART},
    {OP_ATTENTION, CASE_SMALL, "no rows", .attrs = CAUSAL({4, 2, 6}, 0.4f, .longest = 16)},
    {OP_ATTENTION, CASE_MEDIUM, "packed", .attrs = CAUSAL({2, 1, 24}, 0.2f), .lengths = {1, 63, 64, 65, 200}},
    {OP_ATTENTION, CASE_MEDIUM, "window of one", .attrs = CAUSAL({1, 1, 6}, 0.4f, .window = 1),
     .lengths = {131}},
    {OP_ATTENTION, CASE_MEDIUM, "peaked", .attrs = CAUSAL({2, 1, 6}, 4), .lengths = {131}},
    {OP_ATTENTION, CASE_MEDIUM, "heads of 64, window, dropout",
     .attrs = CAUSAL({2, 2, 64}, 0.125f, .window = 100, .dropout = {0.1f, 7}), .lengths = {17, 197}},
    {OP_ATTENTION, CASE_MEDIUM, "wide heads, window, dropout",
     .attrs = CAUSAL({5, 1, 72}, 0.12f, .window = 60, .dropout = {0.1f, 7}), .lengths = {131, 5}},
    {OP_ATTENTION, CASE_MEDIUM, "two-sided window, heads of 128",
     .attrs = TWO_SIDED({1, 1, 128}, 0.09f, .window = 50), .lengths = {150}},
    {OP_ATTENTION, CASE_MEDIUM, "two-sided heads of 64, dropout",
     .attrs = TWO_SIDED({2, 2, 64}, 0.125f, .dropout = {0.1f, 7}), .lengths = {3, 69}},
    {OP_ATTENTION, CASE_MEDIUM, "peaked heads of 16", .attrs = CAUSAL({1, 1, 16}, 2), .lengths = {131}},
    {OP_ATTENTION, CASE_MEDIUM, "heads of 100", .attrs = CAUSAL({2, 1, 100}, 0.1f), .lengths = {37}},
    {OP_ATTENTION, CASE_LARGE, "packed heads of 64", .attrs = CAUSAL({3, 1, 64}, 0.125f),
     .lengths = {300, 1, 63, 64, 65, 200}},
    {OP_ATTENTION, CASE_LARGE, "window over tiles", .attrs = CAUSAL({2, 2, 80}, 0.11f, .window = 70),
     .lengths = {65, 300}},
    {OP_ATTENTION, CASE_LARGE, "two-sided heads of 128", .attrs = TWO_SIDED({2, 1, 128}, 0.09f),
     .lengths = {200, 63}},
    {OP_ATTENTION, CASE_LARGE, "two-sided window", .attrs = TWO_SIDED({4, 2, 6}, 0.4f, .window = 33),
     .lengths = {300}},
    {OP_ATTENTION, CASE_LARGE, "dropout over tiles",
     .attrs = CAUSAL({2, 1, 24}, 0.2f, .window = 150, .dropout = {0.1f, 7}), .lengths = {65, 300}},
    {OP_ATTENTION, CASE_LARGE, "long", .attrs = CAUSAL({1, 1, 6}, 0.4f), .lengths = {1100}},
    {OP_ATTENTION, CASE_SMALL, "two-sided narrow window", .attrs = TWO_SIDED({2, 1, 8}, 0.35f, .window = 4),
     .lengths = {3, 21}},
    {OP_ATTENTION, CASE_SMALL, "heads of 256", .attrs = CAUSAL({2, 1, 256}, 0.0625f), .lengths = {2, 19}},
    {OP_ATTENTION, CASE_SMALL, "heads of 512", .attrs = CAUSAL({1, 1, 512}, 0.044f), .lengths = {18}},
    {OP_ATTENTION, CASE_MEDIUM, "heads of 256, window", .attrs = CAUSAL({1, 1, 256}, 0.0625f, .window = 40),
     .lengths = {3, 101}},
    {OP_ATTENTION, CASE_MEDIUM, "two-sided window, heads of 136, kv apart",
     .attrs = TWO_SIDED({2, 2, 136}, 0.09f, .window = 20), .lengths = {67}, .options = KV_APART},
    {OP_ATTENTION, CASE_MEDIUM, "a group of five heads of 264", .attrs = CAUSAL({5, 1, 264}, 0.06f),
     .lengths = {35, 1}},
    {OP_ATTENTION, CASE_MEDIUM, "heads of 298", .attrs = CAUSAL({1, 1, 298}, 0.06f), .lengths = {51}},
    {OP_ATTENTION, CASE_MEDIUM, "heads of 256, dropout",
     .attrs = CAUSAL({1, 1, 256}, 0.0625f, .dropout = {0.1f, 7}), .lengths = {35}},
    {OP_ATTENTION, CASE_LARGE, "packed heads of 512", .attrs = CAUSAL({2, 1, 512}, 0.044f),
     .lengths = {33, 1, 70}},
};
/* clang-format on */

const OpCheck attention_check = {CASES(ATTENTION_CASES), attention_inputs, attention, attention_backward,
                                 .tolerance = attention_tolerance};

static void attend_to_cache(const Problem *p, CachedSpan span)
{
    Heads heads = p->attrs.attention.heads;
    int64_t count = span.end - span.first;
    Matrix x = matrix_rows(p->values[X], span.first, count), y = matrix_rows(p->values[Y], span.first, count);
    Matrix fresh = matrix_rows(keys_and_values(p, p->values, CACHED_ATTENTION_KV), span.first, count);
    Matrix seen = matrix_rows(p->values[CACHED_ATTENTION_CACHE], span.slot * p->attrs.attention.longest,
                              span.position + count);
    matrix_assign(matrix_cols(matrix_rows(seen, span.position, count), 0, fresh.cols), fresh);
    for (int h = 0; h < heads.queries; h++) {
        Qkv in = split_heads(x, seen, heads, h);
        Matrix weights = probabilities(&p->attrs.attention, in, ABSENT_MATRIX);
        matrix_add_matmul(matrix_cols(y, h * heads.size, heads.size), 1, weights, in.v);
        matrix_free(weights);
    }
}

static void cached_attention(const Problem *p)
{
    for (int64_t s = 0; s < p->values[CACHED_ATTENTION_SPANS].rows; s++)
        attend_to_cache(p, reference_span(p->values[CACHED_ATTENTION_SPANS], s));
}

static void cached_attention_inputs(Maker *m)
{
    const AttentionAttrs *attrs = &m->c->attrs.attention;
    put_qkv(m, CACHED_ATTENTION_KV);
    int64_t slots = put_cached_spans(m, CACHED_ATTENTION_SPANS);
    Shape cache = fixed_shape(m->formats.activations, slots * attrs->longest,
                              2 * attrs->heads.keys * attrs->heads.size);
    put_random(m, CACHED_ATTENTION_CACHE, cache, 0, UNIT_SPREAD);
}

/* clang-format off */
static const Case CACHED_ATTENTION_CASES[] = {
    {OP_CACHED_ATTENTION, CASE_SMALL, "first token", 1, .attrs = CAUSAL({4, 2, 6}, 0.4f, .longest = 9)},
    {OP_CACHED_ATTENTION, CASE_SMALL, "a prompt", 19, .attrs = CAUSAL({4, 2, 6}, 0.4f, .longest = 19)},
    {OP_CACHED_ATTENTION, CASE_SMALL, "next token", 1, .attrs = CAUSAL({3, 1, 24}, 0.2f, .longest = 40),
     .first_position = 33},
    {OP_CACHED_ATTENTION, CASE_SMALL, "window", 5,
     .attrs = CAUSAL({2, 2, 6}, 0.4f, .window = 7, .longest = 40),
     .first_position = 20},
    {OP_CACHED_ATTENTION, CASE_SMALL, "more of a prompt", 9,
     .attrs = CAUSAL({2, 1, 64}, 0.125f, .longest = 90), .first_position = 70},
    {OP_CACHED_ATTENTION, CASE_SMALL, "next token in a window", 1,
     .attrs = CAUSAL({2, 2, 80}, 0.11f, .window = 70, .longest = 260), .first_position = 150},
    {OP_CACHED_ATTENTION, CASE_SMALL, "kv apart", 5, .attrs = CAUSAL({2, 1, 8}, 0.35f, .longest = 16),
     .first_position = 3, .options = KV_APART},
    {OP_CACHED_ATTENTION, CASE_SMALL, "another layer's cache", 1, .attrs = CAUSAL({2, 1, 8}, 0.35f, .longest = 16),
     .first_position = 9, .options = KV_CACHED},
    {OP_CACHED_ATTENTION, CASE_SMALL, "no rows", 0, .attrs = CAUSAL({4, 2, 6}, 0.4f, .longest = 9)},
    {OP_CACHED_ATTENTION, CASE_MEDIUM, "last token", 1, .attrs = CAUSAL({2, 1, 128}, 0.09f, .longest = 300),
     .first_position = 299},
    {OP_CACHED_ATTENTION, CASE_MEDIUM, "second token of many", 1,
     .attrs = CAUSAL({2, 1, 16}, 0.25f, .longest = 2100), .first_position = 1},
    {OP_CACHED_ATTENTION, CASE_MEDIUM, "a prompt of wide heads", 70,
     .attrs = CAUSAL({2, 1, 128}, 0.09f, .window = 90, .longest = 140), .first_position = 61},
    {OP_CACHED_ATTENTION, CASE_LARGE, "many rows at an offset", 131,
     .attrs = CAUSAL({4, 2, 64}, 0.125f, .longest = 400), .first_position = 201},
    {OP_CACHED_ATTENTION, CASE_LARGE, "window over tiles", 131,
     .attrs = CAUSAL({2, 1, 80}, 0.11f, .window = 70, .longest = 400), .first_position = 201},
    {OP_CACHED_ATTENTION, CASE_SMALL, "next token, heads of 256", 1,
     .attrs = CAUSAL({2, 1, 256}, 0.0625f, .window = 11, .longest = 20), .first_position = 17},
    {OP_CACHED_ATTENTION, CASE_SMALL, "next token, heads of 512", 1,
     .attrs = CAUSAL({2, 1, 512}, 0.044f, .longest = 12), .first_position = 10},
    {OP_CACHED_ATTENTION, CASE_MEDIUM, "last token, heads of 298", 1,
     .attrs = CAUSAL({2, 1, 298}, 0.06f, .longest = 140), .first_position = 139},
    {OP_CACHED_ATTENTION, CASE_MEDIUM, "a prompt, heads of 256", 67,
     .attrs = CAUSAL({1, 1, 256}, 0.0625f, .window = 40, .longest = 120), .first_position = 45},
    {OP_CACHED_ATTENTION, CASE_MEDIUM, "a prompt in another layer's cache, heads of 512", 35,
     .attrs = CAUSAL({1, 1, 512}, 0.044f, .longest = 60), .first_position = 21, .options = KV_CACHED},
    {OP_CACHED_ATTENTION, CASE_SMALL, "a batch's next tokens", .attrs = CAUSAL({4, 2, 8}, 0.35f, .longest = 20),
     .lengths = {1, 1, 1}, .positions = {19, 0, 7}},
    {OP_CACHED_ATTENTION, CASE_SMALL, "prompts beside next tokens", .attrs = CAUSAL({2, 1, 8}, 0.35f, .longest = 20),
     .lengths = {1, 9, 3}, .positions = {12, 0, 17}},
    {OP_CACHED_ATTENTION, CASE_MEDIUM, "a batch's next tokens in a window",
     .attrs = CAUSAL({3, 1, 24}, 0.2f, .window = 270, .longest = 300), .lengths = {1, 1, 1, 1, 1, 1},
     .positions = {299, 3, 130, 270, 0, 31}},
    {OP_CACHED_ATTENTION, CASE_MEDIUM, "a batch over tiles", .attrs = CAUSAL({2, 1, 64}, 0.125f, .window = 50, .longest = 150),
     .lengths = {70, 1, 1, 66}, .positions = {80, 149, 0, 0}},
    {OP_CACHED_ATTENTION, CASE_MEDIUM, "a batch, heads of 256", .attrs = CAUSAL({1, 1, 256}, 0.0625f, .longest = 40),
     .lengths = {1, 19}, .positions = {30, 4}, .options = KV_APART},
};
/* clang-format on */

const OpCheck cached_attention_check = {CASES(CACHED_ATTENTION_CASES), cached_attention_inputs,
                                        cached_attention, .tolerance = attention_tolerance};
