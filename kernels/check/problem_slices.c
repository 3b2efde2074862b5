/* The operands of the ops that work on lists of slices. */
#include "kernels/check/maker.h"

static int slice_count(const Case *c)
{
    return MAX(c->slices, length_count(c));
}

static Shape slice_shape(const Case *c, int slice, Dtype dtype)
{
    int lengths = length_count(c);
    return fixed_shape(dtype, 1, c->lengths[slice % MAX(lengths, 1)]);
}

void squared_norm_inputs(Maker *m)
{
    put_zeros(m, SQUARED_NORM_TOTAL, fixed_shape(DTYPE_F32, 1, 1));
    for (int i = 0; i < slice_count(m->c); i++)
        put_random(m, SQUARED_NORM_SLICES + i, slice_shape(m->c, i, m->formats.gradients), 0, 1);
}

static void put_origins(Maker *m)
{
    Matrix origins = put_zeros(m, UPDATE_ORIGINS, fixed_shape(DTYPE_U64, slice_count(m->c), 2));
    for (int64_t i = 0; i < origins.rows; i++) {
        *cell(origins, i, 0) = (double)(next_key(m) >> 11 << 11);
        *cell(origins, i, 1) = (double)(next_key(m) % (4 * MIB) * MOMENT_BLOCK);
    }
}

/* Any code goes with any other, and gradients span six decades, so that some moves reach their bound and some
 * variances lie under the least code. The second block is new, and the third has had no gradient yet. */
static void put_coded_moments(Maker *m, int first, int64_t count)
{
    Shape codes = fixed_shape(DTYPE_BYTE, 1, count),
          scales = fixed_shape(DTYPE_F32, 1, divide_up(count, MOMENT_BLOCK));
    put_random(m, first + UPDATE_MEAN, codes, 128, 128);
    put_random(m, first + UPDATE_VARIANCE, codes, 128, 128);
    put_random(m, first + UPDATE_MEAN_SCALES, scales, 0.01, 0.005);
    put_random(m, first + UPDATE_VARIANCE_SCALES, scales, 2e-4, 1e-4);
    const Matrix *slice = m->p->values + first;
    for (int64_t j = 0; j < count; j++) {
        int64_t block = j / MOMENT_BLOCK;
        *cell(slice[UPDATE_GRADIENT], 0, j) *= block == 2 ? 0 : pow(0.1, (double)(j % 7));
        if (j % 5 == 0)
            *cell(slice[UPDATE_VARIANCE], 0, j) = 0;
        if (block == 1 || block == 2)
            *cell(slice[UPDATE_MEAN_SCALES], 0, block) = *cell(slice[UPDATE_VARIANCE_SCALES], 0, block) = 0;
    }
    matrix_round(slice[UPDATE_GRADIENT]);
}

/* The weight differs from its master, so that a kernel that reads the wrong one shows. As in a model, the
 * shortest slices keep fp32 moments among 8-bit ones. */
static void put_slice(Maker *m, int first, int64_t count)
{
    UpdateAttrs attrs = m->c->attrs.update;
    Shape state = fixed_shape(DTYPE_F32, 1, count);
    use_slot(m, first + UPDATE_SLOTS - 1);
    put_random(m, first + UPDATE_WEIGHT, fixed_shape(m->formats.weights, 1, count), 0, 0.2);
    put_random(m, first + UPDATE_GRADIENT, fixed_shape(m->formats.gradients, 1, count), 0, 0.1);
    if (m->c->master)
        put_random(m, first + UPDATE_MASTER, state, 0, 0.2);
    if (m->c->eight_bit && count >= 8) {
        put_coded_moments(m, first, count);
        return;
    }
    if (attrs.rule == RULE_ADAMW || attrs.beta1 > 0)
        put_random(m, first + UPDATE_MEAN, state, 0, 0.01);
    if (attrs.rule == RULE_ADAMW)
        put_random(m, first + UPDATE_VARIANCE, state, 1e-4, 1e-4);
}

void update_inputs(Maker *m)
{
    put_step(m, UPDATE_STEP);
    *put_zeros(m, UPDATE_SQUARED_NORM, fixed_shape(DTYPE_F32, 1, 1)).data = m->c->squared_norm;
    if (m->c->stochastic)
        put_origins(m);
    for (int i = 0; i < slice_count(m->c); i++)
        put_slice(m, UPDATE_SLICES + i * UPDATE_SLOTS, slice_shape(m->c, i, DTYPE_F32).cols);
}

void accumulate_inputs(Maker *m)
{
    for (int pair = 0; pair < slice_count(m->c); pair++) {
        Shape shape = slice_shape(m->c, pair, m->formats.gradients);
        put_random(m, pair * PAIR_SLOTS + X, shape, 0, 1);
        put_zeros(m, pair * PAIR_SLOTS + Y, shape);
    }
}

/* The first pair is a matrix. Each of the others is a slice and a matrix of one column. */
void copy_inputs(Maker *m)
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
