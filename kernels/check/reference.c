/* The reference's table of ops, and those that work element by element. */
#include "kernels/check/reference.h"

#include <assert.h>

#include "engine/base/random.h"

Matrix reference_dropout_factors(Matrix keys, DropoutAttrs dropout, int64_t rows, int64_t cols)
{
    Matrix factors = matrix_zeros(DTYPE_F32, rows, cols);
    bool drops = matrix_exists(keys);
    for (int64_t i = 0; i < rows; i++) {
        uint64_t key = drops ? random_fold((uint64_t)*cell(keys, i, 0), dropout.site) : 0;
        for (int64_t j = 0; j < cols; j++)
            *cell(factors, i, j) = drops ? dropout_factor(key, (uint32_t)j, dropout.rate) : 1;
    }
    return factors;
}

StepScalars reference_step(Matrix bytes)
{
    StepScalars step = {0};
    assert(dtype_bytes(bytes.dtype, bytes.rows * bytes.cols) == sizeof step);
    matrix_store(bytes, &step);
    return step;
}

/* The table's row for x[i], or -1. */
static int64_t gathered_row(const Problem *p, int64_t i)
{
    int64_t id = (int64_t)*cell(p->values[X], i, 0);
    return matrix_exists(p->values[GATHER_PLACES]) ? (int64_t)*cell(p->values[GATHER_PLACES], id, 0) - 1 : id;
}

static void gather(const Problem *p)
{
    for (int64_t i = 0; i < p->values[X].rows; i++) {
        int64_t row = gathered_row(p, i);
        for (int64_t j = 0; j < p->values[Y].cols; j++)
            *cell(p->values[Y], i, j) = row < 0 ? 0 : *cell(p->values[GATHER_TABLE], row, j);
    }
}

static void gather_backward(const Problem *p)
{
    for (int64_t i = 0; i < p->values[X].rows; i++) {
        int64_t row = gathered_row(p, i);
        bool padding = p->attrs.gather.pads && *cell(p->values[X], i, 0) == p->attrs.gather.padding;
        if (row >= 0 && !padding)
            matrix_add(matrix_rows(p->gradients[GATHER_TABLE], row, 1), matrix_rows(p->gradients[Y], i, 1));
    }
}

static void copy(const Problem *p)
{
    for (const Matrix *pair = p->values; pair < p->values + p->slot_count; pair += PAIR_SLOTS)
        for (int64_t i = 0; i < pair[X].rows * pair[X].cols; i++)
            pair[Y].data[i] = pair[X].data[i];
}

static void add(const Problem *p)
{
    matrix_assign(p->values[Y], p->values[X]);
    matrix_add(p->values[Y], p->values[ADD_OTHER]);
}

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

static void rope_table(const Problem *p)
{
    Matrix frequencies = p->values[ROPE_TABLE_FREQUENCIES], y = p->values[Y];
    for (int64_t i = 0; i < y.rows; i++) {
        for (int64_t j = 0; j < frequencies.cols; j++) {
            double angle = (float)(*cell(p->values[X], i, 0) * *cell(frequencies, 0, j));
            *cell(y, i, j) = cos(angle);
            *cell(y, i, frequencies.cols + j) = sin(angle);
        }
    }
}

/* Turns by the table's angles if `direction` is 1, and back if it is -1. */
static void turn(const Problem *p, Matrix to, Matrix from, double direction)
{
    Heads heads = p->attrs.heads;
    Matrix table = p->values[ROPE_TABLE];
    int64_t half = heads.size / 2;
    matrix_assign(to, from);
    for (int64_t i = 0; i < to.rows; i++) {
        for (int64_t head = 0; head < heads.queries + heads.keys; head++) {
            for (int64_t j = 0; j < half; j++) {
                int64_t first = head * heads.size + j, second = first + half;
                double cosine = *cell(table, i, j), sine = direction * *cell(table, i, half + j);
                *cell(to, i, first) = *cell(from, i, first) * cosine - *cell(from, i, second) * sine;
                *cell(to, i, second) = *cell(from, i, second) * cosine + *cell(from, i, first) * sine;
            }
        }
    }
}

static void rope(const Problem *p)
{
    turn(p, p->values[Y], p->values[X], 1);
}

static void rope_backward(const Problem *p)
{
    turn(p, p->gradients[X], p->gradients[Y], -1);
}

static void squared_norm(const Problem *p)
{
    for (const Matrix *slice = p->values + SQUARED_NORM_SLICES; slice < p->values + p->slot_count; slice++)
        *cell(p->values[SQUARED_NORM_TOTAL], 0, 0) += matrix_dot(*slice, *slice);
}

static void accumulate(const Problem *p)
{
    for (const Matrix *pair = p->values; pair < p->values + p->slot_count; pair += PAIR_SLOTS)
        matrix_add(pair[Y], pair[X]);
}

static const struct {
    void (*forward)(const Problem *p);
    void (*backward)(const Problem *p);
} RULES[OP_COUNT] = {
    [OP_GATHER] = {gather, gather_backward},
    [OP_ADD] = {add},
    [OP_DROPOUT] = {dropout, dropout_backward},
    [OP_NORM] = {reference_norm, reference_norm_backward},
    [OP_ACTIVATION] = {activation, activation_backward},
    [OP_LINEAR] = {reference_linear, reference_linear_backward},
    [OP_HEAD_NORM] = {reference_head_norm, reference_head_norm_backward},
    [OP_ROPE_TABLE] = {rope_table},
    [OP_ROPE] = {rope, rope_backward},
    [OP_ATTENTION] = {reference_attention, reference_attention_backward},
    [OP_CACHED_ATTENTION] = {reference_cached_attention},
    [OP_CONVOLUTION] = {reference_convolution, reference_convolution_backward},
    [OP_BATCH_NORM] = {reference_batch_norm, reference_batch_norm_backward},
    [OP_MAX_POOL] = {reference_max_pool, reference_max_pool_backward},
    [OP_MEAN_POOL] = {reference_mean_pool, reference_mean_pool_backward},
    [OP_CLASS_TOKEN] = {reference_class_token, reference_class_token_backward},
    [OP_HEAD_LOSS] = {reference_head_loss},
    [OP_CLASS_LOSS] = {reference_class_loss},
    [OP_SQUARED_NORM] = {squared_norm},
    [OP_UPDATE] = {reference_update},
    [OP_ACCUMULATE] = {accumulate},
    [OP_COPY] = {copy},
};

void reference_forward(const Problem *p)
{
    assert(RULES[p->op].forward);
    RULES[p->op].forward(p);
}

void reference_backward(const Problem *p)
{
    if (op_info(p->op)->gradient != GRADIENT_BACKWARD)
        return;
    assert(RULES[p->op].backward);
    RULES[p->op].backward(p);
}
