/* The optimizers. The reference leaves each 8-bit moment as a fractional index between two codes. */
#include "kernels/check/ops/update.h"

#include "engine/base/codes.h"

#define NEAREST_CODE 0.51 /* from a place in the table, which fp32 arithmetic may move a little */

static void sgd(const Update *u, const Matrix *slice, Matrix weights)
{
    for (int64_t j = 0; j < weights.cols; j++) {
        double *weight = cell(weights, 0, j);
        double direction =
            u->gradient_scale * *cell(slice[UPDATE_GRADIENT], 0, j) + u->attrs.weight_decay * *weight;
        if (matrix_exists(slice[UPDATE_MEAN])) {
            double *momentum = cell(slice[UPDATE_MEAN], 0, j);
            direction = *momentum = u->attrs.beta1 * *momentum + direction;
        }
        *weight -= u->step.learning_rate * direction;
    }
}

/* No weight moves by more than `bound` learning rates. */
static void adamw(const Update *u, const Matrix *slice, Matrix weights, double bound)
{
    UpdateAttrs attrs = u->attrs;
    double rate = u->step.learning_rate;
    double mean_bias = 1 - pow(attrs.beta1, u->step.step), variance_bias = 1 - pow(attrs.beta2, u->step.step);
    for (int64_t j = 0; j < weights.cols; j++) {
        double gradient = u->gradient_scale * *cell(slice[UPDATE_GRADIENT], 0, j),
               *weight = cell(weights, 0, j);
        double *mean = cell(slice[UPDATE_MEAN], 0, j), *variance = cell(slice[UPDATE_VARIANCE], 0, j);
        *mean = attrs.beta1 * *mean + (1 - attrs.beta1) * gradient;
        *variance = attrs.beta2 * *variance + (1 - attrs.beta2) * gradient * gradient;
        double move = (*mean / mean_bias) / (sqrt(*variance / variance_bias) + attrs.epsilon);
        *weight *= 1 - rate * attrs.weight_decay;
        *weight -= rate * fmax(-bound, fmin(move, bound));
    }
}

static void decode(Matrix moments, Matrix scales, const CodeTable *table)
{
    for (int64_t j = 0; j < moments.cols; j++)
        *cell(moments, 0, j) = table->values[(int)*cell(moments, 0, j)] * *cell(scales, 0, j / MOMENT_BLOCK);
}

/* By a plain search of the table's values, not by the lookup that the kernels use. */
static double place_in(const CodeTable *table, double fraction)
{
    const float *values = table->values;
    int below = 0;
    while (below < 254 && values[below + 1] <= fraction)
        below++;
    double place = below + (fraction - values[below]) / ((double)values[below + 1] - values[below]);
    return fmax(place, table == codes_unsigned() && fraction > 0 ? 1 : 0);
}

static void encode(Matrix moments, Matrix scales, const CodeTable *table)
{
    for (int64_t first = 0; first < moments.cols; first += MOMENT_BLOCK) {
        Matrix block = matrix_cols(moments, first, MIN(MOMENT_BLOCK, moments.cols - first));
        double scale = *cell(scales, 0, first / MOMENT_BLOCK) = matrix_largest(block);
        for (int64_t j = 0; j < block.cols; j++)
            *cell(block, 0, j) = place_in(table, scale > 0 ? *cell(block, 0, j) / scale : 0);
    }
}

static void coded_adamw(const Update *u, const Matrix *slice, Matrix weights)
{
    decode(slice[UPDATE_MEAN], slice[UPDATE_MEAN_SCALES], codes_signed());
    decode(slice[UPDATE_VARIANCE], slice[UPDATE_VARIANCE_SCALES], codes_unsigned());
    adamw(u, slice, weights, fmax(1, (1 - u->attrs.beta1) / sqrt(1 - u->attrs.beta2)));
    encode(slice[UPDATE_MEAN], slice[UPDATE_MEAN_SCALES], codes_signed());
    encode(slice[UPDATE_VARIANCE], slice[UPDATE_VARIANCE_SCALES], codes_unsigned());
}

Update reference_update(const Problem *p)
{
    Update u = {p->attrs.update, reference_step(p->values[UPDATE_STEP])};
    if (u.attrs.rate_factor > 0)
        u.step.learning_rate *= u.attrs.rate_factor;
    double norm = sqrt(*cell(p->values[UPDATE_SQUARED_NORM], 0, 0)) / u.step.loss_scale;
    u.skipped = !isfinite(norm);
    u.gradient_scale = (u.attrs.clip > 0 ? fmin(1, u.attrs.clip / (norm + 1e-6)) : 1) / u.step.loss_scale;
    return u;
}

static void update(const Problem *p)
{
    Update u = reference_update(p);
    if (u.skipped)
        return;
    for (const Matrix *slice = p->values + UPDATE_SLICES; slice < p->values + p->slot_count;
         slice += UPDATE_SLOTS) {
        Matrix exact = matrix_exists(slice[UPDATE_MASTER]) ? slice[UPDATE_MASTER] : slice[UPDATE_WEIGHT];
        if (u.attrs.rule == RULE_SGD)
            sgd(&u, slice, exact);
        else if (slice[UPDATE_MEAN].dtype == DTYPE_BYTE)
            coded_adamw(&u, slice, exact);
        else
            adamw(&u, slice, exact, INFINITY);
        matrix_assign(slice[UPDATE_WEIGHT], exact);
    }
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

/* The weight differs from its master, so that a kernel that reads the wrong one shows. */
void put_updated_weight(Maker *m, int first, int64_t rows, int64_t cols)
{
    put_random(m, first + UPDATE_WEIGHT, fixed_shape(m->formats.weights, rows, cols), 0, 0.2);
    put_random(m, first + UPDATE_GRADIENT, fixed_shape(m->formats.gradients, rows, cols), 0, 0.1);
    if (m->c->options & WITH_MASTER)
        put_random(m, first + UPDATE_MASTER, fixed_shape(DTYPE_F32, rows, cols), 0, 0.2);
}

/* As in a model, the shortest slices keep fp32 moments among 8-bit ones. */
static void put_slice(Maker *m, int first, int64_t count)
{
    UpdateAttrs attrs = m->c->attrs.update;
    Shape state = fixed_shape(DTYPE_F32, 1, count);
    use_slot(m, first + UPDATE_SLOTS - 1);
    put_updated_weight(m, first, 1, count);
    if (m->c->eight_bit && count >= 8) {
        put_coded_moments(m, first, count);
        return;
    }
    if (attrs.rule == RULE_ADAMW || attrs.beta1 > 0)
        put_random(m, first + UPDATE_MEAN, state, 0, 0.01);
    if (attrs.rule == RULE_ADAMW)
        put_random(m, first + UPDATE_VARIANCE, state, 1e-4, 1e-4);
}

void put_update_step(Maker *m)
{
    put_step(m, UPDATE_STEP);
    *put_zeros(m, UPDATE_SQUARED_NORM, fixed_shape(DTYPE_F32, 1, 1)).data = m->c->squared_norm;
    if (m->c->options & STOCHASTIC)
        put_origins(m);
}

static void update_inputs(Maker *m)
{
    put_update_step(m);
    for (int i = 0; i < slice_count(m->c); i++)
        put_slice(m, UPDATE_SLICES + i * UPDATE_SLOTS, slice_shape(m->c, i, DTYPE_F32).cols);
}

Tolerance update_tolerance(const Problem *p, Result r)
{
    Matrix result = p->values[r.slot], origins = p->values[UPDATE_ORIGINS];
    int slots = op_info(p->op)->group_size;
    int slice = (r.slot - UPDATE_SLICES) / slots, role = (r.slot - UPDATE_SLICES) % slots;
    if (result.dtype == DTYPE_BYTE)
        return (Tolerance){.absolute = NEAREST_CODE};
    if (!matrix_exists(origins) || role != UPDATE_WEIGHT || result.dtype == DTYPE_F32)
        return tolerance_for(p, r, (Roundings){0});
    return (Tolerance){
        .absolute = FP32_ARITHMETIC * matrix_largest(result),
        .stochastic = result.dtype,
        .key = random_fold((uint64_t)*cell(origins, slice, 0), reference_step(p->values[UPDATE_STEP]).step),
        .first = (uint32_t)*cell(origins, slice, 1),
    };
}

/* clang-format off */
/* The epsilon is large enough to show where it is added. */
#define ADAMW(decay, clip) {.update = {0.9, 0.999, 1e-3f, decay, clip}}
#define SGD(momentum, decay) {.update = {momentum, 0, 0, decay, 1, RULE_SGD}}

static const Case UPDATE_CASES[] = {
    {OP_UPDATE, CASE_SMALL, "first step", .attrs = ADAMW(0, 0), .lengths = {37}, .step = 1, .squared_norm = 9},
    {OP_UPDATE, CASE_SMALL, "master, decay, clip", .attrs = ADAMW(0.1f, 1), .lengths = {37, 256, 1, 1025},
     .step = 7, .squared_norm = 9, .options = WITH_MASTER},
    {OP_UPDATE, CASE_SMALL, "a rate of its own", .attrs = {.update = {0.9, 0.999, 1e-3f, 0.1f, .rate_factor = 4}},
     .lengths = {37}, .step = 3, .squared_norm = 9},
    {OP_UPDATE, CASE_SMALL, "under the clip", .attrs = ADAMW(0.1f, 1), .lengths = {37, 5}, .step = 100000,
     .squared_norm = 0.25f},
    {OP_UPDATE, CASE_SMALL, "scaled, over the clip", .attrs = ADAMW(0.1f, 1), .lengths = {37, 64}, .step = 3,
     .squared_norm = 144, .loss_scale = 4, .options = WITH_MASTER},
    {OP_UPDATE, CASE_SMALL, "under the clip once unscaled", .attrs = ADAMW(0.1f, 1), .lengths = {37},
     .step = 3, .squared_norm = 9, .loss_scale = 4},
    {OP_UPDATE, CASE_SMALL, "infinite norm", .attrs = ADAMW(0.1f, 1), .lengths = {37}, .step = 2,
     .squared_norm = INFINITY, .options = WITH_MASTER},
    {OP_UPDATE, CASE_SMALL, "norm not a number", .attrs = ADAMW(0.1f, 0), .lengths = {37}, .step = 2,
     .squared_norm = NAN},
    {OP_UPDATE, CASE_SMALL, "fp32 gradients", .attrs = ADAMW(0.1f, 1), .lengths = {37, 64}, .step = 3,
     .squared_norm = 9, .fp32_gradients = true, .options = STOCHASTIC},
    {OP_UPDATE, CASE_SMALL, "8 bits, stochastic", .attrs = ADAMW(0.1f, 0), .lengths = {1061, 5, 256},
     .step = 5000, .squared_norm = 9, .eight_bit = true, .options = STOCHASTIC},
    {OP_UPDATE, CASE_SMALL, "8 bits, master", .attrs = ADAMW(0.1f, 1), .lengths = {301}, .step = 3,
     .squared_norm = 144, .loss_scale = 4, .eight_bit = true, .options = WITH_MASTER | STOCHASTIC},
    {OP_UPDATE, CASE_SMALL, "sgd, momentum, master", .attrs = SGD(0.9, 0.1f), .lengths = {37, 264}, .step = 3,
     .squared_norm = 144, .loss_scale = 4, .options = WITH_MASTER},
    {OP_UPDATE, CASE_SMALL, "sgd, stochastic", .attrs = SGD(0, 0.1f), .lengths = {37, 264}, .step = 3,
     .squared_norm = 0.25f, .options = STOCHASTIC},
    {OP_UPDATE, CASE_MEDIUM, "many slices", .attrs = ADAMW(0.1f, 1), .lengths = {37, 256, 8, 1025, 3},
     .slices = 70, .step = 3, .squared_norm = 9, .options = WITH_MASTER | STOCHASTIC},
    {OP_UPDATE, CASE_LARGE, "8 bits, many slices", .attrs = ADAMW(0.1f, 1), .lengths = {37, 8, 256, 3},
     .slices = 70, .step = 3, .squared_norm = 9, .eight_bit = true, .options = STOCHASTIC},
    {OP_UPDATE, CASE_LARGE, "8 bits, long", .attrs = ADAMW(0.1f, 1), .lengths = {17001}, .step = 3,
     .squared_norm = 9, .eight_bit = true, .options = STOCHASTIC},
    {OP_UPDATE, CASE_LARGE, "long slices", .attrs = ADAMW(0.1f, 1), .lengths = {131075, 5, 4096}, .step = 3,
     .squared_norm = 9, .options = WITH_MASTER},
};
/* clang-format on */

const OpCheck update_check = {CASES(UPDATE_CASES), update_inputs, update, .tolerance = update_tolerance};
