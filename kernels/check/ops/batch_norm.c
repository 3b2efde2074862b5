/* Batch norm, with its residual and ReLU. */
#include "kernels/check/op_check.h"

enum { WITH_RESIDUAL = 1, REPLAYED = 2 /* by recompute, without the running statistics */ };

typedef struct {
    double mean, variance, scale;
} Moments;

/* With no rows, the mean and the variance are zeros. */
static Moments channel_moments(const Problem *p, int64_t channel)
{
    Matrix x = p->values[X];
    Moments m = {0};
    if (p->attrs.batch_norm.frozen) {
        m.mean = *cell(p->values[BATCH_NORM_RUNNING_MEAN], 0, channel);
        m.variance = *cell(p->values[BATCH_NORM_RUNNING_VARIANCE], 0, channel);
    } else {
        for (int64_t i = 0; i < x.rows; i++)
            m.mean += *cell(x, i, channel) / (double)x.rows;
        for (int64_t i = 0; i < x.rows; i++)
            m.variance += pow(*cell(x, i, channel) - m.mean, 2) / (double)x.rows;
    }
    m.scale = 1 / sqrt(m.variance + p->attrs.batch_norm.epsilon);
    return m;
}

static void record_moments(const Problem *p, int64_t channel, Moments m)
{
    double rows = (double)p->values[X].rows, momentum = p->attrs.batch_norm.momentum;
    *cell(p->values[BATCH_NORM_STATISTICS], 0, channel) = m.mean;
    *cell(p->values[BATCH_NORM_STATISTICS], 1, channel) = m.scale;
    if (!matrix_exists(p->values[BATCH_NORM_RUNNING_MEAN]) || rows < 2)
        return;
    double *mean = cell(p->values[BATCH_NORM_RUNNING_MEAN], 0, channel);
    double *variance = cell(p->values[BATCH_NORM_RUNNING_VARIANCE], 0, channel);
    *mean += momentum * (m.mean - *mean);
    *variance += momentum * (m.variance * rows / (rows - 1) - *variance);
}

static void batch_norm(const Problem *p)
{
    const Matrix *v = p->values;
    for (int64_t j = 0; j < v[X].cols; j++) {
        Moments m = channel_moments(p, j);
        if (!p->attrs.batch_norm.frozen)
            record_moments(p, j, m);
        for (int64_t i = 0; i < v[X].rows; i++) {
            double y = (*cell(v[X], i, j) - m.mean) * m.scale * *cell(v[BATCH_NORM_WEIGHT], 0, j) +
                       *cell(v[BATCH_NORM_BIAS], 0, j);
            y += matrix_exists(v[BATCH_NORM_RESIDUAL]) ? *cell(v[BATCH_NORM_RESIDUAL], i, j) : 0;
            *cell(v[Y], i, j) = p->attrs.batch_norm.relu ? fmax(y, 0) : y;
        }
    }
}

/* With n the normalised column and g the gradient before the ReLU, dx = scale * weight * (g - mean(g) - n *
 * mean(g n)). The two means come from the statistics, so frozen ones give neither. */
static void channel_backward(const Problem *p, Matrix g, int64_t j)
{
    Matrix x = p->values[X], dx = p->gradients[X];
    Moments m = channel_moments(p, j);
    double sum_g = 0, sum_g_n = 0;
    for (int64_t i = 0; i < x.rows; i++) {
        sum_g += *cell(g, i, j);
        sum_g_n += *cell(g, i, j) * (*cell(x, i, j) - m.mean) * m.scale;
    }
    if (matrix_exists(p->gradients[BATCH_NORM_WEIGHT]))
        *cell(p->gradients[BATCH_NORM_WEIGHT], 0, j) = sum_g_n;
    if (matrix_exists(p->gradients[BATCH_NORM_BIAS]))
        *cell(p->gradients[BATCH_NORM_BIAS], 0, j) = sum_g;
    for (int64_t i = 0; i < dx.rows; i++) {
        double n = (*cell(x, i, j) - m.mean) * m.scale;
        double means = p->attrs.batch_norm.frozen ? 0 : (sum_g + n * sum_g_n) / (double)x.rows;
        *cell(dx, i, j) = m.scale * *cell(p->values[BATCH_NORM_WEIGHT], 0, j) * (*cell(g, i, j) - means);
    }
}

static void batch_norm_backward(const Problem *p)
{
    Matrix g = matrix_copy(p->gradients[Y]), stored = matrix_copy(p->values[Y]);
    matrix_round(stored);
    for (int64_t i = 0; p->attrs.batch_norm.relu && i < g.rows * g.cols; i++)
        g.data[i] *= stored.data[i] > 0;
    matrix_add(p->gradients[BATCH_NORM_RESIDUAL], g);
    for (int64_t j = 0; j < g.cols; j++)
        channel_backward(p, g, j);
    matrix_free(g);
    matrix_free(stored);
}

static void batch_norm_inputs(Maker *m)
{
    const Case *c = m->c;
    Shape x = put_images(m), running = fixed_shape(DTYPE_F32, 1, c->cols);
    put_parameter(m, BATCH_NORM_WEIGHT, FROZEN_WEIGHTS, 1, c->cols, 2);
    put_parameter(m, BATCH_NORM_BIAS, FROZEN_WEIGHTS, 1, c->cols, 1);
    use_slot(m, BATCH_NORM_RUNNING_VARIANCE);
    if (c->options & WITH_RESIDUAL)
        put_random(m, BATCH_NORM_RESIDUAL, x, 0, 1);
    if ((c->options & WITH_RESIDUAL) && !(c->frozen & FROZEN_RESIDUAL))
        want_gradient(m, BATCH_NORM_RESIDUAL, x.dtype);
    if (!(c->options & REPLAYED)) {
        put_random(m, BATCH_NORM_RUNNING_MEAN, running, c->centre, 0.5);
        put_random(m, BATCH_NORM_RUNNING_VARIANCE, running, 1, 0.5);
    }
}

/* A frozen one writes no statistics. */
static Access batch_norm_access(const Problem *p, int slot)
{
    bool frozen = p->attrs.batch_norm.frozen && slot >= BATCH_NORM_STATISTICS;
    return frozen ? ACCESS_READ : op_slot(p->op, slot)->access;
}

/* clang-format off */
#define BATCH_NORM(...) {.batch_norm = {1e-3f, 0.3f, __VA_ARGS__}}
#define RELU .relu = true

static const Case BATCH_NORM_CASES[] = {
    {OP_BATCH_NORM, CASE_SMALL, "odd", 19, 5, BATCH_NORM()},
    {OP_BATCH_NORM, CASE_SMALL, "aligned, residual, relu", 37, 16, BATCH_NORM(RELU),
     .options = WITH_RESIDUAL},
    {OP_BATCH_NORM, CASE_SMALL, "replayed, no x gradient", 7, 3, BATCH_NORM(RELU), FROZEN_X,
     .options = REPLAYED},
    {OP_BATCH_NORM, CASE_SMALL, "far from zero", 67, 8, BATCH_NORM(), .centre = 30, .spread = 1,
     .options = WITH_RESIDUAL},
    {OP_BATCH_NORM, CASE_SMALL, "frozen", 7, 8, BATCH_NORM(RELU, .frozen = true), FROZEN_WEIGHTS,
     .options = WITH_RESIDUAL},
    {OP_BATCH_NORM, CASE_SMALL, "frozen statistics alone", 7, 5, BATCH_NORM(RELU, .frozen = true),
     FROZEN_RESIDUAL, .options = WITH_RESIDUAL},
    {OP_BATCH_NORM, CASE_SMALL, "only the residual's gradient", 7, 5, BATCH_NORM(RELU, .frozen = true),
     FROZEN_X | FROZEN_WEIGHTS, .options = WITH_RESIDUAL},
    {OP_BATCH_NORM, CASE_SMALL, "one row", 1, 8, BATCH_NORM(), FROZEN_X, .fp32_gradients = true},
    {OP_BATCH_NORM, CASE_SMALL, "no rows", 0, 5, BATCH_NORM(RELU), .options = WITH_RESIDUAL},
    {OP_BATCH_NORM, CASE_LARGE, "many rows", 2311, 8, BATCH_NORM(RELU), .centre = 20, .spread = 1},
    {OP_BATCH_NORM, CASE_LARGE, "wide", 33, 531, BATCH_NORM(RELU), .options = WITH_RESIDUAL},
};
/* clang-format on */

const OpCheck batch_norm_check = {CASES(BATCH_NORM_CASES), batch_norm_inputs, batch_norm, batch_norm_backward,
                                  .access = batch_norm_access};
