#include "tools/train/stages/step.h"

#include <math.h>

#include "optim/schedule.h"
#include "tools/train/stages/diagnose.h"
#include "tools/train/stages/feed.h"
#include "tools/train/stages/ranks.h"

Stepper stepper_create(Job *job, Batches *batches, int64_t total_steps)
{
    return (Stepper){job, batches, total_steps, loss_scale_create(job->compiled->model.recipe.dtype)};
}

/* Queues a step's micro-batches, and behind them the next step's first, so that the host reads and uploads it
 * while the device works. */
static Status queue_step(Stepper *stepper, int64_t index, StepCounts counts, bool feed_ahead)
{
    Job *job = stepper->job;
    for (int32_t micro = 0; micro < counts.micro_batches; micro++) {
        Status fed = micro > 0 || !stepper->fed_ahead
                         ? feed_micro_batch(job, stepper->batches, index, micro, &stepper->run)
                         : STATUS_OK;
        TRY(job->image_feed ? lockstep_agree(job, fed) : fed); /* one rank's images may have gone */
        executor_run(job->executor, compiled_program(job->compiled, micro, counts), &stepper->run);
    }
    /* This step has updated the weights, so a failure is left for the next to meet. */
    stepper->fed_ahead = index + 1 < stepper->total_steps && feed_ahead &&
                         feed_micro_batch(job, stepper->batches, index + 1, 0, &stepper->run) == STATUS_OK;
    return STATUS_OK;
}

Status stepper_step(Stepper *stepper, int64_t index, bool feed_ahead, StepResult *result)
{
    Job *job = stepper->job;
    const Options *o = &job->options;
    double start = seconds_now();
    profile_begin_step(job->profile, index + 1);
    double rate = o->lr * schedule_factor((Schedule)o->schedule, stepper->updates,
                                                 o->warmup_steps, stepper->total_steps);
    float scale = stepper->scaling.scale;
    StepCounts counts;
    TRY(batches_step_counts(stepper->batches, index, &counts));
    feed_step_scalars(job, (StepScalars){1.0f / (float)counts.targets, (float)rate,
                                         (int32_t)(stepper->updates + 1), scale});
    TRY(queue_step(stepper, index, counts, feed_ahead));
    double loss, squared_norm;
    TRY(read_scalar(job, job->compiled->model.loss, &loss));
    TRY(read_scalar(job, job->compiled->squared_norm, &squared_norm));
    profile_end_step(job->profile);
    *result = (StepResult){index + 1, stepper->total_steps, loss,           sqrt(squared_norm) / scale,
                           rate,      counts.tokens,        counts.targets, seconds_now() - start,
                           scale};
    if (isfinite(squared_norm)) {
        stepper->updates++;
        loss_scale_note_success(&stepper->scaling);
    } else {
        result->skipped = isfinite(loss) && loss_scale_back_off(&stepper->scaling);
    }
    return STATUS_OK;
}

const char *stepper_fault(const Stepper *stepper, const StepResult *s)
{
    if (!isfinite(s->loss))
        return "the loss is not finite";
    if (s->skipped)
        return s->step == stepper->total_steps && stepper->updates == 0
                   ? "every step was skipped for a gradient that is not finite"
                   : NULL;
    if (isfinite(s->gradient_norm))
        return NULL;
    return stepper->scaling.dynamic ? "the gradient is not finite at any loss scale"
                                    : "the gradient is not finite";
}

Status stepper_check(const Stepper *stepper, const StepResult *last)
{
    const char *fault = stepper_fault(stepper, last);
    if (!fault)
        return STATUS_OK;
    Status status = diagnose_step(stepper->job, stepper->batches, last->step - 1);
    status_describe("step %lld: %s, so no result was saved. %s", (long long)last->step, fault,
                    status_message());
    return status;
}
