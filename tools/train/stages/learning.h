/* Whether a run learned anything. */
#pragma once

#include "tools/train/stages/evaluate.h"
#include "tools/train/stages/step.h"

typedef struct {
    double first, recent; /* the loss of step 1, and a moving mean; NAN where they are not known */
} LossTrend;

void trend_add(LossTrend *trend, const StepResult *step);

/* Warns if a run of `steps` has ended above its starting loss, or no better than chance.
 * `held_out` is the evaluation of its result, or null, and `before` that of step 0. Every rank calls it. */
Status learning_check(const Stepper *stepper, int64_t steps, LossTrend trend, const Evaluation *held_out,
                      const Evaluation *before);
