/* The losses: of a classifier's logits, and of a language model's head. */
#include "kernels/check/ops/linear.h"

#define SMALLEST_CHUNK 256 /* of the head's targets, with any case's vocabulary */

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

/* Caps the logits, unless `cap` is 0, and returns a new matrix of their slopes. */
static Matrix cap_logits(Matrix logits, double cap)
{
    Matrix slopes = matrix_copy(logits);
    for (int64_t t = 0; t < logits.rows; t++) {
        for (int64_t j = 0; j < logits.cols; j++) {
            double *logit = cell(logits, t, j), share = cap > 0 ? tanh(*logit / cap) : 0;
            *logit = cap > 0 ? cap * share : *logit;
            *cell(slopes, t, j) = 1 - share * share;
        }
    }
    return slopes;
}

/* The head's linear on the targets' rows. Its y is the capped logits, and then their gradient. */
typedef struct {
    Problem linear;
    Matrix slopes; /* of the cap */
    bool training;
} Head;

static void head_forward(const Problem *p, Head *h)
{
    int first = op_info(p->op)->first_part;
    int64_t targets = p->values[HEAD_LOSS_ROWS].rows;
    const Matrix *part = p->values + first;
    *h = (Head){{OP_LINEAR, p->attrs, LINEAR_PARTS + PART_SLOTS}, .training = matrix_exists(p->gradients[X])};
    Problem *head = &h->linear;
    head->values[X] = target_rows(p, p->values[X]);
    head->values[Y] = head->gradients[Y] = matrix_zeros(DTYPE_F32, targets, part[PART_WEIGHT].rows);
    head->values[LINEAR_LOW] = matrix_zeros(DTYPE_F32, targets, part[PART_DOWN].rows);
    head->values[LINEAR_KEYS] = target_rows(p, p->values[HEAD_LOSS_KEYS]);
    head->gradients[X] = target_rows(p, p->gradients[X]);
    for (int slot = 0; slot < PART_SLOTS; slot++) {
        head->values[LINEAR_PARTS + slot] = part[slot];
        head->gradients[LINEAR_PARTS + slot] = p->gradients[first + slot];
        h->training |= matrix_exists(p->gradients[first + slot]);
    }
    reference_linear(head);
    h->slopes = cap_logits(head->values[Y], p->attrs.linear.logit_cap);
}

static void head_backward_and_free(const Problem *p, Head *h)
{
    Matrix rows = p->values[HEAD_LOSS_ROWS];
    Problem *head = &h->linear;
    matrix_multiply_elements(head->values[Y], h->slopes);
    matrix_free(h->slopes);
    reference_linear_backward(head);
    for (int64_t t = 0; t < rows.rows; t++) {
        int64_t row = (int64_t)*cell(rows, t, 0);
        matrix_add(matrix_rows(p->gradients[X], row, 1), matrix_rows(head->gradients[X], t, 1));
    }
    for (int slot = 0; slot < LINEAR_PARTS; slot++)
        matrix_free(head->values[slot]);
    matrix_free(head->gradients[X]);
}

static double count_hits(Matrix logits, Matrix ids)
{
    double hits = 0;
    for (int64_t t = 0; t < logits.rows; t++) {
        int64_t best = 0;
        for (int64_t j = 1; j < logits.cols; j++)
            best = *cell(logits, t, j) > *cell(logits, t, best) ? j : best;
        hits += best == (int64_t)*cell(ids, t, 0);
    }
    return hits;
}

static void head_loss(const Problem *p)
{
    Head h;
    head_forward(p, &h);
    Matrix logits = h.linear.values[Y], ids = p->values[HEAD_LOSS_IDS];
    StepScalars step = reference_step(p->values[HEAD_LOSS_STEP]);
    if (!h.training && p->values[Y].cols > TOTAL_HITS)
        *cell(p->values[Y], 0, TOTAL_HITS) += step.loss_weight * count_hits(logits, ids);
    *cell(p->values[Y], 0, TOTAL_LOSS) += cross_entropy(logits, ids, 0, step);
    head_backward_and_free(p, &h);
}

/* The rows of `all`, which has one for each target, that lie in a sequence. */
static Matrix of_sequence(const Problem *p, Matrix all, int64_t sequence)
{
    Matrix rows = p->values[HEAD_LOSS_ROWS], spans = p->values[PREFERENCE_SPANS];
    int64_t first = 0, end = 0;
    for (int64_t t = 0; t < rows.rows; t++) {
        first += *cell(rows, t, 0) < *cell(spans, sequence, 0);
        end += *cell(rows, t, 0) < *cell(spans, sequence, 1);
    }
    return matrix_rows(all, first, end - first);
}

static void add_pair(const Problem *p, const Head *h, int64_t first)
{
    StepScalars step = reference_step(p->values[HEAD_LOSS_STEP]);
    double beta = p->attrs.preference.beta, totals[TOTAL_COUNT] = {0};
    Matrix logits[2];
    for (int side = 0; side < 2; side++) {
        Matrix ids = of_sequence(p, p->values[HEAD_LOSS_IDS], first + side);
        logits[side] = of_sequence(p, h->linear.values[Y], first + side);
        if (side == 0) {
            totals[TOTAL_HITS] = h->training ? 0 : count_hits(logits[side], ids);
            totals[TOTAL_CHOSEN_TARGETS] = (double)ids.rows;
        }
        double sum = -cross_entropy(logits[side], ids, 0, (StepScalars){.loss_weight = 1, .loss_scale = 1});
        *cell(p->values[PREFERENCE_SUMS], first + side, 0) = sum;
        totals[TOTAL_CHOSEN_REWARD + side] =
            beta * (sum - *cell(p->values[PREFERENCE_REFERENCE], first + side, 0));
    }
    double margin = totals[TOTAL_CHOSEN_REWARD] - totals[TOTAL_REJECTED_REWARD];
    totals[TOTAL_LOSS] = log1p(exp(-margin));
    totals[TOTAL_WINS] = margin > 0;
    for (int i = 0; i < TOTAL_COUNT; i++)
        *cell(p->values[Y], 0, i) += step.loss_weight * totals[i];
    double slope = beta * step.loss_weight * step.loss_scale / (1 + exp(margin));
    for (int side = 0; side < 2; side++)
        for (int64_t t = 0; t < logits[side].rows; t++)
            for (int64_t j = 0; j < logits[side].cols; j++)
                *cell(logits[side], t, j) *= side == 0 ? slope : -slope;
}

static void preference_loss(const Problem *p)
{
    Head h;
    head_forward(p, &h);
    for (int64_t first = 0; first < p->values[PREFERENCE_SPANS].rows; first += 2)
        add_pair(p, &h, first);
    head_backward_and_free(p, &h);
}

static void put_head(Maker *m, int totals)
{
    const Case *c = m->c;
    Shape per_target = {DTYPE_I32, EXTENT_TARGETS, c->targets, 1};
    put_x(m, c->cols);
    put_zeros(m, Y, fixed_shape(DTYPE_F32, 1, totals));
    Matrix rows = put_zeros(m, HEAD_LOSS_ROWS, per_target);
    for (int64_t t = 0; t < c->targets; t++)
        *cell(rows, t, 0) = floor(((double)t + 0.6) * (double)m->p->values[X].rows / (double)c->targets);
    put_ids(m, HEAD_LOSS_IDS, per_target, c->parts[0].out);
    if (c->targets > 0) /* the last word is the one that a ragged tile loses */
        *cell(m->p->values[HEAD_LOSS_IDS], 0, 0) = (double)(c->parts[0].out - 1);
    put_keys(m, HEAD_LOSS_KEYS, c->attrs.linear.lora_dropout);
    put_step(m, HEAD_LOSS_STEP);
    put_part(m, op_info(c->op)->first_part, c->parts[0], c->cols);
}

static void head_loss_inputs(Maker *m)
{
    put_head(m, TOTAL_HITS + 1);
}

/* The reference is near what a uniform guess gives, so that margins have both signs and a slope. */
static void preference_loss_inputs(Maker *m)
{
    const Problem *p = m->p;
    Shape per_sequence = {DTYPE_F32, EXTENT_SEQUENCES, length_count(m->c), 1};
    put_head(m, TOTAL_COUNT);
    put_spans(m, PREFERENCE_SPANS);
    put_zeros(m, PREFERENCE_SUMS, per_sequence);
    put_random(m, PREFERENCE_REFERENCE, per_sequence, 0, 4);
    for (int64_t s = 0; s < per_sequence.rows; s++) {
        double *reference = cell(p->values[PREFERENCE_REFERENCE], s, 0);
        *reference = round(*reference - (double)of_sequence(p, p->values[HEAD_LOSS_IDS], s).rows *
                                            log((double)m->c->parts[0].out));
    }
}

/* The logits' gradient may be rounded; with an adapter, so may low and its gradient. A parameter's gradient
 * is stored once for each chunk, and x's may be stored again with a pair's slope. */
static Tolerance head_loss_tolerance(const Problem *p, Result r)
{
    int64_t later_chunks = MAX(p->values[HEAD_LOSS_ROWS].rows - 1, 0) / SMALLEST_CHUNK;
    int64_t stores = !r.gradient   ? 0
                     : r.slot == X ? has_adapter(p) + (p->op == OP_PREFERENCE_LOSS)
                                   : later_chunks;
    return tolerance_for(
        p, r, (Roundings){r.gradient + has_adapter(p) * (1 + r.gradient), (double)(stores + r.added)});
}

/* clang-format off */
static const Case HEAD_LOSS_CASES[] = {
    {OP_HEAD_LOSS, CASE_SMALL, "some targets", 19, 24, .parts = {{51}}, .targets = 11},
    {OP_HEAD_LOSS, CASE_SMALL, "all targets, bias", 7, 37, .parts = {{51, BIASED}}, .targets = 7},
    {OP_HEAD_LOSS, CASE_SMALL, "one target", 19, 24, .parts = {{51}}, .targets = 1},
    {OP_HEAD_LOSS, CASE_SMALL, "no gradients", 19, 24, .frozen = FROZEN_ALL, .parts = {{51}}, .targets = 11},
    {OP_HEAD_LOSS, CASE_SMALL, "frozen", 19, 24, .frozen = FROZEN_WEIGHTS, .parts = {{51}}, .targets = 11},
    {OP_HEAD_LOSS, CASE_SMALL, "no x gradient", 19, 24, .frozen = FROZEN_X, .parts = {{51}}, .targets = 11},
    {OP_HEAD_LOSS, CASE_SMALL, "adapter", 19, 24, LORA(0.25f), FROZEN_WEIGHTS, .parts = {{51, 4}},
     .targets = 11},
    {OP_HEAD_LOSS, CASE_SMALL, "token rows", 19, 24, LORA(0), FROZEN_WEIGHTS, .parts = {{51, 2, .fixed_up = true}},
     .targets = 11},
    {OP_HEAD_LOSS, CASE_SMALL, "adapter, no gradients", 19, 24, LORA(0), FROZEN_ALL, .parts = {{51, 4}},
     .targets = 11},
    {OP_HEAD_LOSS, CASE_SMALL, "logits past exp's range", 19, 24, .spread = 70, .parts = {{51}},
     .targets = 11},
    {OP_HEAD_LOSS, CASE_SMALL, "aligned, scaled", 24, 32, .parts = {{64}}, .targets = 16, .loss_scale = 64},
    {OP_HEAD_LOSS, CASE_SMALL, "aligned adapter, scaled", 24, 32, LORA(0), .parts = {{72, 8, BIASED}},
     .targets = 11, .loss_scale = 8},
    {OP_HEAD_LOSS, CASE_SMALL, "no targets", 19, 24, LORA(0), .parts = {{51, 4, BIASED}}},
    {OP_HEAD_LOSS, CASE_SMALL, "no rows", 0, 24, .parts = {{51, BIASED}}},
    {OP_HEAD_LOSS, CASE_SMALL, "fp32 gradients", 9, 32, .parts = {{40}}, .targets = 7, .fp32_gradients = true},
    {OP_HEAD_LOSS, CASE_SMALL, "capped", 19, 24, {.linear = {.logit_cap = 2}}, .parts = {{51}}, .targets = 11},
    {OP_HEAD_LOSS, CASE_LARGE, "capped, many words", 9, 8, {.linear = {.logit_cap = 3}}, .parts = {{26003}},
     .targets = 6},
    {OP_HEAD_LOSS, CASE_MEDIUM, "many targets", 700, 24, LORA(0.1f), .parts = {{211, 4, BIASED}},
     .targets = 601},
    {OP_HEAD_LOSS, CASE_LARGE, "many targets and words", 400, 67, .parts = {{2311}}, .targets = 331},
    {OP_HEAD_LOSS, CASE_LARGE, "many words, no gradients", 400, 24, .frozen = FROZEN_ALL, .parts = {{2311}},
     .targets = 331},
    {OP_HEAD_LOSS, CASE_LARGE, "GPT-2's words", 9, 8, .parts = {{50257}}, .targets = 6},
    {OP_HEAD_LOSS, CASE_SMALL, "hits", 19, 24, .frozen = FROZEN_ALL, .parts = {{3}}, .targets = 17},
    {OP_HEAD_LOSS, CASE_SMALL, "capped hits", 19, 24, {.linear = {.logit_cap = 9}}, FROZEN_ALL, .parts = {{3}},
     .targets = 17},
};

#define PAIRS(size, name, cols, ...) {OP_PREFERENCE_LOSS, size, name, 0, cols, __VA_ARGS__}
#define BETA(value, ...) {.preference = {{__VA_ARGS__}, value}}
#define TWO_PAIRS .lengths = {7, 4, 3, 9}, .targets = 15
static const Case PREFERENCE_LOSS_CASES[] = {
    PAIRS(CASE_SMALL, "trained head", 24, BETA(0.3f, 0), .parts = {{51, BIASED}}, TWO_PAIRS),
    PAIRS(CASE_SMALL, "frozen head, scaled", 37, BETA(0.3f, 0), FROZEN_WEIGHTS, .parts = {{51}}, TWO_PAIRS,
          .loss_scale = 64),
    PAIRS(CASE_SMALL, "hits", 24, BETA(0.3f, 0), FROZEN_ALL, .parts = {{3}}, TWO_PAIRS),
    PAIRS(CASE_SMALL, "adapter", 24, BETA(0.1f, .lora_scale = 2, .lora_dropout = 0.25f), FROZEN_WEIGHTS,
          .parts = {{51, 4}}, TWO_PAIRS),
    PAIRS(CASE_SMALL, "token rows, capped", 24, BETA(0.1f, .lora_scale = 1, .logit_cap = 2), FROZEN_WEIGHTS,
          .parts = {{51, 2, .fixed_up = true}}, TWO_PAIRS),
    PAIRS(CASE_SMALL, "no pairs", 24, BETA(0.1f, 0), .parts = {{51, BIASED}}),
    PAIRS(CASE_LARGE, "across chunks", 24, BETA(0.02f, 0), .parts = {{211}}, .lengths = {330, 310, 20, 31},
          .targets = 601),
    PAIRS(CASE_LARGE, "frozen across chunks", 24, BETA(0.02f, 0), FROZEN_WEIGHTS, .parts = {{211}},
          .lengths = {20, 31, 330, 310}, .targets = 601),
};
/* clang-format on */

const OpCheck head_loss_check = {CASES(HEAD_LOSS_CASES), head_loss_inputs, head_loss,
                                 .tolerance = head_loss_tolerance};
const OpCheck preference_loss_check = {CASES(PREFERENCE_LOSS_CASES), preference_loss_inputs, preference_loss,
                                       .tolerance = head_loss_tolerance};
