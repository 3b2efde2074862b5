#include "tools/train/stages/learning.h"

#include <math.h>

#include "tools/train/stages/task.h"

void trend_add(LossTrend *trend, const StepResult *step)
{
    int64_t span = MIN(MAX(step->total_steps / 10, 2), MIN(step->step, 100));
    if (step->step == 1)
        trend->first = step->loss;
    trend->recent =
        isfinite(trend->recent) ? trend->recent + (step->loss - trend->recent) / (double)span : step->loss;
}

/* By more than rounding and a converged model's drift explain. */
static bool is_clearly_above(double loss, double start)
{
    return !(loss <= 1.05 * start + 0.05);
}

/* The loss on the first step's examples, with the weights as they are now. */
static Status replay_first_step(const LoadedRun *loaded, Batches *batches, double *loss)
{
    StepCounts counts;
    TRY(batches_step_counts(batches, 0, &counts));
    feed_step_scalars(loaded, (StepScalars){.loss_weight = 1, .loss_scale = 1});
    double sum = 0;
    for (int32_t micro = 0; micro < counts.micro_batches; micro++) {
        Run run;
        double own;
        TRY(ranks_agree(loaded->machine->communicator, feed_micro_batch(loaded, batches, 0, micro, &run)));
        run.accumulate = false;
        TRY(executor_run(loaded->executor, loaded->compiled->forward, &run));
        TRY(read_scalar(loaded, loaded->compiled->model.loss, &own));
        TRY(ranks_add_up(loaded->machine->communicator, own, &sum));
    }
    *loss = sum / (double)counts.terms;
    return STATUS_OK;
}

Status learning_check(const Stepper *stepper, int64_t steps, LossTrend trend, const Evaluation *held_out,
                      const Evaluation *before)
{
    const LoadedRun *loaded = stepper->loaded;
    const Settings *s = loaded->settings;
    if (held_out && !isfinite(held_out->loss))
        report_warning(s->reporter, "the held-out loss is not finite; try a lower --lr");
    else if (held_out && before->targets > 0 && isfinite(before->loss) &&
             is_clearly_above(held_out->loss, before->loss))
        report_warning(
            s->reporter,
            "training raised the held-out loss from %.3f to %.3f; try a lower --lr, or fewer steps",
            before->loss, held_out->loss);

    /* Batches differ, so the log only raises the suspicion. The first step's own examples then decide. */
    double noise = steps < 5 ? 2 : 1; /* so few batches make no mean */
    if (isfinite(trend.first) && is_clearly_above(trend.recent, noise * trend.first)) {
        double loss;
        TRY(replay_first_step(loaded, stepper->timetable->batches, &loss));
        if (is_clearly_above(loss, trend.first)) {
            report_warning(s->reporter,
                           "the run ended above its starting loss: on the first step's examples it went from "
                           "%.3f to %.3f. Try a lower --lr",
                           trend.first, loss);
            return STATUS_OK;
        }
    }
    return s->task->check_learning ? ON_RANK_0(loaded->machine->communicator, NULL,
                                               s->task->check_learning(loaded, trend.recent, held_out))
                                   : STATUS_OK;
}
