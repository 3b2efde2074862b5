/* The short convolution. */
#include "kernels/check/ops/activation.h"

/* The thirds of a gated x. */
enum { BEFORE, AFTER, V };

static double *third(Matrix x, int part, int64_t row, int64_t channel)
{
    return cell(x, row, part * x.cols / 3 + channel);
}

/* Without a state, the batch is one span. */
static CachedSpan span_with(const Problem *p, int64_t row)
{
    CachedSpan span = {0};
    for (int64_t s = 0; s < p->values[SHORT_SPANS].rows && span.end <= row; s++)
        span = reference_span(p->values[SHORT_SPANS], s);
    return span;
}

static double *state_at(const Problem *p, CachedSpan span, int64_t back, int64_t channel)
{
    return cell(p->values[SHORT_STATE], (span.slot + 1) * (p->values[SHORT_WEIGHT].cols - 1) - back, channel);
}

/* The row that lies d before `from`. Those before its span are the state's. */
static double u_before(const Problem *p, int64_t from, int64_t d, int64_t channel)
{
    Matrix x = p->values[X];
    CachedSpan span = span_with(p, from);
    int64_t row = from - d;
    if (row < span.first)
        return *state_at(p, span, span.first - row, channel);
    return p->attrs.short_convolution.gated ? *third(x, BEFORE, row, channel) * *third(x, V, row, channel)
                                            : *cell(x, row, channel);
}

static bool reaches_back(const Problem *p, int64_t row, int64_t d)
{
    return d < p->values[SHORT_WEIGHT].cols && (double)d <= *cell(p->values[SHORT_POSITIONS], row, 0);
}

static double *tap(Matrix weight, int64_t channel, int64_t d)
{
    return cell(weight, channel, weight.cols - 1 - d);
}

/* y, and its slope along c. */
static Tangent result_at(const Problem *p, int64_t row, int64_t channel, double *c)
{
    *c = matrix_exists(p->values[SHORT_BIAS]) ? *cell(p->values[SHORT_BIAS], 0, channel) : 0;
    for (int64_t d = 0; reaches_back(p, row, d); d++)
        *c += *tap(p->values[SHORT_WEIGHT], channel, d) * u_before(p, row, d, channel);
    if (!p->attrs.short_convolution.gated)
        return reference_activation(ACTIVATION_SILU, *c);
    double after = *third(p->values[X], AFTER, row, channel);
    return (Tangent){after * *c, after};
}

/* Each row of the state is read before it is replaced. Those before the sequence become zeros. */
static void short_convolution(const Problem *p)
{
    Matrix y = p->values[Y];
    for (int64_t j = 0; j < y.cols; j++) {
        double c;
        for (int64_t i = 0; i < y.rows; i++)
            *cell(y, i, j) = result_at(p, i, j, &c).value;
        for (int64_t s = 0; s < p->values[SHORT_SPANS].rows; s++) {
            CachedSpan span = reference_span(p->values[SHORT_SPANS], s);
            for (int64_t d = p->values[SHORT_WEIGHT].cols - 2; d >= 0; d--)
                *state_at(p, span, d + 1, j) =
                    reaches_back(p, span.end - 1, d) ? u_before(p, span.end - 1, d, j) : 0;
        }
    }
}

static void add_to_u_gradient(const Problem *p, int64_t row, int64_t channel, double du)
{
    Matrix x = p->values[X], dx = p->gradients[X];
    if (p->attrs.short_convolution.gated) {
        *third(dx, BEFORE, row, channel) += du * *third(x, V, row, channel);
        *third(dx, V, row, channel) += du * *third(x, BEFORE, row, channel);
    } else {
        *cell(dx, row, channel) += du;
    }
}

static void short_convolution_backward(const Problem *p)
{
    Matrix dy = p->gradients[Y], dx = p->gradients[X];
    Matrix d_weight = p->gradients[SHORT_WEIGHT], d_bias = p->gradients[SHORT_BIAS];
    for (int64_t i = 0; !matrix_exists(p->values[SHORT_STATE]) && i < dy.rows; i++) {
        for (int64_t j = 0; j < dy.cols; j++) {
            double c, dc = *cell(dy, i, j) * result_at(p, i, j, &c).slope;
            if (matrix_exists(dx) && p->attrs.short_convolution.gated)
                *third(dx, AFTER, i, j) = *cell(dy, i, j) * c;
            if (matrix_exists(d_bias))
                *cell(d_bias, 0, j) += dc;
            for (int64_t d = 0; reaches_back(p, i, d); d++) {
                if (matrix_exists(d_weight))
                    *tap(d_weight, j, d) += dc * u_before(p, i, d, j);
                if (matrix_exists(dx))
                    add_to_u_gradient(p, i - d, j, dc * *tap(p->values[SHORT_WEIGHT], j, d));
            }
        }
    }
}

enum { WITH_STATE = 1 };

/* The state's rows from before the sequence must not be read. */
static void put_state(Maker *m, int64_t rows)
{
    int64_t slots = put_cached_spans(m, SHORT_SPANS);
    put_random(m, SHORT_STATE, fixed_shape(DTYPE_F32, slots * rows, m->c->cols), 0, UNIT_SPREAD);
    for (int64_t s = 0; s < m->p->values[SHORT_SPANS].rows; s++) {
        CachedSpan span = reference_span(m->p->values[SHORT_SPANS], s);
        for (int64_t i = 0; i < (rows - span.position) * m->c->cols; i++)
            cell(m->p->values[SHORT_STATE], span.slot * rows, 0)[i] = NAN;
    }
}

/* A case's columns are its channels, and its part gives the size and the bias. */
static void short_convolution_inputs(Maker *m)
{
    const Case *c = m->c;
    int64_t size = c->parts[0].out;
    put_x(m, c->attrs.short_convolution.gated ? 3 * c->cols : c->cols);
    put_parameter(m, SHORT_WEIGHT, FROZEN_WEIGHTS, c->cols, size, 1);
    if (c->parts[0].bias)
        put_parameter(m, SHORT_BIAS, FROZEN_WEIGHTS, 1, c->cols, 1);
    put_positions(m, SHORT_POSITIONS);
    for (int64_t i = 0, row = 0; i < length_count(c); i++)
        for (int32_t position = 0; position < c->lengths[i]; position++)
            *cell(m->p->values[SHORT_POSITIONS], row++, 0) = c->positions[i] + position;
    if (c->options & WITH_STATE)
        put_state(m, size - 1);
}

/* clang-format off */
#define GATED        {.short_convolution = {.gated = true}}
#define SIZE(n)      .parts = {{n}}
#define BIASED(n)    .parts = {{n, .bias = true}}
#define STATE_AT(n)  .frozen = FROZEN_ALL, .first_position = (n), .options = WITH_STATE

static const Case SHORT_CONVOLUTION_CASES[] = {
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "odd", 0, 13, BIASED(4), .lengths = {7, 1, 2, 3, 6}},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "gated", 0, 13, GATED, BIASED(3), .lengths = {2, 1, 16}},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "aligned", 0, 16, SIZE(4), .lengths = {17, 2}},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "aligned and gated", 0, 16, GATED, SIZE(3), .lengths = {15, 4}},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "frozen", 0, 16, .frozen = FROZEN_WEIGHTS, SIZE(4), .lengths = {14, 5}},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "gated and frozen", 0, 16, GATED, FROZEN_WEIGHTS, BIASED(4), .lengths = {19}},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "no x gradient", 5, 8, GATED, FROZEN_X, BIASED(2)},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "size 1", 3, 5, SIZE(1)},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "no rows", 0, 13, BIASED(4)},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "a prompt", 37, 16, SIZE(4), STATE_AT(0)},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "a second token", 1, 13, BIASED(4), STATE_AT(1)},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "a later token", 1, 16, GATED, SIZE(3), STATE_AT(9)},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "no tokens for the state", 0, 16, SIZE(4), STATE_AT(9)},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "a batch's next tokens", 0, 13, BIASED(4), STATE_AT(0), .lengths = {1, 1, 1},
     .positions = {9, 0, 2}},
    {OP_SHORT_CONVOLUTION, CASE_SMALL, "prompts beside next tokens", 0, 16, GATED, SIZE(3), STATE_AT(0),
     .lengths = {1, 35, 2, 16}, .positions = {4, 1, 0, 7}},
    {OP_SHORT_CONVOLUTION, CASE_LARGE, "more of a prompt", 131, 264, SIZE(4), STATE_AT(5)},
    {OP_SHORT_CONVOLUTION, CASE_LARGE, "long", 0, 264, BIASED(4), .lengths = {63, 2, 70}},
    {OP_SHORT_CONVOLUTION, CASE_LARGE, "long and frozen", 0, 264, .frozen = FROZEN_WEIGHTS, SIZE(4), .lengths = {31, 100}},
    {OP_SHORT_CONVOLUTION, CASE_LARGE, "long and gated", 0, 43, GATED, FROZEN_WEIGHTS, SIZE(3), .lengths = {88, 170}},
    {OP_SHORT_CONVOLUTION, CASE_LARGE, "very long", 0, 8, GATED, BIASED(3), .lengths = {700, 1403}},
};
/* clang-format on */

const OpCheck short_convolution_check = {CASES(SHORT_CONVOLUTION_CASES), short_convolution_inputs,
                                         short_convolution, short_convolution_backward};
