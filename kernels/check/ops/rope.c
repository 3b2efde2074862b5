/* Rotary position embedding. */
#include "kernels/check/op_check.h"

static int64_t sequence_length(Matrix spans, int64_t token)
{
    for (int64_t i = 0; i < spans.rows; i++)
        if (token < (int64_t)*cell(spans, i, 1))
            return (int64_t)(*cell(spans, i, 1) - *cell(spans, i, 0));
    return 0;
}

static void rope_table(const Problem *p)
{
    Matrix frequencies = p->values[ROPE_TABLE_FREQUENCIES], y = p->values[Y];
    RopeTableAttrs how = p->attrs.rope_table;
    double magnitude = how.magnitude == 0 ? 1 : how.magnitude;
    for (int64_t i = 0; i < y.rows; i++) {
        bool is_long = sequence_length(p->values[ROPE_TABLE_SPANS], i) > how.short_length;
        for (int64_t j = 0; j < frequencies.cols; j++) {
            double angle = (float)(*cell(p->values[X], i, 0) * *cell(frequencies, is_long, j));
            *cell(y, i, j) = magnitude * cos(angle);
            *cell(y, i, frequencies.cols + j) = magnitude * sin(angle);
        }
    }
}

static void rope_table_inputs(Maker *m)
{
    put_positions(m, X);
    int sequences = length_count(m->c);
    put_random(m, ROPE_TABLE_FREQUENCIES, fixed_shape(DTYPE_F32, sequences ? 2 : 1, m->c->cols), 0.5, 0.5);
    if (!sequences)
        return;
    Matrix spans = put_zeros(m, ROPE_TABLE_SPANS, (Shape){DTYPE_I32, EXTENT_SEQUENCES, sequences, 2});
    for (int i = 0, end = 0; i < sequences; i++) {
        *cell(spans, i, 0) = end;
        end += m->c->lengths[i];
        *cell(spans, i, 1) = end;
    }
}

/* clang-format off */
static const Case ROPE_TABLE_CASES[] = {
    {OP_ROPE_TABLE, CASE_SMALL, "from the start", 37, 3},
    {OP_ROPE_TABLE, CASE_SMALL, "aligned", 5, 16, .first_position = 4000},
    {OP_ROPE_TABLE, CASE_SMALL, "no rows", 0, 3},
    {OP_ROPE_TABLE, CASE_SMALL, "short and long sequences", .cols = 11, .lengths = {7, 6, 1, 12, 3},
     .attrs.rope_table = {1.2f, 6}},
    {OP_ROPE_TABLE, CASE_SMALL, "one long sequence", .cols = 8, .lengths = {5}, .attrs.rope_table = {0, 4}},
    {OP_ROPE_TABLE, CASE_LARGE, "far positions", 301, 64, .first_position = 130000},
};
/* clang-format on */

const OpCheck rope_table_check = {CASES(ROPE_TABLE_CASES), rope_table_inputs, rope_table};

static double query_factor(const Problem *p, int64_t token)
{
    Matrix positions = p->values[ROPE_POSITIONS];
    QueryScale scale = p->attrs.rope.query_scale;
    return positions.rows ? 1 + scale.beta * log(1 + floor(*cell(positions, token, 0) / scale.period)) : 1;
}

/* Turns by the table's angles if `direction` is 1, and back if it is -1. */
static void turn(const Problem *p, Matrix to, Matrix from, double direction)
{
    Heads heads = p->attrs.rope.heads;
    Matrix table = p->values[ROPE_TABLE];
    int64_t half = table.cols / 2;
    matrix_assign(to, from);
    for (int64_t i = 0; i < to.rows; i++) {
        for (int64_t head = 0; head < heads.queries + heads.keys; head++) {
            double factor = head < heads.queries ? query_factor(p, i) : 1;
            for (int64_t j = 0; j < half; j++) {
                int64_t first = head * heads.size + j, second = first + half;
                double cosine = factor * *cell(table, i, j),
                       sine = factor * direction * *cell(table, i, half + j);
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

/* A case's `cols` are the turned part of a head, if that is not all of it. */
static void rope_inputs(Maker *m)
{
    int64_t turned = m->c->cols ? m->c->cols : m->c->attrs.rope.heads.size;
    put_heads_x(m, m->c->attrs.rope.heads);
    put_random(m, ROPE_TABLE, per_token(m, DTYPE_F32, turned), 0, 1);
    if (m->c->attrs.rope.query_scale.period)
        put_positions(m, ROPE_POSITIONS);
}

/* clang-format off */
static const Case ROPE_CASES[] = {
    {OP_ROPE, CASE_SMALL, "grouped", 7, .attrs.rope.heads = {4, 2, 6}},
    {OP_ROPE, CASE_SMALL, "heads of 80", 3, .attrs.rope.heads = {3, 1, 80}},
    {OP_ROPE, CASE_SMALL, "queries alone", 3, .attrs.rope.heads = {2, 0, 16}},
    {OP_ROPE, CASE_SMALL, "keys and values alone", 3, .attrs.rope.heads = {0, 2, 6}},
    {OP_ROPE, CASE_SMALL, "6 of a head's 11", 5, 6, .attrs.rope.heads = {3, 1, 11}},
    {OP_ROPE, CASE_SMALL, "16 of a head's 20", 3, 16, .attrs.rope.heads = {2, 2, 20}},
    {OP_ROPE, CASE_SMALL, "96 of a head's 128", 3, 96, .attrs.rope.heads = {3, 1, 128}},
    {OP_ROPE, CASE_SMALL, "scaled queries", 11, .attrs.rope = {{4, 2, 16}, {0.4f, 3}}},
    {OP_ROPE, CASE_SMALL, "scaled parts, far on", 5, 6, .attrs.rope = {{3, 1, 9}, {0.1f, 8192}},
     .first_position = 40958},
    {OP_ROPE, CASE_SMALL, "no rows", 0, .attrs.rope.heads = {4, 2, 6}},
    {OP_ROPE, CASE_LARGE, "many rows", 131, .attrs.rope.heads = {4, 2, 128}},
};
/* clang-format on */

const OpCheck rope_check = {CASES(ROPE_CASES), rope_inputs, rope, rope_backward};
