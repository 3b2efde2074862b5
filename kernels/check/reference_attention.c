/* The reference's attention: one head of one sequence at a time, with its whole matrix of probabilities. */
#include <math.h>

#include "kernels/check/reference.h"

/* The columns that one query head reads. */
typedef struct {
    Matrix q, k, v;
} Qkv;

static Qkv split_heads(Matrix x, Heads heads, int head)
{
    int key = heads.queries + head / (heads.queries / heads.keys), value = key + heads.keys;
    return (Qkv){matrix_cols(x, head * heads.size, heads.size), matrix_cols(x, key * heads.size, heads.size),
                 matrix_cols(x, value * heads.size, heads.size)};
}

/* A new matrix [queries, keys], before dropout. The queries are those of the last of the keys' tokens. */
static Matrix probabilities(const AttentionAttrs *attrs, Qkv in, Matrix log_sums)
{
    Matrix scores = matrix_zeros(DTYPE_F32, in.q.rows, in.k.rows);
    matrix_add_matmul(scores, attrs->scale, in.q, matrix_transposed(in.k));
    for (int64_t row = 0; row < scores.rows; row++) {
        int64_t i = in.k.rows - in.q.rows + row;
        for (int64_t j = 0; j < scores.cols; j++)
            if ((attrs->causal && j > i) || (attrs->window && i - j >= attrs->window))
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
    Matrix spans = p->values[ATTENTION_SPANS];
    for (int64_t s = 0; s < spans.rows; s++) {
        int64_t first = (int64_t)*cell(spans, s, 0), count = (int64_t)*cell(spans, s, 1) - first;
        Matrix keys = matrix_rows(p->values[ATTENTION_KEYS], first, count);
        for (int h = 0; h < heads.queries; h++) {
            DropoutAttrs dropout = {attrs->dropout.rate, attrs->dropout.site + h};
            Head head = {
                .attrs = attrs,
                .in = split_heads(matrix_rows(p->values[X], first, count), heads, h),
                .d_in = split_heads(matrix_rows(p->gradients[X], first, count), heads, h),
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

void reference_attention(const Problem *p)
{
    for_each_head(p, head_forward);
}

void reference_attention_backward(const Problem *p)
{
    for_each_head(p, head_backward);
}

void reference_cached_attention(const Problem *p)
{
    Heads heads = p->attrs.attention.heads;
    Matrix x = p->values[X], cache = p->values[CACHED_ATTENTION_CACHE];
    if (x.rows == 0)
        return;
    int64_t first = (int64_t)*cell(p->values[CACHED_ATTENTION_POSITIONS], 0, 0);
    matrix_assign(matrix_rows(cache, first, x.rows), matrix_cols(x, heads.queries * heads.size, cache.cols));
    Matrix seen = matrix_rows(cache, 0, first + x.rows);
    for (int h = 0; h < heads.queries; h++) {
        int key = h / (heads.queries / heads.keys), value = key + heads.keys;
        Qkv in = {matrix_cols(x, h * heads.size, heads.size), matrix_cols(seen, key * heads.size, heads.size),
                  matrix_cols(seen, value * heads.size, heads.size)};
        Matrix weights = probabilities(&p->attrs.attention, in, ABSENT_MATRIX);
        matrix_add_matmul(matrix_cols(p->values[Y], h * heads.size, heads.size), 1, weights, in.v);
        matrix_free(weights);
    }
}
