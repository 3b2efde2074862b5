/* One training step after another, on a loaded job. */
#pragma once

#include "optim/loss_scale.h"
#include "tools/job/job.h"

typedef struct {
    int64_t step, total_steps; /* from 1 */
    double loss, gradient_norm, learning_rate;
    int64_t input_tokens, targets;
    double seconds;
    double loss_scale;
    bool skipped; /* its fp16 gradient overflowed, so only the data moved on */
} StepResult;

/* Sums over the steps that a speed is taken from. */
typedef struct {
    double tokens, targets, seconds;
} Timing;

static inline void timing_add(Timing *timing, const StepResult *step)
{
    timing->tokens += (double)step->input_tokens;
    timing->targets += (double)step->targets;
    timing->seconds += step->seconds;
}

typedef struct {
    Job *job;
    Batches *batches;
    int64_t total_steps;

    /* With the tensors that evolve, these are all that one step leaves to the next. */
    LossScale scaling;
    int64_t updates; /* the steps that were not skipped, by which Adam and the schedule count */

    Run run;        /* of the micro-batch that was uploaded last */
    bool fed_ahead; /* that is the coming step's first */
} Stepper;

Stepper stepper_create(Job *job, Batches *batches, int64_t total_steps);

/* Takes the step at `index`, from 0. Its loss is the mean over all its targets, however they are split. With
 * `feed_ahead`, the next step's first micro-batch is uploaded while the device works, so no other program may
 * run before that step. */
Status stepper_step(Stepper *stepper, int64_t index, bool feed_ahead, StepResult *result);

/* What the step that gave `s` leaves no way on from, or null. */
const char *stepper_fault(const Stepper *stepper, const StepResult *s);

/* Fails, naming the layer, if the step that gave `last` leaves no way on. */
Status stepper_check(const Stepper *stepper, const StepResult *last);
