/* The ops that treat each element alone. */
#include "kernels/check/op_check.h"

static void add(const Problem *p)
{
    matrix_assign(p->values[Y], p->values[X]);
    matrix_add(p->values[Y], p->values[ADD_OTHER]);
}

static void add_inputs(Maker *m)
{
    put_x(m, m->c->cols);
    put_random(m, ADD_OTHER, per_token(m, m->formats.activations, m->c->cols), 0, 1);
}

/* clang-format off */
static const Case ADD_CASES[] = {
    {OP_ADD, CASE_SMALL, "odd", 7, 37},
    {OP_ADD, CASE_SMALL, "aligned", 3, 32},
    {OP_ADD, CASE_SMALL, "no rows", 0, 37},
    {OP_ADD, CASE_LARGE, "wide", 33, 4099},
};
/* clang-format on */

const OpCheck add_check = {CASES(ADD_CASES), add_inputs, add};

static double factor_of(const Problem *p)
{
    Matrix multiplier = p->values[SCALE_MULTIPLIER];
    return p->attrs.scale.factor * (matrix_exists(multiplier) ? *cell(multiplier, 0, 0) : 1);
}

static void scale(const Problem *p)
{
    matrix_add_scaled(p->values[Y], factor_of(p), p->values[X]);
}

static void scale_backward(const Problem *p)
{
    matrix_add_scaled(p->gradients[X], factor_of(p), p->gradients[Y]);
}

enum { WITH_MULTIPLIER = 1 };

static void scale_inputs(Maker *m)
{
    put_plain_x(m);
    if (m->c->options & WITH_MULTIPLIER)
        put_random(m, SCALE_MULTIPLIER, fixed_shape(DTYPE_F32, 1, 1), 0.5, 0.25);
}

static const Case SCALE_CASES[] = {
    {OP_SCALE, CASE_SMALL, "odd", 7, 37, {.scale = {0.22f}}},
    {OP_SCALE, CASE_SMALL, "aligned, negative", 3, 32, {.scale = {-12}}},
    {OP_SCALE, CASE_SMALL, "no rows", 0, 37, {.scale = {0.22f}}},
    {OP_SCALE, CASE_SMALL, "multiplier", 7, 37, {.scale = {3}}, .options = WITH_MULTIPLIER},
    {OP_SCALE, CASE_LARGE, "wide", 33, 4099, {.scale = {1.7f}}},
};

const OpCheck scale_check = {CASES(SCALE_CASES), scale_inputs, scale, scale_backward};

static void join(const Problem *p)
{
    JoinAttrs a = p->attrs.join;
    Matrix x = p->values[X], y = p->values[Y];
    matrix_assign(matrix_cols(y, 0, x.cols), x);
    matrix_assign(matrix_cols(y, x.cols, a.count), matrix_cols(p->values[JOIN_OTHER], a.first, a.count));
}

static void join_backward(const Problem *p)
{
    JoinAttrs a = p->attrs.join;
    Matrix dy = p->gradients[Y];
    matrix_add(p->gradients[X], matrix_cols(dy, 0, dy.cols - a.count));
    if (matrix_exists(p->gradients[JOIN_OTHER]))
        matrix_add(matrix_cols(p->gradients[JOIN_OTHER], a.first, a.count),
                   matrix_cols(dy, dy.cols - a.count, a.count));
}

/* The other has as many columns after the joined ones as before. FROZEN_WEIGHTS freezes it. */
static void join_inputs(Maker *m)
{
    JoinAttrs a = m->c->attrs.join;
    put_plain_x(m);
    put_random(m, JOIN_OTHER, per_token(m, m->formats.activations, 2 * a.first + a.count), 0, 1);
    if (!(m->c->frozen & FROZEN_WEIGHTS))
        want_gradient(m, JOIN_OTHER, m->formats.activations);
}

static const Case JOIN_CASES[] = {
    {OP_JOIN, CASE_SMALL, "odd", 7, 13, {.join = {3, 11}}},
    {OP_JOIN, CASE_SMALL, "aligned", 3, 32, {.join = {8, 16}}},
    {OP_JOIN, CASE_SMALL, "no x gradient", 3, 8, {.join = {0, 5}}, FROZEN_X},
    {OP_JOIN, CASE_SMALL, "frozen other", 3, 8, {.join = {2, 8}}, FROZEN_WEIGHTS},
    {OP_JOIN, CASE_SMALL, "no rows", 0, 13, {.join = {3, 11}}},
    {OP_JOIN, CASE_LARGE, "wide", 33, 4096, {.join = {512, 1024}}},
};

const OpCheck join_check = {CASES(JOIN_CASES), join_inputs, join, join_backward};

static void drop(const Problem *p, Matrix to, Matrix from)
{
    Matrix factors = reference_dropout_factors(p->values[DROPOUT_KEYS], p->attrs.dropout, to.rows, to.cols);
    matrix_assign(to, from);
    matrix_multiply_elements(to, factors);
    matrix_free(factors);
}

static void dropout(const Problem *p)
{
    drop(p, p->values[Y], p->values[X]);
}

static void dropout_backward(const Problem *p)
{
    drop(p, p->gradients[X], p->gradients[Y]);
}

static void dropout_inputs(Maker *m)
{
    put_x(m, m->c->cols);
    put_keys(m, DROPOUT_KEYS, m->c->attrs.dropout.rate);
}

/* clang-format off */
static const Case DROPOUT_CASES[] = {
    {OP_DROPOUT, CASE_SMALL, "odd", 7, 37, {.dropout = {0.3f, 0xfedcba9876543210u}}},
    {OP_DROPOUT, CASE_SMALL, "aligned", 3, 32, {.dropout = {0.3f, 5}}},
    {OP_DROPOUT, CASE_SMALL, "no rows", 0, 37, {.dropout = {0.3f, 5}}},
    {OP_DROPOUT, CASE_LARGE, "wide", 33, 4099, {.dropout = {0.1f, 5}}},
};
/* clang-format on */

const OpCheck dropout_check = {CASES(DROPOUT_CASES), dropout_inputs, dropout, dropout_backward};

/* A function and its derivative at one point. */
typedef struct {
    double value, slope;
} Tangent;

/* Every activation but tanh is x * share(x), where the share rises from 0 to 1. */
static Tangent share_at(Activation function, double x)
{
    if (function == ACTIVATION_SILU) {
        double sigmoid = 1 / (1 + exp(-x));
        return (Tangent){sigmoid, sigmoid * (1 - sigmoid)};
    }
    if (function == ACTIVATION_GELU_TANH) {
        double root = sqrt(2 / M_PI), cubic = 0.044715, t = tanh(root * (x + cubic * x * x * x));
        return (Tangent){(1 + t) / 2, (1 - t * t) / 2 * root * (1 + 3 * cubic * x * x)};
    }
    if (function == ACTIVATION_GELU)
        return (Tangent){(1 + erf(x / sqrt(2))) / 2, exp(-x * x / 2) / sqrt(2 * M_PI)};
    return (Tangent){x > 0, 0};
}

static Tangent function_at(Activation function, double x)
{
    if (function == ACTIVATION_TANH)
        return (Tangent){tanh(x), 1 - tanh(x) * tanh(x)};
    Tangent share = share_at(function, x);
    return (Tangent){x * share.value, share.value + x * share.slope};
}

static void activation(const Problem *p)
{
    ActivationAttrs attrs = p->attrs.activation;
    Matrix x = p->values[X], y = p->values[Y];
    for (int64_t i = 0; i < y.rows; i++) {
        for (int64_t j = 0; j < y.cols; j++) {
            double gate = *cell(x, i, j), up = attrs.gated ? *cell(x, i, y.cols + j) : 1;
            *cell(y, i, j) = function_at(attrs.function, gate).value * up;
        }
    }
}

static void activation_backward(const Problem *p)
{
    ActivationAttrs attrs = p->attrs.activation;
    Matrix x = p->values[X], dx = p->gradients[X], dy = p->gradients[Y];
    for (int64_t i = 0; i < dy.rows; i++) {
        for (int64_t j = 0; j < dy.cols; j++) {
            double gate = *cell(x, i, j), up = attrs.gated ? *cell(x, i, dy.cols + j) : 1;
            Tangent f = function_at(attrs.function, gate);
            *cell(dx, i, j) = *cell(dy, i, j) * f.slope * up;
            if (attrs.gated)
                *cell(dx, i, dy.cols + j) = *cell(dy, i, j) * f.value;
        }
    }
}

/* clang-format off */
#define PLAIN(f)   {.activation = {f}}
#define GATED(f)   {.activation = {f, .gated = true}}

static const Case ACTIVATION_CASES[] = {
    {OP_ACTIVATION, CASE_SMALL, "silu", 7, 37, PLAIN(ACTIVATION_SILU), .spread = 6},
    {OP_ACTIVATION, CASE_SMALL, "tanh gelu", 7, 37, PLAIN(ACTIVATION_GELU_TANH), .spread = 6},
    {OP_ACTIVATION, CASE_SMALL, "gelu", 7, 37, PLAIN(ACTIVATION_GELU), .spread = 6},
    {OP_ACTIVATION, CASE_SMALL, "relu", 7, 37, PLAIN(ACTIVATION_RELU)},
    {OP_ACTIVATION, CASE_SMALL, "tanh", 7, 37, PLAIN(ACTIVATION_TANH), .spread = 3},
    {OP_ACTIVATION, CASE_SMALL, "tanh near zero", 1, 37, PLAIN(ACTIVATION_TANH), .spread = 0.001},
    {OP_ACTIVATION, CASE_SMALL, "gated silu", 7, 74, GATED(ACTIVATION_SILU), .spread = 6},
    {OP_ACTIVATION, CASE_SMALL, "gated tanh gelu", 7, 74, GATED(ACTIVATION_GELU_TANH)},
    {OP_ACTIVATION, CASE_SMALL, "gated gelu", 7, 74, GATED(ACTIVATION_GELU)},
    {OP_ACTIVATION, CASE_SMALL, "gated relu", 7, 74, GATED(ACTIVATION_RELU)},
    {OP_ACTIVATION, CASE_SMALL, "silu past exp's range", 7, 37, PLAIN(ACTIVATION_SILU), .spread = 200},
    {OP_ACTIVATION, CASE_SMALL, "tanh gelu past exp's range", 7, 37, PLAIN(ACTIVATION_GELU_TANH),
     .spread = 200},
    {OP_ACTIVATION, CASE_SMALL, "aligned", 3, 32, PLAIN(ACTIVATION_GELU_TANH)},
    {OP_ACTIVATION, CASE_SMALL, "aligned and gated", 3, 64, GATED(ACTIVATION_SILU)},
    {OP_ACTIVATION, CASE_SMALL, "no rows", 0, 74, GATED(ACTIVATION_SILU)},
    {OP_ACTIVATION, CASE_LARGE, "wide", 17, 4099, PLAIN(ACTIVATION_GELU_TANH)},
    {OP_ACTIVATION, CASE_LARGE, "wide and gated", 17, 2 * 4099, GATED(ACTIVATION_SILU)},
};
/* clang-format on */

const OpCheck activation_check = {CASES(ACTIVATION_CASES), put_plain_x, activation, activation_backward};
