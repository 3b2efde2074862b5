/* What OP_PREFERENCE_LOSS makes of a pair, on every back end. */
#pragma once

#include <math.h>

#include "engine/call.h"

/* The parts of either loss of a head, or their gradients. */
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
