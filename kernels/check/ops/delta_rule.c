/* The gated delta rule: one value head of one sequence at a time, token by token. */
#include <stdlib.h>

#include "kernels/check/op_check.h"

enum {
    FROZEN_GATES = 1,
    WITH_STATE = 2,
    STRONG_DECAY = 4, /* some tokens keep nearly all of the state, and others less than fp32 can hold */
    WEAK_DECAY = 8,
    SAME_KEYS =
        16, /* and written at nearly full strength, so that a chunk's tokens depend on each other most */
    SHORT_KEYS = 32, /* and queries, so that the norms' epsilon counts */
};

/* What one value head has of some tokens, among the values or the gradients. */
typedef struct {
    Matrix q, k, v, y, b, a, log_rate, step_bias;
} Head;

static Head head_of(const Problem *p, const Matrix *slots, int h, int64_t first, int64_t count)
{
    DeltaRuleAttrs n = p->attrs.delta_rule;
    int key = h / (n.value_heads / n.key_heads);
    Matrix x = matrix_rows(slots[X], first, count), gates = matrix_rows(slots[DELTA_GATES], first, count);
    return (Head){
        .q = matrix_cols(x, key * n.key_size, n.key_size),
        .k = matrix_cols(x, (n.key_heads + key) * n.key_size, n.key_size),
        .v = matrix_cols(x, 2 * n.key_heads * n.key_size + h * n.value_size, n.value_size),
        .y = matrix_cols(matrix_rows(slots[Y], first, count), h * n.value_size, n.value_size),
        .b = matrix_cols(gates, h, 1),
        .a = matrix_cols(gates, n.value_heads + h, 1),
        .log_rate = matrix_cols(slots[DELTA_LOG_RATE], h, 1),
        .step_bias = matrix_cols(slots[DELTA_STEP_BIAS], h, 1),
    };
}

static Matrix row_of(Matrix m, int64_t row)
{
    return matrix_rows(m, row, 1);
}

static double logistic(double x)
{
    return 1 / (1 + exp(-x));
}

typedef struct {
    double beta, log_decay, slope; /* of log_decay, along a */
} Gates;

static Gates gates_at(const Head *in, int64_t t)
{
    double rate = exp(*in->log_rate.data), x = *cell(in->a, t, 0) + *in->step_bias.data;
    return (Gates){logistic(*cell(in->b, t, 0)), -rate * log1p(exp(x)), -rate * logistic(x)};
}

static double inverse_norm(Matrix row)
{
    return 1 / sqrt(matrix_dot(row, row) + 1e-6);
}

static Matrix new_scaled(double scale, Matrix m)
{
    Matrix scaled = matrix_zeros(DTYPE_F32, m.rows, m.cols);
    matrix_add_scaled(scaled, scale, m);
    return scaled;
}

/* One token's step. Its matrices are its own, and all but the states are rows. */
typedef struct {
    Gates gates;
    Matrix q, k;           /* normalised */
    Matrix decayed, state; /* S before the token writes, and after */
    Matrix error;          /* v - S^T k */
} Token;

static Token step(const Head *in, int64_t t, Matrix state)
{
    Matrix q = row_of(in->q, t), k = row_of(in->k, t);
    Token token = {gates_at(in, t), new_scaled(inverse_norm(q), q), new_scaled(inverse_norm(k), k)};
    token.decayed = new_scaled(exp(token.gates.log_decay), state);
    token.error = matrix_copy(row_of(in->v, t));
    matrix_add_matmul(token.error, -1, token.k, token.decayed);
    token.state = matrix_copy(token.decayed);
    matrix_add_matmul(token.state, token.gates.beta, matrix_transposed(token.k), token.error);
    return token;
}

static void token_free(Token token)
{
    Matrix owned[] = {token.q, token.k, token.decayed, token.state, token.error};
    for (int i = 0; i < COUNT_OF(owned); i++)
        matrix_free(owned[i]);
}

static void advance(const Head *in, Matrix state)
{
    for (int64_t t = 0; t < in->y.rows; t++) {
        Token token = step(in, t, state);
        matrix_add_matmul(row_of(in->y, t), 1 / sqrt((double)in->q.cols), token.q, token.state);
        matrix_assign(state, token.state);
        token_free(token);
    }
}

static void head_forward(const Head *in, const Head *d)
{
    (void)d;
    Matrix state = matrix_zeros(DTYPE_F32, in->k.cols, in->v.cols);
    advance(in, state);
    matrix_free(state);
}

static void normalise_backward(Matrix d_row, Matrix row, Matrix d_unit)
{
    double inverse = inverse_norm(row);
    matrix_add_scaled(d_row, inverse, d_unit);
    matrix_add_scaled(d_row, -pow(inverse, 3) * matrix_dot(row, d_unit), row);
}

static void add_at(Matrix column, int64_t row, double value)
{
    if (matrix_exists(column))
        *cell(column, row, 0) += value;
}

/* Takes the gradient of the state after the token, and leaves that of the state before it. */
static void step_backward(const Head *in, const Head *d, int64_t t, const Token *token, Matrix d_state)
{
    double scale = 1 / sqrt((double)in->q.cols), beta = token->gates.beta;
    Matrix dy = row_of(d->y, t), d_written = matrix_zeros(DTYPE_F32, 1, dy.cols);
    Matrix dq = matrix_zeros(DTYPE_F32, 1, in->q.cols), dk = matrix_copy(dq);
    matrix_add_matmul(dq, scale, dy, matrix_transposed(token->state));
    matrix_add_matmul(d_state, scale, matrix_transposed(token->q), dy);
    matrix_add_matmul(d_written, 1, token->k, d_state);
    matrix_add_matmul(dk, beta, token->error, matrix_transposed(d_state));
    matrix_add_matmul(dk, -beta, d_written, matrix_transposed(token->decayed));
    matrix_add_matmul(d_state, -beta, matrix_transposed(token->k), d_written);

    normalise_backward(row_of(d->q, t), row_of(in->q, t), dq);
    normalise_backward(row_of(d->k, t), row_of(in->k, t), dk);
    matrix_add_scaled(row_of(d->v, t), beta, d_written);
    add_at(d->b, t, matrix_dot(d_written, token->error) * beta * (1 - beta));
    double d_log_decay = matrix_dot(d_state, token->decayed);
    add_at(d->a, t, d_log_decay * token->gates.slope);
    add_at(d->step_bias, 0, d_log_decay * token->gates.slope);
    add_at(d->log_rate, 0, d_log_decay * token->gates.log_decay);

    Matrix d_before = new_scaled(exp(token->gates.log_decay), d_state);
    matrix_assign(d_state, d_before);
    matrix_free(d_before);
    matrix_free(d_written);
    matrix_free(dq);
    matrix_free(dk);
}

static void head_backward(const Head *in, const Head *d)
{
    Matrix zeros = matrix_zeros(DTYPE_F32, in->k.cols, in->v.cols), d_state = matrix_copy(zeros);
    Token *tokens = host_zeroed(in->y.rows, sizeof *tokens);
    for (int64_t t = 0; t < in->y.rows; t++)
        tokens[t] = step(in, t, t == 0 ? zeros : tokens[t - 1].state);
    for (int64_t t = in->y.rows - 1; t >= 0; t--) {
        step_backward(in, d, t, &tokens[t], d_state);
        token_free(tokens[t]);
    }
    free(tokens);
    matrix_free(zeros);
    matrix_free(d_state);
}

static void for_each_head(const Problem *p, void (*pass)(const Head *in, const Head *d))
{
    Matrix spans = p->values[DELTA_SPANS];
    for (int64_t s = 0; s < spans.rows; s++) {
        int64_t first = (int64_t)*cell(spans, s, 0), count = (int64_t)*cell(spans, s, 1) - first;
        for (int h = 0; h < p->attrs.delta_rule.value_heads; h++) {
            Head in = head_of(p, p->values, h, first, count), d = head_of(p, p->gradients, h, first, count);
            pass(&in, &d);
        }
    }
}

static void delta_rule(const Problem *p)
{
    DeltaRuleAttrs n = p->attrs.delta_rule;
    Matrix states = p->values[DELTA_STATE];
    if (!matrix_exists(states)) {
        for_each_head(p, head_forward);
        return;
    }
    for (int64_t s = 0; s < p->values[DELTA_SPANS].rows; s++) {
        CachedSpan span = reference_span(p->values[DELTA_SPANS], s);
        for (int h = 0; h < n.value_heads; h++) {
            Matrix state = matrix_rows(states, (span.slot * n.value_heads + h) * n.key_size, n.key_size);
            if (span.position == 0)
                memset(state.data, 0, state.rows * state.cols * sizeof *state.data);
            Head in = head_of(p, p->values, h, span.first, span.end - span.first);
            advance(&in, state);
        }
    }
}

static void delta_rule_backward(const Problem *p)
{
    if (!matrix_exists(p->values[DELTA_STATE]))
        for_each_head(p, head_backward);
}

static void put_per_head(Maker *m, int slot, double centre)
{
    put_random(m, slot, fixed_shape(m->formats.weights, 1, m->c->attrs.delta_rule.value_heads), centre, 1);
    if (!(m->c->frozen & FROZEN_WEIGHTS))
        want_gradient(m, slot, m->formats.gradients);
}

/* A state must not be read at position 0. */
static void put_sequences(Maker *m)
{
    DeltaRuleAttrs n = m->c->attrs.delta_rule;
    if (!(m->c->options & WITH_STATE)) {
        put_spans(m, DELTA_SPANS);
        return;
    }
    int64_t rows = n.value_heads * n.key_size, slots = put_cached_spans(m, DELTA_SPANS);
    put_random(m, DELTA_STATE, fixed_shape(DTYPE_F32, slots * rows, n.value_size), 0, 1);
    for (int64_t s = 0; s < m->p->values[DELTA_SPANS].rows; s++) {
        CachedSpan span = reference_span(m->p->values[DELTA_SPANS], s);
        for (int64_t i = 0; span.position == 0 && i < rows * n.value_size; i++)
            cell(m->p->values[DELTA_STATE], span.slot * rows, 0)[i] = NAN;
    }
}

/* By default a state lasts for some tens of tokens, so that it reaches well into the next chunk. */
static void delta_rule_inputs(Maker *m)
{
    DeltaRuleAttrs n = m->c->attrs.delta_rule;
    unsigned options = m->c->options;
    int64_t key_cols = n.key_heads * n.key_size;
    put_x(m, 2 * key_cols + n.value_heads * n.value_size);
    put_random(m, DELTA_GATES, per_token(m, m->formats.activations, 2 * n.value_heads),
               options & SAME_KEYS ? 3 : 0, options & STRONG_DECAY ? 8 : UNIT_SPREAD);
    if (!(options & (FROZEN_GATES | WITH_STATE)))
        want_gradient(m, DELTA_GATES, m->formats.activations);
    put_per_head(m, DELTA_LOG_RATE, options & STRONG_DECAY ? 2.5 : options & WEAK_DECAY ? -7 : -2.5);
    put_per_head(m, DELTA_STEP_BIAS, -1);
    put_sequences(m);

    Matrix x = m->p->values[X], keys = matrix_cols(x, key_cols, key_cols);
    for (int64_t t = 1; (options & SAME_KEYS) && t < x.rows; t++)
        matrix_assign(row_of(keys, t), row_of(keys, t < x.rows / 2 ? 0 : x.rows / 2));
    for (int64_t t = 0; (options & SHORT_KEYS) && t < x.rows; t++)
        for (int64_t j = 0; j < 2 * key_cols; j++)
            *cell(x, t, j) *= 0x1p-10;
    matrix_round(x);
}

/* A parameter's gradient is a sum of a term for each token. This is its size if they cancel only as much as
 * independent errors do, for the head where that is largest. */
static double typical_sum(const Problem *p, int slot)
{
    double largest = 0;
    for (int h = 0; h < p->attrs.delta_rule.value_heads; h++) {
        int64_t tokens = p->values[X].rows;
        Head in = head_of(p, p->values, h, 0, tokens), d = head_of(p, p->gradients, h, 0, tokens);
        double squares = 0;
        for (int64_t t = 0; matrix_exists(d.a) && t < tokens; t++) {
            Gates gates = gates_at(&in, t);
            squares +=
                pow(*cell(d.a, t, 0) * (slot == DELTA_LOG_RATE ? gates.log_decay / gates.slope : 1), 2);
        }
        largest = fmax(largest, sqrt(squares));
    }
    return largest;
}

static bool keys_repeat(const Problem *p)
{
    if (p->values[X].rows < 2)
        return false;
    Matrix keys = head_of(p, p->values, 0, 0, 2).k;
    return memcmp(cell(keys, 0, 0), cell(keys, 1, 0), keys.cols * sizeof *keys.data) == 0;
}

/* Forward, up to nine factors on the way to a result may be rounded, among them q, k, the state, a chunk's
 * inverse and its scores. Their errors are independent, so they count as three. Backward has that way, and
 * one as long back. With few heads, all of a parameter's gradients may be small by chance.
 *
 * Where keys repeat, each token undoes the last, so y is a sum of a chunk's 64 rounded terms that are each as
 * large as itself. Those count as eight. */
static Tolerance delta_rule_tolerance(const Problem *p, Result r)
{
    double intermediates = r.gradient ? 6 : keys_repeat(p) ? 8 : 3;
    Tolerance tolerance = tolerance_for(p, r, (Roundings){.intermediates = intermediates});
    double largest = matrix_largest(p->gradients[r.slot]);
    if ((r.slot == DELTA_LOG_RATE || r.slot == DELTA_STEP_BIAS) && largest > 0)
        tolerance.absolute *= fmax(typical_sum(p, r.slot) / largest, 1);
    return tolerance;
}

/* clang-format off */
/* Key heads, value heads, key size and value size. */
#define HEADS(...) .attrs = {.delta_rule = {__VA_ARGS__}}
#define GENERATING(position) .frozen = FROZEN_ALL, .first_position = (position), .options = WITH_STATE

static const Case DELTA_RULE_CASES[] = {
    {OP_DELTA_RULE, CASE_SMALL, "grouped", HEADS(2, 4, 6, 10), .lengths = {5, 1, 18}},
    {OP_DELTA_RULE, CASE_MEDIUM, "single tokens", HEADS(2, 2, 8, 8), .lengths = {1, 1, 3, 1}},
    {OP_DELTA_RULE, CASE_SMALL, "heads of 128", HEADS(1, 1, 128, 128), .lengths = {7}},
    {OP_DELTA_RULE, CASE_MEDIUM, "frozen parameters", HEADS(1, 3, 7, 5), FROZEN_WEIGHTS, .lengths = {37}},
    {OP_DELTA_RULE, CASE_MEDIUM, "frozen gates", HEADS(1, 1, 16, 8), FROZEN_WEIGHTS, .lengths = {9},
     .options = FROZEN_GATES},
    {OP_DELTA_RULE, CASE_MEDIUM, "frozen x", HEADS(1, 2, 8, 16), FROZEN_X, .lengths = {9}},
    {OP_DELTA_RULE, CASE_SMALL, "no rows", HEADS(2, 4, 6, 10)},
    {OP_DELTA_RULE, CASE_MEDIUM, "first token", 1, HEADS(2, 4, 6, 10), GENERATING(0)},
    {OP_DELTA_RULE, CASE_SMALL, "a prompt", 19, HEADS(1, 2, 16, 8), GENERATING(0)},
    {OP_DELTA_RULE, CASE_SMALL, "next token", 1, HEADS(1, 2, 128, 128), GENERATING(33)},
    {OP_DELTA_RULE, CASE_SMALL, "a state and no rows", 0, HEADS(1, 2, 6, 10), GENERATING(0)},
    {OP_DELTA_RULE, CASE_MEDIUM, "packed", HEADS(1, 2, 24, 40), .lengths = {1, 63, 64, 65, 131}},
    {OP_DELTA_RULE, CASE_MEDIUM, "strong decay", HEADS(1, 2, 16, 16), .lengths = {131},
     .options = STRONG_DECAY},
    {OP_DELTA_RULE, CASE_MEDIUM, "weak decay", HEADS(1, 1, 32, 16), .lengths = {300}, .options = WEAK_DECAY},
    {OP_DELTA_RULE, CASE_MEDIUM, "the same keys", HEADS(1, 2, 16, 16), .lengths = {150},
     .options = SAME_KEYS | WEAK_DECAY},
    {OP_DELTA_RULE, CASE_MEDIUM, "short keys", HEADS(1, 1, 5, 3), .lengths = {21}, .options = SHORT_KEYS},
    {OP_DELTA_RULE, CASE_MEDIUM, "states beyond fp16", HEADS(1, 1, 16, 16), FROZEN_WEIGHTS, .spread = 60000,
     .lengths = {131}, .options = FROZEN_GATES | WEAK_DECAY},
    {OP_DELTA_RULE, CASE_MEDIUM, "scaled gradients", HEADS(1, 1, 16, 16), FROZEN_WEIGHTS, .spread = 12,
     .lengths = {70}, .loss_scale = 2048},
    {OP_DELTA_RULE, CASE_MEDIUM, "only parameters trained", HEADS(3, 6, 4, 4), FROZEN_X, .lengths = {70, 9},
     .options = FROZEN_GATES},
    {OP_DELTA_RULE, CASE_MEDIUM, "a few more tokens", 3, HEADS(1, 3, 33, 70), GENERATING(1), .spread = 20},
    {OP_DELTA_RULE, CASE_MEDIUM, "more of a prompt", 131, HEADS(2, 2, 20, 33), GENERATING(70)},
    {OP_DELTA_RULE, CASE_SMALL, "a batch's next tokens", HEADS(1, 2, 6, 10), GENERATING(0), .lengths = {1, 1, 1},
     .positions = {9, 0, 2}},
    {OP_DELTA_RULE, CASE_MEDIUM, "prompts beside next tokens", HEADS(2, 2, 16, 40), GENERATING(0),
     .lengths = {1, 70, 1, 5}, .positions = {4, 3, 80, 0}},
    {OP_DELTA_RULE, CASE_LARGE, "packed heads of 128", HEADS(1, 1, 128, 128), .lengths = {133, 30}},
    {OP_DELTA_RULE, CASE_LARGE, "long", HEADS(1, 2, 8, 6), .lengths = {1100, 512, 513}, .options = WEAK_DECAY},
};
/* clang-format on */

const OpCheck delta_rule_check = {CASES(DELTA_RULE_CASES), delta_rule_inputs, delta_rule, delta_rule_backward,
                                  .tolerance = delta_rule_tolerance};
