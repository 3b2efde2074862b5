/* Rotary position embedding. */
#include "kernels/check/op_check.h"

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

static void rope_table_inputs(Maker *m)
{
    put_positions(m, X);
    put_random(m, ROPE_TABLE_FREQUENCIES, fixed_shape(DTYPE_F32, 1, m->c->cols), 0.5, 0.5);
}

/* clang-format off */
static const Case ROPE_TABLE_CASES[] = {
    {OP_ROPE_TABLE, CASE_SMALL, "from the start", 37, 3},
    {OP_ROPE_TABLE, CASE_SMALL, "aligned", 5, 16, .first_position = 4000},
    {OP_ROPE_TABLE, CASE_SMALL, "no rows", 0, 3},
    {OP_ROPE_TABLE, CASE_LARGE, "far positions", 301, 64, .first_position = 130000},
};
/* clang-format on */

const OpCheck rope_table_check = {CASES(ROPE_TABLE_CASES), rope_table_inputs, rope_table};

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

static void rope_inputs(Maker *m)
{
    put_heads_x(m, m->c->attrs.heads);
    put_random(m, ROPE_TABLE, per_token(m, DTYPE_F32, m->c->attrs.heads.size), 0, 1);
}

/* clang-format off */
static const Case ROPE_CASES[] = {
    {OP_ROPE, CASE_SMALL, "grouped", 7, .attrs.heads = {4, 2, 6}},
    {OP_ROPE, CASE_SMALL, "heads of 80", 3, .attrs.heads = {3, 1, 80}},
    {OP_ROPE, CASE_SMALL, "queries alone", 3, .attrs.heads = {2, 0, 16}},
    {OP_ROPE, CASE_SMALL, "keys and values alone", 3, .attrs.heads = {0, 2, 6}},
    {OP_ROPE, CASE_SMALL, "no rows", 0, .attrs.heads = {4, 2, 6}},
    {OP_ROPE, CASE_LARGE, "many rows", 131, .attrs.heads = {4, 2, 128}},
};
/* clang-format on */

const OpCheck rope_check = {CASES(ROPE_CASES), rope_inputs, rope, rope_backward};
