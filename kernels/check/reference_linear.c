/* The reference's projections: the linear op and the head; and the losses. */
#include <math.h>

#include "engine/base/fp8.h"
#include "kernels/check/reference.h"

/* One part of a linear. */
typedef struct {
    const Matrix *values, *gradients; /* by PART_ slot */
    Matrix y, dy, low;                /* its own columns */
    Matrix factors, dropped;          /* of its adapter: dropout's factors, and x times them */
    struct {
        Matrix x, weight, dy;
    } multiplied; /* as the weight's matmuls read them */
} Part;

/* An 8-bit format by its definition, apart from the kernels' own rounding. */
typedef struct {
    int digits;
    double min_step, largest;
} Fp8;

static const Fp8 E4M3 = {4, 0x1p-9, 448}, E5M2 = {3, 0x1p-16, 57344};

/* A copy of `m`, rounded if the problem says so, as part of a tensor with that `largest` magnitude. */
static Matrix as_multiplied(const Problem *p, Matrix m, Fp8 format, double largest)
{
    Matrix copy = matrix_copy(m);
    if (!p->attrs.linear.fp8 || !matrix_exists(copy))
        return copy;
    double scale = FP8_MIN_SCALE;
    while (largest > format.largest * scale)
        scale *= 2;
    for (double *value = copy.data; value < copy.data + copy.rows * copy.cols; value++) {
        int exponent;
        frexp(*value, &exponent);
        double step = fmax(ldexp(1, exponent - format.digits), format.min_step * scale);
        *value = nearbyint(*value / step) * step;
    }
    return copy;
}

static double largest_weight(const Problem *p)
{
    double largest = 0;
    for (int slot = LINEAR_PARTS; slot < p->slot_count; slot += PART_SLOTS)
        largest = fmax(largest, matrix_largest(p->values[slot + PART_WEIGHT]));
    return largest;
}

static void for_each_part(const Problem *p, void (*pass)(const Problem *p, const Part *part))
{
    Matrix x = p->values[X];
    int64_t y_col = 0, low_col = 0;
    for (int slot = LINEAR_PARTS, index = 0; slot < p->slot_count; slot += PART_SLOTS, index++) {
        Part part = {p->values + slot, p->gradients + slot};
        int64_t out = part.values[PART_WEIGHT].rows, rank = part.values[PART_DOWN].rows;
        part.y = matrix_cols(p->values[Y], y_col, out);
        part.dy = matrix_cols(p->gradients[Y], y_col, out);
        if (rank > 0) {
            DropoutAttrs dropout = {p->attrs.linear.lora_dropout, p->attrs.linear.sites[index]};
            part.low = matrix_cols(p->values[LINEAR_LOW], low_col, rank);
            part.factors = reference_dropout_factors(p->values[LINEAR_KEYS], dropout, x.rows, x.cols);
            part.dropped = matrix_copy(x);
            matrix_multiply_elements(part.dropped, part.factors);
        }
        part.multiplied.x = as_multiplied(p, x, E4M3, matrix_largest(x));
        part.multiplied.weight = as_multiplied(p, part.values[PART_WEIGHT], E4M3, largest_weight(p));
        part.multiplied.dy = as_multiplied(p, part.dy, E5M2, matrix_largest(p->gradients[Y]));
        pass(p, &part);
        matrix_free(part.multiplied.x);
        matrix_free(part.multiplied.weight);
        matrix_free(part.multiplied.dy);
        matrix_free(part.factors);
        matrix_free(part.dropped);
        y_col += out;
        low_col += rank;
    }
}

static void part_forward(const Problem *p, const Part *part)
{
    const Matrix *own = part->values;
    matrix_add_matmul(part->y, 1, part->multiplied.x, matrix_transposed(part->multiplied.weight));
    for (int64_t i = 0; matrix_exists(own[PART_BIAS]) && i < part->y.rows; i++)
        matrix_add(matrix_rows(part->y, i, 1), own[PART_BIAS]);
    if (!matrix_exists(part->low))
        return;
    matrix_add_matmul(part->low, 1, part->dropped, matrix_transposed(own[PART_DOWN]));
    matrix_add_matmul(part->y, p->attrs.linear.lora_scale, part->low, matrix_transposed(own[PART_UP]));
}

static void adapter_backward(const Problem *p, const Part *part)
{
    double scale = p->attrs.linear.lora_scale;
    Matrix d_low = matrix_zeros(DTYPE_F32, part->low.rows, part->low.cols);
    Matrix d_dropped = matrix_zeros(DTYPE_F32, part->dropped.rows, part->dropped.cols);
    matrix_add_matmul(part->gradients[PART_UP], scale, matrix_transposed(part->dy), part->low);
    matrix_add_matmul(d_low, scale, part->dy, part->values[PART_UP]);
    matrix_add_matmul(part->gradients[PART_DOWN], 1, matrix_transposed(d_low), part->dropped);
    matrix_add_matmul(d_dropped, 1, d_low, part->values[PART_DOWN]);
    matrix_multiply_elements(d_dropped, part->factors);
    matrix_add(p->gradients[X], d_dropped);
    matrix_free(d_low);
    matrix_free(d_dropped);
}

static void part_backward(const Problem *p, const Part *part)
{
    matrix_add_matmul(p->gradients[X], 1, part->multiplied.dy, part->multiplied.weight);
    matrix_add_matmul(part->gradients[PART_WEIGHT], 1, matrix_transposed(part->multiplied.dy),
                      part->multiplied.x);
    for (int64_t i = 0; i < part->dy.rows; i++)
        matrix_add(part->gradients[PART_BIAS], matrix_rows(part->dy, i, 1));
    if (matrix_exists(part->low))
        adapter_backward(p, part);
}

void reference_linear(const Problem *p)
{
    for_each_part(p, part_forward);
}

void reference_linear_backward(const Problem *p)
{
    for_each_part(p, part_backward);
}

/* A new matrix of the rows of `all` that are targets; absent if `all` is. */
static Matrix target_rows(const Problem *p, Matrix all)
{
    if (!matrix_exists(all))
        return all;
    Matrix rows = p->values[HEAD_LOSS_ROWS], picked = matrix_zeros(all.dtype, rows.rows, all.cols);
    for (int64_t t = 0; t < rows.rows; t++)
        matrix_assign(matrix_rows(picked, t, 1), matrix_rows(all, (int64_t)*cell(rows, t, 0), 1));
    return picked;
}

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

void reference_class_loss(const Problem *p)
{
    Matrix logits = matrix_copy(p->values[X]);
    StepScalars step = reference_step(p->values[CLASS_LOSS_STEP]);
    *cell(p->values[Y], 0, 0) += cross_entropy(logits, p->values[CLASS_LOSS_IDS], p->attrs.smoothing, step);
    matrix_add(p->gradients[X], logits);
    matrix_free(logits);
}

void reference_head_loss(const Problem *p)
{
    Matrix rows = p->values[HEAD_LOSS_ROWS];
    const Matrix *part = p->values + HEAD_LOSS_PART;
    Problem head = {OP_LINEAR, p->attrs, LINEAR_PARTS + PART_SLOTS};
    head.values[X] = target_rows(p, p->values[X]);
    head.values[Y] = head.gradients[Y] = matrix_zeros(DTYPE_F32, rows.rows, part[PART_WEIGHT].rows);
    head.values[LINEAR_LOW] = matrix_zeros(DTYPE_F32, rows.rows, part[PART_DOWN].rows);
    head.values[LINEAR_KEYS] = target_rows(p, p->values[HEAD_LOSS_KEYS]);
    head.gradients[X] = target_rows(p, p->gradients[X]);
    for (int slot = 0; slot < PART_SLOTS; slot++) {
        head.values[LINEAR_PARTS + slot] = part[slot];
        head.gradients[LINEAR_PARTS + slot] = p->gradients[HEAD_LOSS_PART + slot];
    }

    reference_linear(&head);
    StepScalars step = reference_step(p->values[HEAD_LOSS_STEP]);
    *cell(p->values[Y], 0, 0) += cross_entropy(head.values[Y], p->values[HEAD_LOSS_IDS], 0, step);
    reference_linear_backward(&head);
    for (int64_t t = 0; t < rows.rows; t++) {
        int64_t row = (int64_t)*cell(rows, t, 0);
        matrix_add(matrix_rows(p->gradients[X], row, 1), matrix_rows(head.gradients[X], t, 1));
    }

    for (int slot = 0; slot < LINEAR_PARTS; slot++)
        matrix_free(head.values[slot]);
    matrix_free(head.gradients[X]);
}
