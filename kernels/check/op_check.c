#include "kernels/check/op_check.h"

#include <assert.h>

#define FP16_UNDERFLOW 0x1p-25

uint64_t next_key(Maker *m)
{
    return m->key = random_fold(m->key, 0);
}

void use_slot(Maker *m, int slot)
{
    assert(slot < PROBLEM_MAX_SLOTS);
    m->p->slot_count = MAX(m->p->slot_count, slot + 1);
}

Matrix put_zeros(Maker *m, int slot, Shape shape)
{
    use_slot(m, slot);
    m->p->extents[slot] = shape.extent;
    return m->p->values[slot] = matrix_zeros(shape.dtype, shape.rows, shape.cols);
}

void put_random(Maker *m, int slot, Shape shape, double centre, double spread)
{
    matrix_randomise(put_zeros(m, slot, shape), next_key(m), centre, spread);
}

int length_count(const Case *c)
{
    int count = 0;
    while (count < CASE_MAX_LENGTHS && c->lengths[count])
        count++;
    return count;
}

/* The loss weight is large so that no fp16 gradient underflows. The learning rate is large so that an update
 * stands out from a 16-bit weight's rounding. */
void put_step(Maker *m, int slot)
{
    StepScalars step = {
        .loss_weight = 2.7f, .learning_rate = 0.05f, .step = m->c->step, .balance_weight = 0.3f};
    step.loss_scale = m->c->loss_scale > 0 ? m->c->loss_scale : 1;
    matrix_load(put_zeros(m, slot, fixed_shape(DTYPE_BYTE, 1, sizeof step)), &step);
}

void want_gradient(Maker *m, int slot, Dtype dtype)
{
    m->p->gradients[slot] = matrix_zeros(dtype, m->p->values[slot].rows, m->p->values[slot].cols);
}

Shape per_token(const Maker *m, Dtype dtype, int64_t cols)
{
    int64_t tokens = m->c->rows;
    for (int i = 0; i < CASE_MAX_LENGTHS; i++)
        tokens += m->c->lengths[i];
    return (Shape){dtype, EXTENT_TOKENS, tokens, cols};
}

void put_shaped_x(Maker *m, Shape shape)
{
    put_random(m, X, shape, m->c->centre, m->c->spread > 0 ? m->c->spread : UNIT_SPREAD);
    for (int64_t i = 0; m->c->whole_x && i < shape_elements(shape); i++)
        m->p->values[X].data[i] = floor(m->p->values[X].data[i]);
    GradientRule rule = op_info(m->c->op)->gradient;
    if ((rule == GRADIENT_BACKWARD || rule == GRADIENT_FUSED) && !(m->c->frozen & FROZEN_X))
        want_gradient(m, X, shape.dtype);
}

void put_x(Maker *m, int64_t cols)
{
    put_shaped_x(m, per_token(m, m->formats.activations, cols));
}

void put_heads_x(Maker *m, Heads heads)
{
    put_x(m, (heads.queries + 2 * heads.keys) * heads.size);
}

void put_parameter(Maker *m, int slot, unsigned group, int64_t rows, int64_t cols, double spread)
{
    Dtype dtype = group == FROZEN_ADAPTERS ? m->formats.adapters : m->formats.weights;
    put_random(m, slot, fixed_shape(dtype, rows, cols), 0, spread);
    if (!(m->c->frozen & group))
        want_gradient(m, slot, m->formats.gradients);
}

void put_ids(Maker *m, int slot, Shape shape, int64_t limit)
{
    put_random(m, slot, shape, (double)limit / 2, (double)limit / 2);
}

void put_positions(Maker *m, int slot)
{
    Matrix positions = put_zeros(m, slot, per_token(m, DTYPE_I32, 1));
    for (int64_t i = 0; i < positions.rows; i++)
        *cell(positions, i, 0) = (double)(m->c->first_position + i);
}

void put_spans(Maker *m, int slot)
{
    Matrix spans = put_zeros(m, slot, (Shape){DTYPE_I32, EXTENT_SEQUENCES, length_count(m->c), 2});
    for (int64_t s = 0; s < spans.rows; s++) {
        *cell(spans, s, 0) = s == 0 ? 0 : *cell(spans, s - 1, 1);
        *cell(spans, s, 1) = *cell(spans, s, 0) + m->c->lengths[s];
    }
}

int64_t put_cached_spans(Maker *m, int slot)
{
    const Case *c = m->c;
    int count = length_count(c);
    Shape shape = {DTYPE_I32, EXTENT_SEQUENCES, count ? count : c->rows > 0, CACHED_SPAN_COLS};
    Matrix spans = put_zeros(m, slot, shape);
    for (int64_t s = 0, first = 0; s < spans.rows; first += c->lengths[s++]) {
        *cell(spans, s, 0) = (double)first;
        *cell(spans, s, 1) = (double)(first + c->lengths[s] + c->rows);
        *cell(spans, s, 2) = (double)(count - s);
        *cell(spans, s, 3) = (double)(c->positions[s] + c->first_position);
    }
    return count + 1;
}

CachedSpan reference_span(Matrix spans, int64_t index)
{
    const double *row = cell(spans, index, 0);
    return (CachedSpan){(int32_t)row[0], (int32_t)row[1], (int32_t)row[2], (int32_t)row[3]};
}

void put_keys(Maker *m, int slot, float rate)
{
    use_slot(m, slot);
    if (rate == 0)
        return;
    Matrix keys = put_zeros(m, slot, per_token(m, DTYPE_U64, 1));
    for (int64_t i = 0; i < keys.rows; i++)
        *cell(keys, i, 0) = (double)(next_key(m) >> 11 << 11);
}

void put_plain_x(Maker *m)
{
    put_x(m, m->c->cols);
}

Shape put_images(Maker *m)
{
    int64_t rows = m->c->rows * problem_rows_per_item(m->p, X);
    Shape shape = {m->formats.activations, EXTENT_SEQUENCES, rows, m->c->cols};
    put_shaped_x(m, shape);
    return shape;
}

int slice_count(const Case *c)
{
    return MAX(c->slices, length_count(c));
}

Shape slice_shape(const Case *c, int slice, Dtype dtype)
{
    int lengths = length_count(c);
    return fixed_shape(dtype, 1, c->lengths[slice % MAX(lengths, 1)]);
}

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

/* The largest relative error of rounding to nearest. */
static double unit_roundoff(Dtype dtype)
{
    return dtype == DTYPE_BF16 ? 0x1p-8 : dtype == DTYPE_F16 ? 0x1p-11 : 0x1p-24;
}

Tolerance tolerance_for(const Problem *solved, Result result, Roundings roundings)
{
    Matrix m = (result.gradient ? solved->gradients : solved->values)[result.slot];
    double share = fmax(roundings.arithmetic, FP32_ARITHMETIC) +
                   roundings.intermediates * unit_roundoff(solved->values[X].dtype) +
                   roundings.stores * unit_roundoff(m.dtype);
    double underflow = m.dtype == DTYPE_F16 ? FP16_UNDERFLOW : 0;
    return (Tolerance){unit_roundoff(m.dtype), share * matrix_largest(m) + underflow};
}
