/* The reference's optimizers. */
#include "engine/base/codes.h"
#include "engine/base/util.h"
#include "kernels/check/reference.h"

typedef struct {
    UpdateAttrs attrs;
    StepScalars step;
    double gradient_scale;
} Update;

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

void reference_update(const Problem *p)
{
    Update u = {p->attrs.update, reference_step(p->values[UPDATE_STEP])};
    if (u.attrs.rate_factor > 0)
        u.step.learning_rate *= u.attrs.rate_factor;
    double norm = sqrt(*cell(p->values[UPDATE_SQUARED_NORM], 0, 0)) / u.step.loss_scale;
    if (!isfinite(norm))
        return;
    u.gradient_scale = (u.attrs.clip > 0 ? fmin(1, u.attrs.clip / (norm + 1e-6)) : 1) / u.step.loss_scale;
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
