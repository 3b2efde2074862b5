/* The ops that pick and join rows. */
#include "kernels/check/op_check.h"

enum { OF_ACTIVATION = 1 /* the table is not a parameter */ };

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

/* As a classifier picks each sequence's first token. */
static void gather_activation_inputs(Maker *m)
{
    Shape table = {m->formats.activations, EXTENT_TOKENS, m->c->table_rows, m->c->cols};
    put_ids(m, X, (Shape){DTYPE_I32, EXTENT_TARGETS, m->c->rows, 1}, table.rows);
    put_random(m, GATHER_TABLE, table, 0, 1);
    want_gradient(m, GATHER_TABLE, table.dtype);
}

static void gather_inputs(Maker *m)
{
    if (m->c->options & OF_ACTIVATION) {
        gather_activation_inputs(m);
        return;
    }
    put_ids(m, X, per_token(m, DTYPE_I32, 1), m->c->places ? m->c->places : m->c->table_rows);
    if (m->c->places)
        put_ids(m, GATHER_PLACES, fixed_shape(DTYPE_I32, m->c->places, 1), m->c->table_rows + 1);
    put_parameter(m, GATHER_TABLE, FROZEN_WEIGHTS, m->c->table_rows, m->c->cols, 1);
    m->p->on_host[GATHER_TABLE] = m->c->on_host;
}

/* clang-format off */
static const Case GATHER_CASES[] = {
    {OP_GATHER, CASE_SMALL, "repeated ids", 37, 19, .table_rows = 11},
    {OP_GATHER, CASE_SMALL, "aligned, two ids", 300, 16, .table_rows = 2},
    {OP_GATHER, CASE_SMALL, "no rows", 0, 19, .table_rows = 11},
    {OP_GATHER, CASE_SMALL, "host table", 5, 24, .frozen = FROZEN_WEIGHTS, .table_rows = 11, .on_host = true},
    {OP_GATHER, CASE_SMALL, "fp32 gradients", 13, 24, .table_rows = 5, .fp32_gradients = true},
    {OP_GATHER, CASE_SMALL, "rows of an activation", 3, 24, .table_rows = 17, .options = OF_ACTIVATION},
    {OP_GATHER, CASE_SMALL, "an activation with no rows", 0, 24, .options = OF_ACTIVATION},
    {OP_GATHER, CASE_SMALL, "padding", 37, 19, {.gather = {true, 2}}, .table_rows = 4, .no_slope = true},
    {OP_GATHER, CASE_SMALL, "places", 300, 19, .table_rows = 2, .places = 11},
    {OP_GATHER, CASE_MEDIUM, "mostly unused ids", 70, 131, .table_rows = 1009},
    {OP_GATHER, CASE_MEDIUM, "hundreds of repeats", 701, 67, .table_rows = 3},
    {OP_GATHER, CASE_MEDIUM, "thousands of tokens", 2311, 8, .table_rows = 97},
    {OP_GATHER, CASE_LARGE, "wide", 41, 4099, .table_rows = 29},
};
/* clang-format on */

const OpCheck gather_check = {CASES(GATHER_CASES), gather_inputs, gather, gather_backward};

/* Where a row of y comes from, among the op's values or among its gradients. */
static Matrix source_of(const Problem *p, const Matrix *slots, int64_t row)
{
    PrependAttrs a = p->attrs.prepend;
    int64_t sequence = row / (a.count + a.length), place = row % (a.count + a.length);
    return place < a.count ? matrix_rows(slots[PREPEND_PREFIX], place, 1)
                           : matrix_rows(slots[X], sequence * a.length + place - a.count, 1);
}

static void prepend(const Problem *p)
{
    for (int64_t i = 0; i < p->values[Y].rows; i++)
        matrix_assign(matrix_rows(p->values[Y], i, 1), source_of(p, p->values, i));
}

static void prepend_backward(const Problem *p)
{
    for (int64_t i = 0; i < p->values[Y].rows; i++)
        matrix_add(source_of(p, p->gradients, i), matrix_rows(p->gradients[Y], i, 1));
}

static void prepend_inputs(Maker *m)
{
    put_images(m);
    put_parameter(m, PREPEND_PREFIX, FROZEN_WEIGHTS, m->c->attrs.prepend.count, m->c->cols, 1);
}

static int64_t prepend_rows(const Attrs *attrs, int slot)
{
    return attrs->prepend.length + (slot == X ? 0 : attrs->prepend.count);
}

static const Case PREPEND_CASES[] = {
    {OP_PREPEND, CASE_SMALL, "odd", 3, 5, {.prepend = {1, 4}}},
    {OP_PREPEND, CASE_SMALL, "three rows", 2, 5, {.prepend = {3, 4}}},
    {OP_PREPEND, CASE_SMALL, "aligned, no x gradient", 2, 16, {.prepend = {1, 3}}, FROZEN_X},
    {OP_PREPEND, CASE_SMALL, "no rows", 0, 5, {.prepend = {1, 4}}},
    {OP_PREPEND, CASE_LARGE, "wide, frozen", 3, 264, {.prepend = {1, 25}}, FROZEN_WEIGHTS},
};

const OpCheck prepend_check = {CASES(PREPEND_CASES), prepend_inputs, prepend, prepend_backward,
                               .rows_per_item = prepend_rows};
