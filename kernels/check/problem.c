#include "kernels/check/problem.h"

#include "kernels/check/maker.h"

#define UNIT_SPREAD 1.732 /* of a uniform distribution with variance 1 */

static const Formats FORMATS[STORAGE_COUNT] = {
    [STORAGE_FP32] = {"fp32", DTYPE_F32, DTYPE_F32, DTYPE_F32, DTYPE_F32},
    [STORAGE_BF16] = {"bf16", DTYPE_BF16, DTYPE_BF16, DTYPE_BF16, DTYPE_BF16},
    [STORAGE_FP16] = {"fp16", DTYPE_F16, DTYPE_F16, DTYPE_F16, DTYPE_F16},
    [STORAGE_MIXED] = {"bf16 with fp32 gradients", DTYPE_BF16, DTYPE_BF16, DTYPE_F32, DTYPE_F32},
    [STORAGE_MIXED_FP16] = {"fp16 with fp32 gradients", DTYPE_F16, DTYPE_F16, DTYPE_F32, DTYPE_F32},
    [STORAGE_BF16_WEIGHTS] = {"fp32 with bf16 weights", DTYPE_F32, DTYPE_BF16, DTYPE_F32, DTYPE_F32},
    [STORAGE_FP8] = {"fp8", DTYPE_BF16, DTYPE_BF16, DTYPE_BF16, DTYPE_BF16},
};

void want_gradient(Maker *m, int slot, Dtype dtype)
{
    m->p->gradients[slot] = matrix_zeros(dtype, m->p->values[slot].rows, m->p->values[slot].cols);
}

static Shape per_token(const Maker *m, Dtype dtype, int64_t cols)
{
    int64_t tokens = m->c->rows;
    for (int i = 0; i < CASE_MAX_LENGTHS; i++)
        tokens += m->c->lengths[i];
    return (Shape){dtype, EXTENT_TOKENS, tokens, cols};
}

void put_shaped_x(Maker *m, Shape shape)
{
    put_random(m, X, shape, m->c->centre, m->c->spread > 0 ? m->c->spread : UNIT_SPREAD);
    GradientRule rule = op_info(m->c->op)->gradient;
    if ((rule == GRADIENT_BACKWARD || rule == GRADIENT_FUSED) && !(m->c->frozen & FROZEN_X))
        want_gradient(m, X, shape.dtype);
}

static void put_x(Maker *m, int64_t cols)
{
    put_shaped_x(m, per_token(m, m->formats.activations, cols));
}

static void put_heads_x(Maker *m, Heads heads)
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

/* Whole numbers from 0 to below `limit`. */
static void put_ids(Maker *m, int slot, Shape shape, int64_t limit)
{
    put_random(m, slot, shape, (double)limit / 2, (double)limit / 2);
}

static void put_positions(Maker *m, int slot)
{
    Matrix positions = put_zeros(m, slot, per_token(m, DTYPE_I32, 1));
    for (int64_t i = 0; i < positions.rows; i++)
        *cell(positions, i, 0) = (double)(m->c->first_position + i);
}

static void put_keys(Maker *m, int slot, float rate)
{
    use_slot(m, slot);
    if (rate == 0)
        return;
    Matrix keys = put_zeros(m, slot, per_token(m, DTYPE_U64, 1));
    for (int64_t i = 0; i < keys.rows; i++)
        *cell(keys, i, 0) = (double)(next_key(m) >> 11 << 11);
}

/* Blocks differ in size, and so do their groups, so that a wrong scale shows. */
static void quantise(Maker *m, Matrix *weight)
{
    uint64_t key = next_key(m);
    weight->dtype = m->c->quantised;
    for (int64_t i = 0; i < weight->rows * weight->cols; i++) {
        int64_t block = i / QUANTISED_BLOCK, group = block / SCALE_GROUP;
        weight->data[i] *= (0.5 + random_uniform(key, (uint32_t)block)) / (double)(1 + group);
    }
}

void put_part(Maker *m, int first, CasePart part, int64_t in)
{
    use_slot(m, first + PART_SLOTS - 1);
    put_parameter(m, first + PART_WEIGHT, FROZEN_WEIGHTS, part.out, in, sqrt(3.0 / (double)in));
    if (m->c->quantised)
        quantise(m, &m->p->values[first + PART_WEIGHT]);
    if (part.bias)
        put_parameter(m, first + PART_BIAS, FROZEN_WEIGHTS, 1, part.out, 1);
    if (part.rank == 0)
        return;
    put_parameter(m, first + PART_DOWN, FROZEN_ADAPTERS, part.rank, in, sqrt(3.0 / (double)in));
    put_parameter(m, first + PART_UP, FROZEN_ADAPTERS, part.out, part.rank, sqrt(3.0 / (double)part.rank));
    if (part.fixed_up) {
        matrix_free(m->p->gradients[first + PART_UP]);
        m->p->gradients[first + PART_UP] = (Matrix){0};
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
    if (m->c->of_activation) {
        gather_activation_inputs(m);
        return;
    }
    put_ids(m, X, per_token(m, DTYPE_I32, 1), m->c->places ? m->c->places : m->c->table_rows);
    if (m->c->places)
        put_ids(m, GATHER_PLACES, fixed_shape(DTYPE_I32, m->c->places, 1), m->c->table_rows + 1);
    put_parameter(m, GATHER_TABLE, FROZEN_WEIGHTS, m->c->table_rows, m->c->cols, 1);
    m->p->on_host[GATHER_TABLE] = m->c->on_host;
}

static void activation_inputs(Maker *m)
{
    put_x(m, m->c->cols);
}

static void add_inputs(Maker *m)
{
    put_x(m, m->c->cols);
    put_random(m, ADD_OTHER, per_token(m, m->formats.activations, m->c->cols), 0, 1);
}

static void dropout_inputs(Maker *m)
{
    put_x(m, m->c->cols);
    put_keys(m, DROPOUT_KEYS, m->c->attrs.dropout.rate);
}

static void norm_inputs(Maker *m)
{
    put_x(m, m->c->cols);
    put_parameter(m, NORM_WEIGHT, FROZEN_WEIGHTS, 1, m->c->cols, 2);
    use_slot(m, NORM_BIAS);
    if (m->c->bias)
        put_parameter(m, NORM_BIAS, FROZEN_WEIGHTS, 1, m->c->cols, 1);
    if (m->c->addend) {
        put_random(m, NORM_ADDEND, per_token(m, m->formats.activations, m->c->cols), 0, UNIT_SPREAD);
        use_slot(m, NORM_SUM);
    }
}

static void linear_inputs(Maker *m)
{
    put_x(m, m->c->cols);
    put_keys(m, LINEAR_KEYS, m->c->attrs.linear.lora_dropout);
    for (int i = 0; i < LINEAR_MAX_PARTS && m->c->parts[i].out; i++)
        put_part(m, LINEAR_PARTS + i * PART_SLOTS, m->c->parts[i], m->c->cols);
}

static void head_norm_inputs(Maker *m)
{
    Heads heads = m->c->attrs.head_norm.heads;
    put_heads_x(m, heads);
    put_parameter(m, HEAD_NORM_QUERY_WEIGHT, FROZEN_WEIGHTS, 1, heads.size, 2);
    put_parameter(m, HEAD_NORM_KEY_WEIGHT, FROZEN_WEIGHTS, 1, heads.size, 2);
}

static void rope_table_inputs(Maker *m)
{
    put_positions(m, X);
    put_random(m, ROPE_TABLE_FREQUENCIES, fixed_shape(DTYPE_F32, 1, m->c->cols), 0.5, 0.5);
}

static void rope_inputs(Maker *m)
{
    put_heads_x(m, m->c->attrs.heads);
    put_random(m, ROPE_TABLE, per_token(m, DTYPE_F32, m->c->attrs.heads.size), 0, 1);
}

static void attention_inputs(Maker *m)
{
    AttentionAttrs *attrs = &m->p->attrs.attention;
    put_heads_x(m, attrs->heads);
    put_keys(m, ATTENTION_KEYS, attrs->dropout.rate);
    Matrix spans = put_zeros(m, ATTENTION_SPANS, (Shape){DTYPE_I32, EXTENT_SEQUENCES, length_count(m->c), 2});
    for (int64_t s = 0; s < spans.rows; s++) {
        *cell(spans, s, 0) = s == 0 ? 0 : *cell(spans, s - 1, 1);
        *cell(spans, s, 1) = *cell(spans, s, 0) + m->c->lengths[s];
        attrs->longest = MAX(attrs->longest, m->c->lengths[s]);
    }
}

static void cached_attention_inputs(Maker *m)
{
    const AttentionAttrs *attrs = &m->c->attrs.attention;
    Shape cache =
        fixed_shape(m->formats.activations, attrs->longest, 2 * attrs->heads.keys * attrs->heads.size);
    put_heads_x(m, attrs->heads);
    put_positions(m, CACHED_ATTENTION_POSITIONS);
    put_random(m, CACHED_ATTENTION_CACHE, cache, 0, UNIT_SPREAD);
}

static void head_loss_inputs(Maker *m)
{
    const Case *c = m->c;
    Shape per_target = {DTYPE_I32, EXTENT_TARGETS, c->targets, 1};
    put_x(m, c->cols);
    put_zeros(m, Y, fixed_shape(DTYPE_F32, 1, 1));
    Matrix rows = put_zeros(m, HEAD_LOSS_ROWS, per_target);
    for (int64_t t = 0; t < c->targets; t++)
        *cell(rows, t, 0) = floor(((double)t + 0.6) * (double)c->rows / (double)c->targets);
    put_ids(m, HEAD_LOSS_IDS, per_target, c->parts[0].out);
    if (c->targets > 0) /* the last word is the one that a ragged tile loses */
        *cell(m->p->values[HEAD_LOSS_IDS], 0, 0) = (double)(c->parts[0].out - 1);
    put_keys(m, HEAD_LOSS_KEYS, c->attrs.linear.lora_dropout);
    put_step(m, HEAD_LOSS_STEP);
    put_part(m, HEAD_LOSS_PART, c->parts[0], c->cols);
}

static void class_loss_inputs(Maker *m)
{
    put_shaped_x(m, (Shape){DTYPE_F32, EXTENT_TARGETS, m->c->rows, m->c->cols});
    put_zeros(m, Y, fixed_shape(DTYPE_F32, 1, 1));
    put_ids(m, CLASS_LOSS_IDS, (Shape){DTYPE_I32, EXTENT_TARGETS, m->c->rows, 1}, m->c->cols);
    put_step(m, CLASS_LOSS_STEP);
}

static void (*const PUT_INPUTS[OP_COUNT])(Maker *m) = {
    [OP_GATHER] = gather_inputs,
    [OP_ADD] = add_inputs,
    [OP_DROPOUT] = dropout_inputs,
    [OP_NORM] = norm_inputs,
    [OP_ACTIVATION] = activation_inputs,
    [OP_LINEAR] = linear_inputs,
    [OP_HEAD_NORM] = head_norm_inputs,
    [OP_ROPE_TABLE] = rope_table_inputs,
    [OP_ROPE] = rope_inputs,
    [OP_ATTENTION] = attention_inputs,
    [OP_CACHED_ATTENTION] = cached_attention_inputs,
    [OP_CONVOLUTION] = convolution_inputs,
    [OP_BATCH_NORM] = batch_norm_inputs,
    [OP_MAX_POOL] = pool_inputs,
    [OP_MEAN_POOL] = pool_inputs,
    [OP_CLASS_TOKEN] = class_token_inputs,
    [OP_HEAD_LOSS] = head_loss_inputs,
    [OP_CLASS_LOSS] = class_loss_inputs,
    [OP_SQUARED_NORM] = squared_norm_inputs,
    [OP_UPDATE] = update_inputs,
    [OP_ACCUMULATE] = accumulate_inputs,
    [OP_COPY] = copy_inputs,
};

Access problem_access(const Problem *p, int slot)
{
    bool frozen = p->op == OP_BATCH_NORM && p->attrs.batch_norm.frozen && slot >= BATCH_NORM_STATISTICS;
    return frozen ? ACCESS_READ : op_slot(p->op, slot)->access;
}

/* Makes the results that are still missing by the op's shape rule. One with no columns stays absent. */
static void put_results(Maker *m)
{
    Problem *p = m->p;
    const OpInfo *info = op_info(p->op);
    Shape inputs[PROBLEM_MAX_SLOTS];
    for (int slot = 0; slot < PROBLEM_MAX_SLOTS; slot++)
        inputs[slot] =
            (Shape){p->values[slot].dtype, p->extents[slot], p->values[slot].rows, p->values[slot].cols};
    for (int slot = 0; slot < OP_MAX_SLOTS && slot < MAX(p->slot_count, Y + 1); slot++) {
        if (problem_access(p, slot) != ACCESS_WRITE || matrix_exists(p->values[slot]))
            continue;
        Shape shape = info->shape ? info->shape(&p->attrs, inputs, p->slot_count, slot) : inputs[X];
        if (shape.cols > 0)
            put_zeros(m, slot, shape);
    }
}

Problem problem_of(const Case *c, Storage storage)
{
    Problem p = {c->op, c->attrs};
    Maker m = {c, FORMATS[storage], &p, random_fold_text(c->op, c->name)};
    if (c->fp32_gradients)
        m.formats.gradients = DTYPE_F32;
    if (storage == STORAGE_FP8)
        p.attrs.linear.fp8 = true;
    assert(PUT_INPUTS[c->op]);
    PUT_INPUTS[c->op](&m);
    put_results(&m);
    if (op_info(c->op)->gradient == GRADIENT_BACKWARD) {
        want_gradient(&m, Y, p.values[Y].dtype);
        matrix_randomise(p.gradients[Y], next_key(&m), 0, UNIT_SPREAD);
    }
    return p;
}

Problem problem_copy(const Problem *p)
{
    Problem copy = *p;
    for (int slot = 0; slot < p->slot_count; slot++) {
        copy.values[slot] = matrix_copy(p->values[slot]);
        copy.gradients[slot] = matrix_copy(p->gradients[slot]);
    }
    return copy;
}

void problem_free(Problem *p)
{
    for (int slot = 0; slot < p->slot_count; slot++) {
        matrix_free(p->values[slot]);
        matrix_free(p->gradients[slot]);
    }
    p->slot_count = 0;
}

const char *storage_name(Storage storage)
{
    return FORMATS[storage].name;
}
