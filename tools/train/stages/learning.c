#include "tools/train/stages/learning.h"

#include <math.h>
#include <stdlib.h>

#include "tools/train/stages/feed.h"

void learning_add_step(TrainState *state, const StepResult *step)
{
    int64_t span = MIN(MAX(step->total_steps / 10, 2), MIN(step->step, 100));
    if (step->step == 1)
        state->first_loss = step->loss;
    state->recent_loss = isfinite(state->recent_loss)
                             ? state->recent_loss + (step->loss - state->recent_loss) / (double)span
                             : step->loss;
}

/* By more than rounding and a converged model's drift explain. */
static bool is_clearly_above(double loss, double start)
{
    return !(loss <= 1.05 * start + 0.05);
}

/* The sum of the losses of this rank's examples of the first step, with today's weights. */
static Status replay_first_step(Job *job, Batches *batches, StepCounts counts, double *sum)
{
    feed_step_scalars(job, (StepScalars){.loss_weight = 1, .loss_scale = 1});
    for (int32_t micro = 0; micro < counts.micro_batches; micro++) {
        Run run;
        double loss;
        TRY(lockstep_agree(job, feed_micro_batch(job, batches, 0, micro, &run)));
        run.accumulate = false;
        executor_run(job->executor, job->compiled->forward, &run);
        TRY(read_scalar(job, job->compiled->model.loss, &loss));
        *sum += loss;
    }
    return STATUS_OK;
}

/* Batches differ, so the log only raises the suspicion. The first step's own examples then decide. */
static Status judge_rise(Job *job, Batches *batches, const TrainState *s, bool *rose)
{
    double noise = s->step < 5 ? 2 : 1; /* so few batches make no mean */
    if (!isfinite(s->first_loss) || !is_clearly_above(s->recent_loss, noise * s->first_loss))
        return STATUS_OK;
    StepCounts counts;
    double own = 0, loss = 0;
    TRY(batches_step_counts(batches, 0, &counts));
    TRY(replay_first_step(job, batches, counts, &own));
    double *all = host_zeroed(job->options.ranks.count, sizeof own);
    Status status = peers_gather(job->peers, &own, sizeof own, all);
    for (int rank = 0; rank < job->options.ranks.count; rank++)
        loss += all[rank] / (double)counts.targets;
    free(all);
    *rose = status == STATUS_OK && is_clearly_above(loss, s->first_loss);
    if (*rose)
        report_warning(job->reporter,
                       "the run ended above its starting loss: on the first step's examples it went from "
                       "%.3f to %.3f. Try a lower --lr",
                       s->first_loss, loss);
    return status;
}

/* Adds to `shares` [classes] the share of the examples that each has. */
static Status count_classes(const Job *job, const Dataset *dataset, double *shares)
{
    BatchOptions options = batch_options(&job->options);
    options.grad_accum = options.ranks = 1;
    options.shuffle = false;
    Batches *batches = batches_open(dataset, &options);
    int64_t steps = 0;
    double each = 1 / (double)dataset_counts(dataset).examples;
    Status status = batches_count_steps(batches, 1, &steps);
    for (int64_t step = 0; status == STATUS_OK && step < steps; step++) {
        Batch batch = {0};
        status = batches_get(batches, step, 0, 0, &batch);
        for (int32_t i = 0; status == STATUS_OK && i < batch.targets; i++)
            shares[batch.target_ids[i]] += each;
    }
    batches_close(batches);
    return status;
}

#define CHANCE_REMEDY "Check the labels, or try more --epochs or another --lr"

/* Chance is to name the commonest class every time. */
static void judge_accuracy(const Job *job, double accuracy, double chance)
{
    if (accuracy < fmin(chance + 0.2 * (1 - chance), 3 * chance))
        report_warning(job->reporter,
                       "the run ended near chance: its held-out accuracy is %.1f%%, and always naming the "
                       "commonest class gets %.1f%%. " CHANCE_REMEDY,
                       100 * accuracy, 100 * chance);
}

static double surprise(double probability)
{
    return probability > 0 ? -probability * log(probability) : 0;
}

/* Chance is to answer with the classes' shares. Smoothed labels have a loss that no answer gets below. */
static void judge_loss(const Job *job, double loss, const double *shares, int32_t classes)
{
    double smoothing = job->options.label_smoothing, spread = smoothing / classes, chance = 0;
    for (int32_t i = 0; i < classes; i++)
        chance += surprise((1 - smoothing) * shares[i] + spread);
    double least = surprise(1 - smoothing + spread) + (classes - 1) * surprise(spread);
    if (loss > chance - 0.1 * (chance - least))
        report_warning(job->reporter,
                       "the run ended near chance: its training loss is %.3f, and guessing by the classes' "
                       "shares gets %.3f. " CHANCE_REMEDY,
                       loss, chance);
}

static Status judge_chance(const Job *job, const TrainingData *data, const TrainState *s, const Evaluation *e)
{
    int32_t classes = job->compiled->config.classes;
    double *shares = host_zeroed(classes, sizeof *shares), commonest = 0;
    Status status = count_classes(job, data->held_out ? data->held_out : data->examples, shares);
    for (int32_t i = 0; i < classes; i++)
        commonest = fmax(commonest, shares[i]);
    if (status == STATUS_OK && data->held_out)
        judge_accuracy(job, e->accuracy, commonest);
    else if (status == STATUS_OK)
        judge_loss(job, s->recent_loss, shares, classes);
    free(shares);
    return status;
}

Status learning_judge(Job *job, const TrainingData *data, const TrainState *state, const Evaluation *held_out)
{
    if (data->held_out && !isfinite(state->eval_loss))
        report_warning(job->reporter, "the held-out loss is not finite; try a lower --lr");
    bool rose = false;
    TRY(judge_rise(job, data->batches, state, &rose));
    return !rose && config_classifies(&job->source.config)
               ? ON_RANK_0(job, judge_chance(job, data, state, held_out))
               : STATUS_OK;
}
