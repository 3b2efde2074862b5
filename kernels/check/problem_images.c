/* The operands of the ops on images, whose cases count images as their rows. */
#include "kernels/check/maker.h"

int64_t problem_rows_per_item(const Problem *p, int slot)
{
    if (p->op == OP_MEAN_POOL || p->op == OP_CLASS_TOKEN)
        return slot == X ? p->attrs.pixels : p->op == OP_MEAN_POOL ? 1 : p->attrs.pixels + 1;
    if (p->op != OP_CONVOLUTION && p->op != OP_MAX_POOL)
        return 1;
    Window w = p->op == OP_MAX_POOL ? p->attrs.window : p->attrs.convolution.window;
    return slot == X ? w.height * w.width : window_places(w, w.height) * window_places(w, w.width);
}

static Shape put_images(Maker *m)
{
    int64_t rows = m->c->rows * problem_rows_per_item(m->p, X);
    Shape shape = {m->formats.activations, EXTENT_SEQUENCES, rows, m->c->cols};
    put_shaped_x(m, shape);
    return shape;
}

void convolution_inputs(Maker *m)
{
    int64_t size = m->c->attrs.convolution.window.size;
    put_images(m);
    put_part(m, LINEAR_PARTS, m->c->parts[0], size * size * m->c->cols);
}

void batch_norm_inputs(Maker *m)
{
    const Case *c = m->c;
    Shape x = put_images(m), running = fixed_shape(DTYPE_F32, 1, c->cols);
    put_parameter(m, BATCH_NORM_WEIGHT, FROZEN_WEIGHTS, 1, c->cols, 2);
    put_parameter(m, BATCH_NORM_BIAS, FROZEN_WEIGHTS, 1, c->cols, 1);
    use_slot(m, BATCH_NORM_RUNNING_VARIANCE);
    if (c->residual)
        put_random(m, BATCH_NORM_RESIDUAL, x, 0, 1);
    if (c->residual && !(c->frozen & FROZEN_RESIDUAL))
        want_gradient(m, BATCH_NORM_RESIDUAL, x.dtype);
    if (!c->replayed) {
        put_random(m, BATCH_NORM_RUNNING_MEAN, running, c->centre, 0.5);
        put_random(m, BATCH_NORM_RUNNING_VARIANCE, running, 1, 0.5);
    }
}

void pool_inputs(Maker *m)
{
    put_images(m);
    Matrix x = m->p->values[X];
    for (int64_t i = 0; m->c->ties && i < x.rows * x.cols; i++)
        x.data[i] = floor(x.data[i]);
}

void class_token_inputs(Maker *m)
{
    put_images(m);
    put_parameter(m, CLASS_TOKEN_TOKEN, FROZEN_WEIGHTS, 1, m->c->cols, 1);
}
