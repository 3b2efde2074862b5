/* One training step after another, on a loaded run. */
#pragma once

#include "optim/schedule.h"
#include "tools/train/stages/load.h"

/* A run's batches in order, and how many steps it takes. */
typedef struct {
    const Settings *settings;
    const Data *data;
    Batches *batches;
    int64_t total_steps, warmup_steps;
} Timetable;

/* It borrows both stages. Close `timetable`, which starts zeroed, whatever this returns. */
Status timetable_open(const Settings *settings, const Data *data, Timetable *timetable);
void timetable_close(Timetable *timetable);

/* Whether the held-out loss is due after `step`, by which the run has taken `examples`. Step 0 is its start.
 */
bool evaluates_after(const Timetable *timetable, int64_t step, int64_t examples);

typedef struct {
    int64_t step, total_steps; /* from 1 */
    int64_t examples;          /* taken so far, over all epochs */
    double loss, gradient_norm, learning_rate;
    double totals[TOTAL_COUNT]; /* the loss op's; beyond the loss, only if the task logs them */
    int64_t own_examples;       /* this step's */
    double smoothed_loss;       /* a moving mean, which the trainer adds */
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
    const LoadedRun *loaded;
    const Timetable *timetable;

    /* With the tensors that evolve, these are all that one step leaves to the next. */
    LossScale scaling;
    int64_t updates; /* the steps that were not skipped, by which Adam and the schedule count */

    Run run;        /* of the micro-batch that was uploaded last */
    bool fed_ahead; /* that is the coming step's first. Clear it if another program runs in between */
} Stepper;

Stepper stepper_create(const LoadedRun *loaded, const Timetable *timetable);

/* Takes the step at `index`, from 0. Its loss is the mean over all its targets or pairs, however they are
 * split. Unless an evaluation is due, the next step's first micro-batch is uploaded while the device works.
 */
Status stepper_step(Stepper *stepper, int64_t index, StepResult *result);

/* Why training cannot go on after that step; or null. */
const char *stepper_fault(const Stepper *stepper, const StepResult *step);

/* Fails, naming the layer, if there is such a fault. */
Status stepper_check(const Stepper *stepper, const StepResult *step);

/* A new line for metrics.jsonl. */
json_t *stepper_log_line(const Stepper *stepper, const StepResult *step);

/* Adds what the task logs of a step beside its loss. */
void stepper_log_scores(const Stepper *stepper, const StepResult *step, json_t *object);

/* Adds "steps", "loss", the speeds, and with fp16 "skipped_steps". */
void stepper_summarise(const Stepper *stepper, int64_t steps, double last_loss, Timing timed,
                       json_t *summary);
