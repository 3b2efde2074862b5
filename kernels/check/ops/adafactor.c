/* Adafactor. A case's `lengths` are its tensors' rows, of which 1 stands for a vector. */
#include "kernels/check/ops/update.h"

enum { STACKED = 4 /* each is three matrices of those rows */, FAINT = 8 /* so the epsilons decide */ };

#define EPSILON 0x1p-23

static double mean_square(Matrix m)
{
    double sum = 0;
    for (int64_t i = 0; i < m.rows; i++)
        for (int64_t j = 0; j < m.cols; j++)
            sum += *cell(m, i, j) * *cell(m, i, j);
    return sum / (double)(m.rows * m.cols);
}

/* Moves each of a row of averages toward the mean square of that row of `g`. Returns their mean. */
static double move_averages(Matrix averages, Matrix g, double share)
{
    double sum = 0;
    for (int64_t i = 0; i < g.rows; i++) {
        double *average = cell(averages, 0, i);
        sum += *average += share * (mean_square(matrix_rows(g, i, 1)) - *average);
    }
    return sum / (double)g.rows;
}

/* Turns one matrix's gradient into its direction. */
static void find_direction(Matrix g, Matrix rows, Matrix columns, double share)
{
    double mean = matrix_exists(rows) ? move_averages(rows, g, share) : 0;
    move_averages(columns, matrix_transposed(g), share);
    for (int64_t i = 0; i < g.rows; i++) {
        double factor = matrix_exists(rows) ? *cell(rows, 0, i) / fmax(mean, EPSILON) : 1;
        for (int64_t j = 0; j < g.cols; j++)
            *cell(g, i, j) /= sqrt(fmax(factor * *cell(columns, 0, j), EPSILON * EPSILON));
    }
}

static void update_tensor(const Update *u, const Matrix *slots)
{
    Matrix exact = matrix_exists(slots[UPDATE_MASTER]) ? slots[UPDATE_MASTER] : slots[UPDATE_WEIGHT];
    Matrix direction = matrix_zeros(DTYPE_F32, exact.rows, exact.cols);
    matrix_add_scaled(direction, u->gradient_scale, slots[UPDATE_GRADIENT]);
    int64_t matrices = slots[ADAFACTOR_COLUMNS].rows, height = exact.rows / matrices;
    for (int64_t i = 0; i < matrices; i++)
        find_direction(matrix_rows(direction, i * height, height), matrix_rows(slots[ADAFACTOR_ROWS], i, 1),
                       matrix_rows(slots[ADAFACTOR_COLUMNS], i, 1), pow(u->step.step, -0.8));
    double rate = u->step.learning_rate;
    double size = fmin(rate, 1 / sqrt(u->step.step)) * fmax(sqrt(mean_square(exact)), 1e-3);
    matrix_add_scaled(exact, -rate * u->attrs.weight_decay, exact);
    matrix_add_scaled(exact, -size / fmax(sqrt(mean_square(direction)), 1), direction);
    matrix_assign(slots[UPDATE_WEIGHT], exact);
    matrix_free(direction);
}

static void adafactor(const Problem *p)
{
    Update u = reference_update(p);
    for (int slot = UPDATE_SLICES; !u.skipped && slot < p->slot_count; slot += ADAFACTOR_SLOTS)
        update_tensor(&u, p->values + slot);
}

/* Weights under the least size, and gradients that span the decades down to the epsilon. */
static void make_faint(const Matrix *slots)
{
    Matrix weight = slots[UPDATE_WEIGHT], gradient = slots[UPDATE_GRADIENT];
    for (int64_t i = 0; i < weight.rows; i++)
        for (int64_t j = 0; j < weight.cols; j++) {
            *cell(weight, i, j) *= 1e-3;
            *cell(gradient, i, j) *= i == 1 ? 0 : pow(0.1, (double)(3 + j % 5));
        }
    matrix_round(weight);
    matrix_round(gradient);
}

static void adafactor_inputs(Maker *m)
{
    const Case *c = m->c;
    int64_t matrices = c->options & STACKED ? 3 : 1;
    double average = c->options & FAINT ? 0 : c->centre;
    put_update_step(m);
    for (int i = 0; i < slice_count(c); i++) {
        int first = UPDATE_SLICES + i * ADAFACTOR_SLOTS;
        int64_t height = slice_shape(c, i, DTYPE_F32).cols;
        put_updated_weight(m, first, matrices * height, c->cols);
        if (matrices * height > 1)
            put_random(m, first + ADAFACTOR_ROWS, fixed_shape(DTYPE_F32, matrices, height), average, average);
        put_random(m, first + ADAFACTOR_COLUMNS, fixed_shape(DTYPE_F32, matrices, c->cols), average, average);
        if (c->options & FAINT)
            make_faint(m->p->values + first);
    }
}

/* clang-format off */
#define ADAFACTOR(decay, most, factor) {.update = {.weight_decay = (decay), .clip = (most), .rate_factor = (factor)}}

/* `centre` is that of the old averages. The gradients' mean square is 3e-3, so above that no move is held back. */
static const Case ADAFACTOR_CASES[] = {
    {OP_ADAFACTOR, CASE_SMALL, "stochastic, decay, clip", .cols = 37, .attrs = ADAFACTOR(0.1f, 1, 0), .step = 3,
     .centre = 1e-2, .lengths = {11, 1}, .squared_norm = 144, .loss_scale = 4, .options = STOCHASTIC},
    {OP_ADAFACTOR, CASE_SMALL, "stacked, master, held back", .cols = 16, .attrs = ADAFACTOR(0.1f, 0, 2), .step = 400,
     .centre = 1e-4, .lengths = {5, 1}, .squared_norm = 9, .options = STACKED | WITH_MASTER},
    {OP_ADAFACTOR, CASE_SMALL, "faint", .cols = 10, .step = 1, .lengths = {4, 1}, .squared_norm = 1e-6f,
     .fp32_gradients = true, .options = FAINT},
    {OP_ADAFACTOR, CASE_SMALL, "infinite norm", .cols = 5, .attrs = ADAFACTOR(0.1f, 1, 0), .step = 2, .centre = 1e-2,
     .lengths = {3}, .squared_norm = INFINITY},
    {OP_ADAFACTOR, CASE_LARGE, "many tensors", .cols = 8, .step = 3, .centre = 1e-2, .lengths = {3, 1}, .slices = 26,
     .squared_norm = 9, .options = STOCHASTIC},
    {OP_ADAFACTOR, CASE_LARGE, "tall and stacked", .cols = 9, .step = 3, .centre = 1e-2, .lengths = {259},
     .squared_norm = 9, .options = STACKED | STOCHASTIC},
    {OP_ADAFACTOR, CASE_LARGE, "wide", .cols = 2056, .step = 3, .centre = 1e-4, .lengths = {9, 1}, .squared_norm = 9,
     .options = STOCHASTIC},
};
/* clang-format on */

const OpCheck adafactor_check = {CASES(ADAFACTOR_CASES), adafactor_inputs, adafactor,
                                 .tolerance = update_tolerance};
