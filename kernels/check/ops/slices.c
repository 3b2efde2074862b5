/* The ops that sum or copy lists of slices. */
#include "kernels/check/op_check.h"

static void squared_norm(const Problem *p)
{
    for (const Matrix *slice = p->values + SQUARED_NORM_SLICES; slice < p->values + p->slot_count; slice++)
        *cell(p->values[SQUARED_NORM_TOTAL], 0, 0) += matrix_dot(*slice, *slice);
}

static void squared_norm_inputs(Maker *m)
{
    put_zeros(m, SQUARED_NORM_TOTAL, fixed_shape(DTYPE_F32, 1, 1));
    for (int i = 0; i < slice_count(m->c); i++)
        put_random(m, SQUARED_NORM_SLICES + i, slice_shape(m->c, i, m->formats.gradients), 0, 1);
}

/* Every node after a step's first adds to the total. */
static Access squared_norm_access(const Problem *p, int slot)
{
    return slot == SQUARED_NORM_TOTAL ? ACCESS_ACCUMULATE : op_slot(p->op, slot)->access;
}

/* clang-format off */
static const Case SQUARED_NORM_CASES[] = {
    {OP_SQUARED_NORM, CASE_SMALL, "one element", .lengths = {1}},
    {OP_SQUARED_NORM, CASE_SMALL, "slices", .lengths = {37, 256, 1, 1025, 3, 512, 7, 64}},
    {OP_SQUARED_NORM, CASE_SMALL, "no slices"},
    {OP_SQUARED_NORM, CASE_SMALL, "fp32 gradients", .lengths = {37, 64}, .fp32_gradients = true},
    {OP_SQUARED_NORM, CASE_MEDIUM, "many slices", .lengths = {37, 256, 8, 1025, 3}, .slices = 140},
    {OP_SQUARED_NORM, CASE_LARGE, "long slices", .lengths = {1000003, 5, 131072}},
};
/* clang-format on */

const OpCheck squared_norm_check = {CASES(SQUARED_NORM_CASES), squared_norm_inputs, squared_norm,
                                    .access = squared_norm_access};

static void accumulate(const Problem *p)
{
    for (const Matrix *pair = p->values; pair < p->values + p->slot_count; pair += PAIR_SLOTS)
        matrix_add(pair[Y], pair[X]);
}

static void accumulate_inputs(Maker *m)
{
    for (int pair = 0; pair < slice_count(m->c); pair++) {
        Shape shape = slice_shape(m->c, pair, m->formats.gradients);
        put_random(m, pair * PAIR_SLOTS + X, shape, 0, 1);
        put_zeros(m, pair * PAIR_SLOTS + Y, shape);
    }
}

/* clang-format off */
static const Case ACCUMULATE_CASES[] = {
    {OP_ACCUMULATE, CASE_SMALL, "slices", .lengths = {37, 256, 1, 1025}},
    {OP_ACCUMULATE, CASE_SMALL, "no slices"},
    {OP_ACCUMULATE, CASE_MEDIUM, "many slices", .lengths = {37, 256, 8, 3}, .slices = 100},
    {OP_ACCUMULATE, CASE_LARGE, "long slices", .lengths = {20011, 5, 16384}},
};
/* clang-format on */

const OpCheck accumulate_check = {CASES(ACCUMULATE_CASES), accumulate_inputs, accumulate};

static void copy(const Problem *p)
{
    for (const Matrix *pair = p->values; pair < p->values + p->slot_count; pair += PAIR_SLOTS)
        for (int64_t i = 0; i < pair[X].rows * pair[X].cols; i++)
            pair[Y].data[i] = pair[X].data[i];
}

/* The first pair is a matrix. Each of the others is a slice and a matrix of one column. */
static void copy_inputs(Maker *m)
{
    Shape from = {m->formats.activations, EXTENT_TOKENS, m->c->rows, m->c->cols}, to = from;
    for (int pair = 0; pair <= slice_count(m->c); pair++) {
        if (pair > 0) {
            from = slice_shape(m->c, pair - 1, pair % 2 ? DTYPE_BYTE : DTYPE_F32);
            to = fixed_shape(from.dtype, from.cols, 1);
        }
        put_random(m, pair * PAIR_SLOTS + X, from, 100, 100);
        put_zeros(m, pair * PAIR_SLOTS + Y, to);
        m->p->on_host[pair * PAIR_SLOTS + (pair < 2 ? X : Y)] = m->c->on_host;
    }
}

static Tolerance exact(const Problem *p, Result r)
{
    (void)p, (void)r;
    return (Tolerance){0};
}

/* clang-format off */
static const Case COPY_CASES[] = {
    {OP_COPY, CASE_SMALL, "odd", 7, 37},
    {OP_COPY, CASE_SMALL, "no rows", 0, 37},
    {OP_COPY, CASE_SMALL, "to and from the host", 3, 8, .lengths = {37, 256, 1}, .on_host = true},
    {OP_COPY, CASE_LARGE, "wide", 33, 4099},
};
/* clang-format on */

const OpCheck copy_check = {CASES(COPY_CASES), copy_inputs, copy, .tolerance = exact};
