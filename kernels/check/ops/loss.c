/* The loss of a classifier's logits. */
#include "kernels/check/op_check.h"

/* Returns the weighted sum of the cross entropies, and turns the logits into its scaled gradient. */
static double cross_entropy(Matrix logits, Matrix ids, double smoothing, StepScalars step)
{
    double loss = 0, weight = step.loss_weight;
    matrix_softmax(logits, ABSENT_MATRIX);
    for (int64_t t = 0; t < logits.rows; t++) {
        for (int64_t j = 0; j < logits.cols; j++) {
            double *given = cell(logits, t, j);
            double wanted =
                smoothing / (double)logits.cols + (j == (int64_t)*cell(ids, t, 0) ? 1 - smoothing : 0);
            loss -= wanted > 0 ? weight * wanted * log(*given) : 0;
            *given = (*given - wanted) * weight * step.loss_scale;
        }
    }
    return loss;
}

static void class_loss(const Problem *p)
{
    Matrix logits = matrix_copy(p->values[X]);
    StepScalars step = reference_step(p->values[CLASS_LOSS_STEP]);
    *cell(p->values[Y], 0, 0) += cross_entropy(logits, p->values[CLASS_LOSS_IDS], p->attrs.smoothing, step);
    matrix_add(p->gradients[X], logits);
    matrix_free(logits);
}

static void class_loss_inputs(Maker *m)
{
    put_shaped_x(m, (Shape){DTYPE_F32, EXTENT_TARGETS, m->c->rows, m->c->cols});
    put_zeros(m, Y, fixed_shape(DTYPE_F32, 1, 1));
    put_ids(m, CLASS_LOSS_IDS, (Shape){DTYPE_I32, EXTENT_TARGETS, m->c->rows, 1}, m->c->cols);
    put_step(m, CLASS_LOSS_STEP);
}

/* clang-format off */
static const Case CLASS_LOSS_CASES[] = {
    {OP_CLASS_LOSS, CASE_SMALL, "two classes", 7, 2},
    {OP_CLASS_LOSS, CASE_SMALL, "smoothed, scaled", 5, 37, {.smoothing = 0.1f}, .loss_scale = 64},
    {OP_CLASS_LOSS, CASE_SMALL, "past exp's range, no gradient", 5, 10, {.smoothing = 0.1f}, FROZEN_X,
     .spread = 120},
    {OP_CLASS_LOSS, CASE_SMALL, "no rows", 0, 10},
    {OP_CLASS_LOSS, CASE_LARGE, "many classes", 19, 1000, {.smoothing = 0.1f}},
};
/* clang-format on */

const OpCheck class_loss_check = {CASES(CLASS_LOSS_CASES), class_loss_inputs, class_loss};
