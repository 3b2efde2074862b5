/* What the ops of a head share on every back end, and what OP_PREFERENCE_LOSS makes of a pair. */
#pragma once

#include <math.h>

#include "engine/call.h"

/* The part of a head's op, or its gradients. */
static inline const View *head_part(const Call *call, const View *operands)
{
    return operands + call->slot_count - PART_SLOTS;
}

static inline bool trains_head(const Call *call)
{
    bool trains = false;
    for (int slot = 0; slot < PART_SLOTS; slot++)
        trains |= view_exists(head_part(call, call->gradients)[slot]);
    return trains;
}

/* Whether a loss's x is the targets' scores, since the head has run in pieces. */
static inline bool takes_scores(const Call *call)
{
    return !view_exists(head_part(call, call->values)[PART_WEIGHT]);
}

/* A pair's slope is known only after its last target. A frozen head's gradient is x's alone, whose rows can
 * take their slopes afterwards. A trained head's mixes the targets, so it takes a second sweep. So do scores,
 * whose sweep costs nothing. */
static inline bool sweeps_twice(const Call *call)
{
    return trains_head(call) || (takes_scores(call) && view_exists(call->gradients[X]));
}

/* Fills a target's rows of OP_HEAD_PIECE's results, from the softmax of the piece's own words and the
 * optional earlier one. */
SCALAR void fold_piece(float *score, float *all, const float *earlier, const float *own)
{
    float before[SOFTMAX_COLS] = {-INFINITY};
    for (int i = 0; earlier && i < SOFTMAX_COLS; i++)
        before[i] = earlier[i];
    bool leads = own[SOFTMAX_PEAK] > before[SOFTMAX_PEAK];
    float peak = all[SOFTMAX_PEAK] = leads ? own[SOFTMAX_PEAK] : before[SOFTMAX_PEAK];
    all[SOFTMAX_SUM] = before[SOFTMAX_SUM] * expf(before[SOFTMAX_PEAK] - peak) +
                       own[SOFTMAX_SUM] * expf(own[SOFTMAX_PEAK] - peak);
    all[SOFTMAX_CHOSEN] = before[SOFTMAX_CHOSEN] + own[SOFTMAX_CHOSEN];
    score[SCORE_HIT] = all[SOFTMAX_HIT] = leads ? own[SOFTMAX_HIT] : before[SOFTMAX_HIT];
    score[SCORE_LOSS] = logf(all[SOFTMAX_SUM]) + (peak - all[SOFTMAX_CHOSEN]);
}

/* How many of the targets' ascending rows lie before `token`. */
SCALAR int32_t targets_before(View rows, int32_t token)
{
    int32_t low = 0, high = (int32_t)rows.rows;
    while (low < high) {
        int32_t middle = low + (high - low) / 2;
        if (((const int32_t *)rows.data)[middle] < token)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Fills a pair's terms of the totals, each `stride` from the last, but for those that count tokens. It
 * returns the loss's slope along the rejected answer's reward, which is minus that along the chosen one's. */
SCALAR float judge_pair(float *terms, int64_t stride, const float *sums, const float *reference, float beta)
{
    float chosen = beta * (sums[0] - reference[0]), rejected = beta * (sums[1] - reference[1]);
    float margin = chosen - rejected, small = expf(-fabsf(margin));
    terms[TOTAL_LOSS * stride] = log1pf(small) + (margin > 0 ? 0 : -margin);
    terms[TOTAL_WINS * stride] = margin > 0 ? 1.0f : 0.0f;
    terms[TOTAL_CHOSEN_REWARD * stride] = chosen;
    terms[TOTAL_REJECTED_REWARD * stride] = rejected;
    return (margin > 0 ? small : 1) / (1 + small);
}
