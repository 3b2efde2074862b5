/* The norms of whole rows, and of each head. */
#include "kernels/check/op_check.h"

enum { WITH_BIAS = 1, WITH_ADDEND = 2, WITH_VALUES = 4 /* heads that pass through */ };

/* A row x is normalised to (x - mean) * scale. */
typedef struct {
    double mean, scale;
} Moments;

static Moments moments_of(Matrix x, int64_t row, NormAttrs attrs)
{
    double mean = 0, variance = 0;
    for (int64_t j = 0; attrs.centred && j < x.cols; j++)
        mean += *cell(x, row, j) / (double)x.cols;
    for (int64_t j = 0; j < x.cols; j++)
        variance += (*cell(x, row, j) - mean) * (*cell(x, row, j) - mean) / (double)x.cols;
    return (Moments){mean, 1 / sqrt(variance + attrs.epsilon)};
}

/* x, or else its sum with the addend. */
static Matrix input_of(const Problem *p)
{
    Matrix sum = p->values[NORM_SUM];
    if (!matrix_exists(sum))
        return p->values[X];
    matrix_add(sum, p->values[X]);
    matrix_add(sum, p->values[NORM_ADDEND]);
    matrix_round(sum);
    return sum;
}

static double gain_at(const Problem *p, int64_t col)
{
    return *cell(p->values[NORM_WEIGHT], 0, col) + p->attrs.norm.weight_offset;
}

static void norm(const Problem *p)
{
    Matrix x = input_of(p), y = p->values[Y], bias = p->values[NORM_BIAS];
    for (int64_t i = 0; i < x.rows; i++) {
        Moments moments = moments_of(x, i, p->attrs.norm);
        for (int64_t j = 0; j < x.cols; j++)
            *cell(y, i, j) = (*cell(x, i, j) - moments.mean) * moments.scale * gain_at(p, j);
        if (matrix_exists(bias))
            matrix_add(matrix_rows(y, i, 1), bias);
    }
}

/* With n the normalised row and dn its gradient, dx = scale * (dn - mean(dn) - n * mean(dn n)). The term
 * mean(dn) comes from centring. */
static void norm_backward(const Problem *p)
{
    Matrix x = p->values[X], dx = p->gradients[X], dy = p->gradients[Y];
    for (int64_t i = 0; i < x.rows; i++) {
        Moments moments = moments_of(x, i, p->attrs.norm);
        double mean_dn = 0, mean_dn_n = 0;
        for (int64_t j = 0; j < x.cols; j++) {
            double n = (*cell(x, i, j) - moments.mean) * moments.scale;
            double dn = *cell(dy, i, j) * gain_at(p, j);
            mean_dn += p->attrs.norm.centred ? dn / (double)x.cols : 0;
            mean_dn_n += dn * n / (double)x.cols;
        }
        for (int64_t j = 0; j < x.cols; j++) {
            double n = (*cell(x, i, j) - moments.mean) * moments.scale;
            double dn = *cell(dy, i, j) * gain_at(p, j);
            if (matrix_exists(dx))
                *cell(dx, i, j) = moments.scale * (dn - mean_dn - n * mean_dn_n);
            if (matrix_exists(p->gradients[NORM_WEIGHT]))
                *cell(p->gradients[NORM_WEIGHT], 0, j) += *cell(dy, i, j) * n;
        }
        matrix_add(p->gradients[NORM_BIAS], matrix_rows(dy, i, 1));
    }
    if (matrix_exists(p->values[NORM_ADDEND]))
        matrix_add(dx, p->values[NORM_ADDEND]);
}

static void norm_inputs(Maker *m)
{
    put_x(m, m->c->cols);
    put_parameter(m, NORM_WEIGHT, FROZEN_WEIGHTS, 1, m->c->cols, 2);
    use_slot(m, NORM_BIAS);
    if (m->c->options & WITH_BIAS)
        put_parameter(m, NORM_BIAS, FROZEN_WEIGHTS, 1, m->c->cols, 1);
    if (m->c->options & WITH_ADDEND) {
        put_random(m, NORM_ADDEND, per_token(m, m->formats.activations, m->c->cols), 0, UNIT_SPREAD);
        use_slot(m, NORM_SUM);
    }
}

/* x's gradient may be rounded before the addend joins it. */
static Tolerance norm_tolerance(const Problem *p, Result r)
{
    bool twice = r.gradient && r.slot == X && matrix_exists(p->values[NORM_ADDEND]);
    return tolerance_for(p, r, (Roundings){.intermediates = twice});
}

/* clang-format off */
#define RMS_NORM   {.norm = {1e-5f}}
#define LAYER_NORM {.norm = {1e-5f, .centred = true}}

static const Case NORM_CASES[] = {
    {OP_NORM, CASE_SMALL, "rms", 7, 37, RMS_NORM},
    {OP_NORM, CASE_SMALL, "layer", 7, 37, LAYER_NORM, .options = WITH_BIAS},
    {OP_NORM, CASE_SMALL, "layer without bias", 1, 5, LAYER_NORM},
    {OP_NORM, CASE_SMALL, "rms with bias", 3, 64, RMS_NORM, .options = WITH_BIAS},
    {OP_NORM, CASE_SMALL, "one plus weight", 7, 37, {.norm = {1e-6f, .weight_offset = 1}}},
    {OP_NORM, CASE_SMALL, "aligned, one plus weight", 3, 64, {.norm = {1e-6f, .weight_offset = 1}}},
    {OP_NORM, CASE_SMALL, "frozen", 7, 37, LAYER_NORM, FROZEN_WEIGHTS, .options = WITH_BIAS},
    {OP_NORM, CASE_SMALL, "no x gradient", 7, 37, LAYER_NORM, FROZEN_X, .options = WITH_BIAS},
    {OP_NORM, CASE_SMALL, "as small as epsilon", 7, 37, RMS_NORM, .spread = 0.005},
    {OP_NORM, CASE_SMALL, "far from zero", 7, 131, LAYER_NORM, .centre = 20, .options = WITH_BIAS},
    {OP_NORM, CASE_SMALL, "addend", 7, 37, LAYER_NORM, .options = WITH_BIAS | WITH_ADDEND, .no_slope = true},
    {OP_NORM, CASE_SMALL, "aligned, addend", 3, 576, RMS_NORM, .options = WITH_ADDEND, .no_slope = true},
    {OP_NORM, CASE_SMALL, "aligned, frozen, addend", 3, 320, RMS_NORM, FROZEN_WEIGHTS, .options = WITH_ADDEND,
     .no_slope = true},
    {OP_NORM, CASE_SMALL, "no rows", 0, 37, LAYER_NORM, .options = WITH_BIAS},
    {OP_NORM, CASE_SMALL, "fp32 gradients", 3, 40, LAYER_NORM, .fp32_gradients = true, .options = WITH_BIAS},
    {OP_NORM, CASE_MEDIUM, "many rows", 601, 67, LAYER_NORM, .options = WITH_BIAS},
    {OP_NORM, CASE_LARGE, "many aligned rows, addend", 601, 896, RMS_NORM, .options = WITH_ADDEND,
     .no_slope = true},
    {OP_NORM, CASE_LARGE, "many wide rows, addend", 131, 4104, LAYER_NORM, .options = WITH_BIAS | WITH_ADDEND,
     .no_slope = true},
    {OP_NORM, CASE_LARGE, "many turns", 5003, 520, LAYER_NORM, .options = WITH_BIAS},
    {OP_NORM, CASE_LARGE, "groups of warps", 19, 2056, RMS_NORM},
    {OP_NORM, CASE_LARGE, "too wide to hold", 3, 8200, RMS_NORM, .options = WITH_ADDEND, .no_slope = true},
    {OP_NORM, CASE_LARGE, "wide", 33, 4099, RMS_NORM},
};
/* clang-format on */

const OpCheck norm_check = {CASES(NORM_CASES), norm_inputs, norm, norm_backward, .tolerance = norm_tolerance};

/* Runs `pass` on each head, as an RMS norm of its columns. */
static void for_each_head(const Problem *p, void (*pass)(const Problem *one))
{
    Problem one = {OP_NORM,
                   {.norm = {p->attrs.head_norm.epsilon, .weight_offset = p->attrs.head_norm.weight_offset}},
                   NORM_BIAS + 1};
    int64_t first = 0;
    for (int weight = HEAD_NORM_WEIGHTS; weight < p->slot_count; weight++) {
        int64_t size = p->values[weight].cols;
        one.values[NORM_WEIGHT] = p->values[weight];
        one.gradients[NORM_WEIGHT] = p->gradients[weight];
        for (int head = 0; head < p->attrs.head_norm.counts[weight - HEAD_NORM_WEIGHTS];
             head++, first += size) {
            for (int slot = X; slot <= Y; slot++) {
                one.values[slot] = matrix_cols(p->values[slot], first, size);
                one.gradients[slot] = matrix_cols(p->gradients[slot], first, size);
            }
            pass(&one);
        }
    }
}

static void head_norm(const Problem *p)
{
    matrix_assign(p->values[Y], p->values[X]); /* for the later columns */
    for_each_head(p, norm);
}

static void head_norm_backward(const Problem *p)
{
    matrix_assign(p->gradients[X], p->gradients[Y]);
    for_each_head(p, norm_backward);
}

/* The case's `cols` are one head's. */
static void head_norm_inputs(Maker *m)
{
    const int32_t *counts = m->c->attrs.head_norm.counts;
    int heads = m->c->options & WITH_VALUES ? counts[1] : 0;
    for (int i = 0; i < HEAD_NORM_MAX_WEIGHTS && counts[i]; i++) {
        put_parameter(m, HEAD_NORM_WEIGHTS + i, FROZEN_WEIGHTS, 1, m->c->cols, 2);
        heads += counts[i];
    }
    put_x(m, heads * m->c->cols);
}

/* clang-format off */
#define QK_NORM(epsilon, queries, keys) .attrs.head_norm = {epsilon, {queries, keys}}, .options = WITH_VALUES

static const Case HEAD_NORM_CASES[] = {
    {OP_HEAD_NORM, CASE_SMALL, "grouped", 7, 6, QK_NORM(1e-6f, 4, 2)},
    {OP_HEAD_NORM, CASE_SMALL, "frozen", 7, 24, QK_NORM(0.1f, 3, 1), .frozen = FROZEN_WEIGHTS},
    {OP_HEAD_NORM, CASE_SMALL, "no x gradient", 7, 80, QK_NORM(1e-6f, 2, 2), .frozen = FROZEN_X},
    {OP_HEAD_NORM, CASE_SMALL, "no rows", 0, 6, QK_NORM(1e-6f, 4, 2)},
    {OP_HEAD_NORM, CASE_SMALL, "fp32 gradients", 3, 8, QK_NORM(1e-6f, 2, 1), .fp32_gradients = true},
    {OP_HEAD_NORM, CASE_SMALL, "one weight for a whole row", 3, 16, {.head_norm = {1e-6f, {3}}}},
    {OP_HEAD_NORM, CASE_SMALL, "three weights", 3, 6, {.head_norm = {1e-6f, {2, 1, 1}}}},
    {OP_HEAD_NORM, CASE_SMALL, "one plus weight", 3, 16, {.head_norm = {1e-6f, {2, 1}, .weight_offset = 1}}},
    {OP_HEAD_NORM, CASE_LARGE, "many rows", 263, 128, QK_NORM(1e-6f, 16, 1)},
};
/* clang-format on */

const OpCheck head_norm_check = {CASES(HEAD_NORM_CASES), head_norm_inputs, head_norm, head_norm_backward};
