/* The head and its loss, a chunk of targets at a time, so that tokens x vocabulary never exists. Each
 * chunk's logits turn into their own gradient in place, and go straight back through the head. The
 * class loss is the same on logits that do exist. */
#include <math.h>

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

/* The same for cap x tanh(logit / cap). The row holds those until the end, since they give the slopes. */
static float capped_cross_entropy(const Simd *simd, float *logits, int64_t count, int32_t target, float cap,
                                  const float *weight)
{
    float terms[RUN];
    for (int64_t at = 0; at < count; at += RUN) {
        int64_t size = MIN(RUN, count - at);
        simd->scale(terms, logits + at, 1 / cap, size);
        simd->activate(terms, NULL, terms, ACTIVATION_TANH, size);
        simd->scale(logits + at, terms, cap, size);
    }
    float peak = simd->max(logits, count), chosen = logits[target], inverse = 1 / cap;
    double sum = 0;
    for (int64_t at = 0; at < count; at += RUN)
        sum += simd->exp_shifted(terms, logits + at, peak, MIN(RUN, count - at));
    for (int64_t at = 0; weight && at < count; at += RUN) {
        int64_t size = MIN(RUN, count - at);
        float *run = logits + at;
        simd->exp_shifted(terms, run, peak, size);
        simd->scale(terms, terms, (float)(*weight / sum), size);
        if (target >= at && target < at + size)
            terms[target - at] -= *weight;
#pragma omp simd
        for (int64_t i = 0; i < size; i++)
            run[i] = terms[i] * (1 - run[i] * inverse * run[i] * inverse);
    }
    return (float)(log(sum) + ((double)peak - chosen));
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

static void store_loss(View y, double sum, const StepScalars *step)
{
    float *loss = y.data;
    *loss = (float)(sum * step->loss_weight + (y.add ? *loss : 0));
}

static void gather_rows(View to, View from, const int32_t *rows)
{
    for (int64_t i = 0; view_exists(from) && i < to.rows; i++)
        copy_view(view_rows(to, i, 1), view_rows(from, rows[i], 1));
}

/* The head on a chunk's buffers. Its y and dy are the same logits. */
static Linear take_chunk(Launch *launch, const Call *call, const View *d_part, bool training)
{
    const View *part = call->values + HEAD_LOSS_PART;
    View x = call->values[X];
    int64_t vocabulary = part[PART_WEIGHT].rows;
    int64_t rows = MIN(chunk_rows(vocabulary), call->values[HEAD_LOSS_ROWS].rows);
    Linear head = {
        {.attrs = &call->attrs->linear, .rows = rows, .parts = part, .d_parts = d_part, .part_count = 1},
        .dy_may_round = x.dtype == DTYPE_BF16};
    head.of.x = scratch_take(&launch->scratch, x.dtype, rows, x.cols);
    head.of.y = head.of.dy = scratch_take(&launch->scratch, DTYPE_F32, rows, vocabulary);
    head.of.low = scratch_take(&launch->scratch, x.dtype, rows, part[PART_DOWN].rows);
    head.of.keys = scratch_take(&launch->scratch, DTYPE_U64, rows, 1);
    if (view_exists(call->gradients[X]))
        head.of.dx = scratch_take(&launch->scratch, x.dtype, rows, x.cols);
    linear_take_workspace(launch, &head, training);
    return head;
}

/* Returns the summed loss of the head.of.rows targets from `first`. */
static double run_chunk(const Launch *launch, const Call *call, Linear head, int64_t first, float *losses,
                        const float *weight)
{
    const int32_t *rows = view_at(call->values[HEAD_LOSS_ROWS], first, 0);
    const int32_t *ids = view_at(call->values[HEAD_LOSS_IDS], first, 0);
    head.of.x.rows = head.of.y.rows = head.of.dy.rows = head.of.low.rows = head.of.keys.rows =
        head.of.dx.rows = head.of.rows;
    gather_rows(head.of.x, call->values[X], rows);
    gather_rows(head.of.keys, call->values[HEAD_LOSS_KEYS], rows);
    linear_forward(launch, &head);
    float cap = call->attrs->linear.logit_cap;
#pragma omp parallel for num_threads(threads_for(launch, head.of.y))
    for (int64_t i = 0; i < head.of.rows; i++) {
        float *logits = view_at(head.of.y, i, 0);
        losses[i] = cap > 0 ? capped_cross_entropy(launch->simd, logits, head.of.y.cols, ids[i], cap, weight)
                            : cross_entropy(launch->simd, logits, head.of.y.cols, ids[i], weight);
    }
    if (weight)
        linear_backward(launch, &head);

    double sum = 0;
    for (int64_t i = 0; i < head.of.rows; i++) {
        sum += losses[i];
        if (view_exists(head.of.dx))
            copy_view(view_rows(call->gradients[X], rows[i], 1), view_rows(head.of.dx, i, 1));
    }
    return sum;
}

void cpu_head_loss(Launch *launch, const Call *call)
{
    View d_part[PART_SLOTS];
    bool training = view_exists(call->gradients[X]);
    for (int slot = 0; slot < PART_SLOTS; slot++) {
        d_part[slot] = call->gradients[HEAD_LOSS_PART + slot];
        training |= view_exists(d_part[slot]);
    }
    Linear head = take_chunk(launch, call, d_part, training);
    float *losses = scratch_take(&launch->scratch, DTYPE_F32, 1, head.of.rows).data;
    if (only_sizing(launch))
        return;

    const StepScalars *step = call->values[HEAD_LOSS_STEP].data;
    int64_t targets = call->values[HEAD_LOSS_ROWS].rows, chunk = head.of.rows, first = 0;
    zero_view_parallel(launch, call->gradients[X]);
    float gradient_weight = step->loss_weight * step->loss_scale;
    double sum = 0;
    do { /* once even with no target, which zeroes the gradients that are not added to */
        head.of.rows = MIN(chunk, targets - first);
        sum += run_chunk(launch, call, head, first, losses, training ? &gradient_weight : NULL);
        for (int slot = 0; slot < PART_SLOTS; slot++)
            d_part[slot].add = true;
        first += chunk;
    } while (first < targets);
    store_loss(call->values[Y], sum, step);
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
    double sum = 0;
    for (int64_t row = 0; row < x.rows; row++) {
        float *logits = result_row(dx, row, buffer);
        launch->simd->widen(logits, view_at(x, row, 0), x.dtype, x.cols);
        sum += smoothed_cross_entropy(launch->simd, logits, x.cols, ids[row], call->attrs->smoothing,
                                      view_exists(dx) ? &gradient_weight : NULL);
    }
    store_loss(call->values[Y], sum, step);
}
