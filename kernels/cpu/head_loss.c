/* The head and its loss, a chunk of targets at a time, so that tokens x vocabulary never exists. Each
 * chunk's logits turn into their own gradient in place, and go straight back through the head. The
 * class loss is the same on logits that do exist, and a piece of a head the same on some of the words. */
#include <assert.h>
#include <math.h>

#include "kernels/common/preference.h"
#include "kernels/cpu/linear.h"

enum { RUN = 2048 }; /* a float sums this many terms without loss */

/* Each chunk streams the whole head, so a chunk wants many rows; its logits want to stay small. */
static int64_t chunk_rows(int64_t vocabulary)
{
    return vocabulary <= 64 * KIB ? 256 : 128;
}

/* Returns the row's cross entropy. With a `weight`, leaves the gradient of weight x that in `logits`. */
static float cross_entropy(const Simd *simd, float *logits, int64_t count, int32_t target,
                           const float *weight)
{
    float peak = simd->max(logits, count), chosen = logits[target];
    double sum = 0;
    for (int64_t at = 0; at < count; at += RUN)
        sum += simd->exp_shifted(logits + at, logits + at, peak, MIN(RUN, count - at));
    if (weight) {
        simd->scale(logits, logits, (float)(*weight / sum), count);
        logits[target] -= *weight;
    }
    return (float)(log(sum) + ((double)peak - chosen));
}

/* Turns each logit into cap x tanh(logit / cap), unless cap is 0. */
static void cap_logits(const Simd *simd, float *logits, int64_t count, float cap)
{
    float terms[RUN];
    for (int64_t at = 0; cap > 0 && at < count; at += RUN) {
        int64_t size = MIN(RUN, count - at);
        simd->scale(terms, logits + at, 1 / cap, size);
        simd->activate(terms, NULL, terms, ACTIVATION_TANH, size);
        simd->scale(logits + at, terms, cap, size);
    }
}

typedef struct {
    float peak;
    double sum; /* of e^(logit - peak) */
} Softmax;

static Softmax measure_row(const Simd *simd, const float *logits, int64_t count)
{
    float terms[RUN];
    Softmax softmax = {simd->max(logits, count)};
    for (int64_t at = 0; at < count; at += RUN)
        softmax.sum += simd->exp_shifted(terms, logits + at, softmax.peak, MIN(RUN, count - at));
    return softmax;
}

/* Turns capped logits into the gradient of weight x the cross entropy. The target may lie outside them. */
static void write_gradient(const Simd *simd, float *logits, int64_t count, int32_t target, float cap,
                           Softmax softmax, float weight)
{
    float terms[RUN], inverse = cap > 0 ? 1 / cap : 0;
    for (int64_t at = 0; at < count; at += RUN) {
        int64_t size = MIN(RUN, count - at);
        float *run = logits + at;
        simd->exp_shifted(terms, run, softmax.peak, size);
        simd->scale(terms, terms, (float)(weight / softmax.sum), size);
        if (target >= at && target < at + size)
            terms[target - at] -= weight;
#pragma omp simd
        for (int64_t i = 0; i < size; i++)
            run[i] = terms[i] * (1 - run[i] * inverse * run[i] * inverse);
    }
}

/* cross_entropy() for capped logits. The row holds those until the end, since they give the slopes. */
static float capped_cross_entropy(const Simd *simd, float *logits, int64_t count, int32_t target, float cap,
                                  const float *weight)
{
    Softmax softmax = measure_row(simd, logits, count);
    float chosen = logits[target];
    if (weight)
        write_gradient(simd, logits, count, target, cap, softmax, *weight);
    return (float)(log(softmax.sum) + ((double)softmax.peak - chosen));
}

/* The same against a target that gives the share `smoothing` evenly to all. */
static float smoothed_cross_entropy(const Simd *simd, float *logits, int64_t count, int32_t target,
                                    float smoothing, const float *weight)
{
    double lead = 0; /* of the target's logit over the mean */
    for (int64_t j = 0; smoothing > 0 && j < count; j++)
        lead += ((double)logits[target] - logits[j]) / (double)count;
    float loss = cross_entropy(simd, logits, count, target, weight);
    if (weight) {
        for (int64_t j = 0; j < count; j++)
            logits[j] -= *weight * smoothing / (float)count;
        logits[target] += *weight * smoothing;
    }
    return (float)(loss + smoothing * lead);
}

static void store_totals(View y, const double *sums, const StepScalars *step)
{
    float *totals = y.data;
    for (int64_t i = 0; i < y.cols; i++)
        totals[i] = (float)(sums[i] * step->loss_weight + (y.add ? totals[i] : 0));
}

/* Whether the target's logit is the first of the largest. */
static bool is_hit(const Simd *simd, const float *logits, int64_t count, int32_t target)
{
    if (target > 0 && !(simd->max(logits, target) < logits[target]))
        return false;
    return simd->max(logits + target, count - target) == logits[target];
}

static void gather_rows(View to, View from, const int32_t *rows)
{
    for (int64_t i = 0; view_exists(from) && i < to.rows; i++)
        copy_view(view_rows(to, i, 1), view_rows(from, rows[i], 1));
}

typedef struct {
    Linear linear; /* on a chunk's buffers. Its y and dy are the same logits */
    View d_part[PART_SLOTS];
    bool training;
    float *losses, *hits; /* [targets] */
} Head;

static void take_head(Launch *launch, const Call *call, Head *h)
{
    const View *part = head_part(call, call->values);
    View x = call->values[X];
    int64_t vocabulary = part[PART_WEIGHT].rows, targets = call->values[HEAD_LOSS_ROWS].rows;
    int64_t rows = takes_scores(call) ? 0 : MIN(chunk_rows(vocabulary), targets);
    *h = (Head){
        {{.attrs = &call->attrs->linear, .rows = rows, .parts = part, .d_parts = h->d_part, .part_count = 1},
         .dy_may_round = x.dtype == DTYPE_BF16},
        .training = view_exists(call->gradients[X]) || trains_head(call)};
    memcpy(h->d_part, head_part(call, call->gradients), sizeof h->d_part);
    LinearOperands *of = &h->linear.of;
    of->x = scratch_take(&launch->scratch, x.dtype, rows, x.cols);
    of->y = of->dy = scratch_take(&launch->scratch, DTYPE_F32, rows, vocabulary);
    of->low = scratch_take(&launch->scratch, x.dtype, rows, part[PART_DOWN].rows);
    of->keys = scratch_take(&launch->scratch, DTYPE_U64, rows, 1);
    if (view_exists(call->gradients[X]))
        of->dx = scratch_take(&launch->scratch, call->gradients[X].dtype, rows, x.cols);
    linear_take_workspace(launch, &h->linear, h->training);
    h->losses = scratch_take(&launch->scratch, DTYPE_F32, 1, targets).data;
    h->hits = scratch_take(&launch->scratch, DTYPE_F32, !h->training, targets).data;
}

/* The gradient to take: that of the sum of the targets' cross entropies, each times `all` and its own. */
typedef struct {
    float all;
    const float *own; /* [targets], or null for ones */
} Weights;

/* What an op does with a target's row of capped logits. Given `weights`, it leaves their gradient there. */
typedef void RowRule(const Simd *simd, const Call *call, const Head *h, int64_t t, float *logits,
                     const Weights *weights);

static float weight_of(const Weights *weights, int64_t t)
{
    return !weights ? 0 : weights->all * (weights->own ? weights->own[t] : 1);
}

static int32_t id_of(const Call *call, int64_t t)
{
    return ((const int32_t *)call->values[HEAD_LOSS_IDS].data)[t];
}

static void run_chunk(const Launch *launch, const Call *call, const Head *h, int64_t first, int64_t count,
                      RowRule *rule, const Weights *weights)
{
    const int32_t *rows = view_at(call->values[HEAD_LOSS_ROWS], first, 0);
    Linear head = h->linear;
    head.of.rows = head.of.x.rows = head.of.y.rows = head.of.dy.rows = head.of.low.rows = head.of.keys.rows =
        head.of.dx.rows = count;
    gather_rows(head.of.x, call->values[X], rows);
    gather_rows(head.of.keys, call->values[HEAD_LOSS_KEYS], rows);
    linear_forward(launch, &head);
#pragma omp parallel for num_threads(threads_for(launch, head.of.y))
    for (int64_t i = 0; i < count; i++) {
        float *logits = view_at(head.of.y, i, 0);
        cap_logits(launch->simd, logits, head.of.y.cols, call->attrs->linear.logit_cap);
        rule(launch->simd, call, h, first + i, logits, weights);
    }
    if (!weights)
        return;
    linear_backward(launch, &head);
    View dx = call->gradients[X];
    for (int64_t i = 0; view_exists(dx) && i < count; i++) {
        if (dx.add)
            launch->simd->add_scaled(view_at(dx, rows[i], 0), view_at(head.of.dx, i, 0), 1, dx.cols);
        else
            copy_view(view_rows(dx, rows[i], 1), view_rows(head.of.dx, i, 1));
    }
}

/* Takes every target through the head and the rule, and with `weights` back again. */
static void run_chunks(const Launch *launch, const Call *call, Head *h, RowRule *rule, const Weights *weights)
{
    int64_t targets = call->values[HEAD_LOSS_ROWS].rows, chunk = h->linear.of.rows, first = 0;
    if (weights && !call->gradients[X].add)
        zero_view_parallel(launch, call->gradients[X]);
    do { /* once even with no target, which zeroes the gradients that are not added to */
        run_chunk(launch, call, h, first, MIN(chunk, targets - first), rule, weights);
        for (int slot = 0; weights && slot < PART_SLOTS; slot++)
            h->d_part[slot].add = true;
        first += chunk;
    } while (first < targets);
}

static void score_row(const Simd *simd, const Call *call, const Head *h, int64_t t, float *logits,
                      const Weights *weights)
{
    float cap = call->attrs->linear.logit_cap, product = weight_of(weights, t);
    const float *weight = weights ? &product : NULL;
    int64_t words = h->linear.of.y.cols;
    if (!h->training)
        h->hits[t] = is_hit(simd, logits, words, id_of(call, t));
    h->losses[t] = cap > 0 ? capped_cross_entropy(simd, logits, words, id_of(call, t), cap, weight)
                           : cross_entropy(simd, logits, words, id_of(call, t), weight);
}

/* Fills the losses, and either the hits or, given `weights`, the gradients. */
static void sweep(const Launch *launch, const Call *call, Head *h, const Weights *weights)
{
    assert(call->values[HEAD_LOSS_ROWS].rows == 0 || (h->losses && h->hits));
    if (!takes_scores(call)) {
        run_chunks(launch, call, h, score_row, weights);
        return;
    }
    for (int64_t t = 0; t < call->values[HEAD_LOSS_ROWS].rows; t++) {
        const float *score = view_at(call->values[X], t, 0);
        h->losses[t] = score[SCORE_LOSS];
        if (!h->training)
            h->hits[t] = score[SCORE_HIT];
        if (weights)
            memcpy(view_at(call->gradients[X], t, 0), (float[SCORE_COLS]){weight_of(weights, t)},
                   SCORE_COLS * sizeof(float));
    }
}

static void fold_row(const Simd *simd, const Call *call, const Head *h, int64_t t, float *logits,
                     const Weights *weights)
{
    (void)weights;
    int64_t words = h->linear.of.y.cols;
    int32_t target = id_of(call, t) - call->attrs->head_piece.first;
    bool here = target >= 0 && target < words;
    Softmax softmax = measure_row(simd, logits, words);
    float own[SOFTMAX_COLS] = {softmax.peak, (float)softmax.sum, here ? logits[target] : 0,
                               here && is_hit(simd, logits, words, target)};
    const View *v = call->values;
    fold_piece(view_at(v[Y], t, 0), view_at(v[HEAD_PIECE_SOFTMAX], t, 0),
               view_at(v[HEAD_PIECE_EARLIER], t, 0), own);
}

static void unfold_row(const Simd *simd, const Call *call, const Head *h, int64_t t, float *logits,
                       const Weights *weights)
{
    (void)weights;
    const float *all = view_at(call->values[HEAD_PIECE_SOFTMAX], t, 0),
                *weight = view_at(call->gradients[Y], t, SCORE_LOSS);
    write_gradient(simd, logits, h->linear.of.y.cols, id_of(call, t) - call->attrs->head_piece.first,
                   call->attrs->linear.logit_cap, (Softmax){all[SOFTMAX_PEAK], all[SOFTMAX_SUM]}, *weight);
}

void cpu_head_piece(Launch *launch, const Call *call)
{
    Head h;
    take_head(launch, call, &h);
    if (!only_sizing(launch))
        run_chunks(launch, call, &h, fold_row, NULL);
}

void cpu_head_piece_backward(Launch *launch, const Call *call)
{
    Head h;
    take_head(launch, call, &h);
    if (!only_sizing(launch))
        run_chunks(launch, call, &h, unfold_row, &(Weights){1});
}

static double sum_of(const float *terms, int64_t first, int64_t end)
{
    double sum = 0;
    for (int64_t i = first; i < end; i++)
        sum += terms[i];
    return sum;
}

void cpu_head_loss(Launch *launch, const Call *call)
{
    Head h;
    take_head(launch, call, &h);
    if (only_sizing(launch))
        return;
    const StepScalars *step = call->values[HEAD_LOSS_STEP].data;
    int64_t targets = call->values[HEAD_LOSS_ROWS].rows;
    sweep(launch, call, &h, h.training ? &(Weights){step->loss_weight * step->loss_scale} : NULL);
    double sums[TOTAL_COUNT] = {sum_of(h.losses, 0, targets), h.training ? 0 : sum_of(h.hits, 0, targets)};
    store_totals(call->values[Y], sums, step);
}

/* Fills the op's sums and totals. Each target's slope is the loss's along its cross entropy, over beta. */
static void judge_pairs(const Call *call, const Head *h, float *slopes)
{
    const int32_t *spans = call->values[PREFERENCE_SPANS].data;
    const float *reference = call->values[PREFERENCE_REFERENCE].data;
    float *sums = call->values[PREFERENCE_SUMS].data;
    double totals[TOTAL_COUNT] = {0};
    for (int64_t s = 0, first = 0; s < call->values[PREFERENCE_SPANS].rows; s += 2) {
        int64_t middle = targets_before(call->values[HEAD_LOSS_ROWS], spans[2 * s + 1]);
        int64_t end = targets_before(call->values[HEAD_LOSS_ROWS], spans[2 * s + 3]);
        sums[s] = (float)-sum_of(h->losses, first, middle);
        sums[s + 1] = (float)-sum_of(h->losses, middle, end);
        float terms[TOTAL_COUNT] = {[TOTAL_HITS] = h->training ? 0 : (float)sum_of(h->hits, first, middle),
                                    [TOTAL_CHOSEN_TARGETS] = (float)(middle - first)};
        float slope = judge_pair(terms, 1, sums + s, reference + s, call->attrs->preference.beta);
        for (int i = 0; i < TOTAL_COUNT; i++)
            totals[i] += terms[i];
        for (; first < end; first++)
            slopes[first] = first < middle ? slope : -slope;
    }
    store_totals(call->values[Y], totals, call->values[HEAD_LOSS_STEP].data);
}

void cpu_preference_loss(Launch *launch, const Call *call)
{
    Head h;
    take_head(launch, call, &h);
    View dx = call->gradients[X], rows = call->values[HEAD_LOSS_ROWS];
    float *slopes = scratch_take(&launch->scratch, DTYPE_F32, 1, rows.rows).data;
    float *buffer = scratch_take(&launch->scratch, DTYPE_F32, 1, dx.cols).data;
    if (only_sizing(launch))
        return;
    const StepScalars *step = call->values[HEAD_LOSS_STEP].data;
    float weight = step->loss_weight * step->loss_scale * call->attrs->preference.beta;
    bool scales_rows = h.training && !sweeps_twice(call);
    sweep(launch, call, &h, scales_rows ? &(Weights){weight} : NULL);
    judge_pairs(call, &h, slopes);
    if (sweeps_twice(call))
        sweep(launch, call, &h, &(Weights){weight, slopes});
    for (int64_t t = 0; scales_rows && t < rows.rows; t++) {
        int32_t row = ((const int32_t *)rows.data)[t];
        launch->simd->scale(buffer, load_row(launch->simd, dx, row, buffer), slopes[t], dx.cols);
        store_row(launch->simd, dx, row, buffer);
    }
}

void cpu_class_loss(Launch *launch, const Call *call)
{
    View x = call->values[X], dx = call->gradients[X];
    float *buffer = scratch_take(&launch->scratch, DTYPE_F32, 1, x.cols).data;
    if (only_sizing(launch))
        return;
    const StepScalars *step = call->values[CLASS_LOSS_STEP].data;
    const int32_t *ids = call->values[CLASS_LOSS_IDS].data;
    float gradient_weight = step->loss_weight * step->loss_scale;
    double sums[TOTAL_COUNT] = {0};
    for (int64_t row = 0; row < x.rows; row++) {
        float *logits = result_row(dx, row, buffer);
        launch->simd->widen(logits, view_at(x, row, 0), x.dtype, x.cols);
        sums[TOTAL_LOSS] +=
            smoothed_cross_entropy(launch->simd, logits, x.cols, ids[row], call->attrs->smoothing,
                                   view_exists(dx) ? &gradient_weight : NULL);
    }
    store_totals(call->values[Y], sums, step);
}
