#include "tools/train/trainer.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "tools/train/checkpoint/identity.h"
#include "tools/train/checkpoint/saver.h"
#include "tools/train/fit/advice.h"
#include "tools/train/stages/learning.h"
#include "tools/train/result/metrics.h"
#include "tools/train/result/summary.h"
#include "tools/train/tasks/train_tokens.h"
#include "tools/job/training_data.h"
#include "tools/train/result/warnings.h"

struct Trainer {
    Job *job;
    const TrainObserver *observer;
    TrainingData data;
    Start start;
    Saver saver;

    Stepper stepper;
    TrainState state;
    StepResult last_step; /* these two are this process's */
    Evaluation evaluation;
    bool diverged;
};

static Status choose_start(Trainer *t)
{
    Job *job = t->job;
    TRY(job_check_fit(job));
    TRY(saver_open(&t->saver, &t->start));
    TRY(training_data_open(job, &t->data));
    t->saver.identity = identity_create(job, t->data.total_steps);
    return start_choose(job, t->saver.identity, &t->start);
}

static void note_odd_options(const Trainer *t)
{
    const Options *o = &t->job->options;
    const Reporter *reporter = t->job->reporter;
    if (o->warmup_steps >= t->data.total_steps)
        report_warning(reporter, "--warmup-steps covers all %lld steps, so the rate never reaches --lr",
                       (long long)t->data.total_steps);
    int64_t saves = o->save_every, evaluations = o->eval_every;
    if (t->data.held_out && saves > 0 && (evaluations == 0 || saves % evaluations != 0))
        report_note(
            reporter,
            "only a checkpoint that was evaluated can be kept as the best; --eval-every %lld evaluates each",
            (long long)saves);
}

static Status restore(Trainer *t)
{
    const Checkpoint *checkpoint = &t->start.checkpoint;
    t->state = checkpoint->state;
    int64_t examples;
    TRY(batches_examples_before(t->data.batches, t->state.step, &examples));
    if (examples != t->state.examples || t->state.step > t->data.total_steps)
        return FAIL("%s: its place in the data does not match its step; resume with the heft that saved it",
                    checkpoint->folder.text);
    t->state.temporary = false;
    t->stepper.updates = t->state.updates;
    t->stepper.scaling.scale = t->state.scaling.scale;
    t->stepper.scaling.good_steps = t->state.scaling.good_steps;
    report_note(t->job->reporter, "resuming %s, after step %lld of %lld", checkpoint->folder.text,
                (long long)t->state.step, (long long)t->data.total_steps);
    warnings_restore(t->job->reporter, json_member(checkpoint->json, "warnings"));
    return checkpoint_restore(checkpoint, t->job);
}

static Status prepare(Trainer *t)
{
    Job *job = t->job;
    TRY(saver_check(&t->saver, &t->start));
    note_odd_options(t);
    TRY(identity_check_ranks(job));
    TRY(identity_add_weights(job, t->saver.identity));
    TRY(train_tokens_choose(job, t->data.examples));
    TRY(job_load(job));
    t->stepper = stepper_create(job, t->data.batches, t->data.total_steps);
    if (t->start.checkpoint.json)
        TRY(restore(t));
    return saver_prepare(&t->saver, &t->start);
}

static bool is_due(const Option *every, int64_t step)
{
    return every->integer > 0 && step % every->integer == 0;
}

static void record_step(Trainer *t, const StepResult *s)
{
    run_log_add(&t->saver.output.log, metrics_step_line(&t->stepper, s));
    t->last_step = *s;
    t->state.step = s->step;
    t->state.updates = t->stepper.updates;
    t->state.scaling = t->stepper.scaling;
    t->state.loss = s->loss;
    learning_add_step(&t->state, s);
    t->state.evaluated = false;
    t->state.eval_loss = NAN;
    if (s->step > t->start.checkpoint.state.step + 1) /* a process's first step also pages memory in */
        timing_add(&t->state.timed, s);
    if (t->observer->on_step)
        t->observer->on_step(t->observer->context, s);
}

static Status evaluate(Trainer *t)
{
    int64_t step = t->state.step;
    if (t->state.evaluated)
        return STATUS_OK;
    t->stepper.fed_ahead = false; /* an evaluation overwrites the inputs */
    TRY(job_evaluate_until(t->job, t->data.held_out, t->observer->stop, &t->evaluation));
    t->state.evaluated = true;
    t->state.eval_loss = t->evaluation.loss;
    if (t->observer->on_evaluation)
        t->observer->on_evaluation(t->observer->context, step, &t->evaluation);
    run_log_add(&t->saver.output.log, metrics_evaluation_line(step, &t->evaluation));
    return STATUS_OK;
}

static Status evaluate_if_due(Trainer *t)
{
    int64_t step = t->state.step;
    return step > 0 && training_data_evaluates_after(&t->data, &t->job->options, step) ? evaluate(t)
                                                                                       : STATUS_OK;
}

/* A run that was resumed after an evaluation has only the loss of it. */
static Status evaluate_in_full(Trainer *t)
{
    TRY(evaluate(t));
    return config_classifies(&t->job->source.config) && !t->job->tally
               ? job_evaluate(t->job, t->data.held_out, &t->evaluation)
               : STATUS_OK;
}

/* Old checkpoints go only once a step has shown the newest to be sound, or no step is left to show it. */
static Status prune_if_saved(Trainer *t, int64_t step)
{
    return step > 0 && step == t->saver.step ? saver_prune(&t->saver) : STATUS_OK;
}

/* A gradient that is not finite changes no weight, so those of the step before are still there. They are
 * saved before the step is run again to find the cause. */
static Status diverge(Trainer *t, const StepResult *step)
{
    t->diverged = true;
    Path left = saver_salvage(&t->saver, &t->state, true, true);
    record_step(t, step);
    Status status = stepper_check(&t->stepper, step);
    status_describe("%s%s", status_message(), left.text);
    return status;
}

static Status take_step(Trainer *t)
{
    int64_t index = t->state.step;
    TRY(saver_watch(&t->saver, &t->state));
    StepResult step;
    TRY(stepper_step(&t->stepper, index,
                     !training_data_evaluates_after(&t->data, &t->job->options, index + 1), &step));
    if (stepper_fault(&t->stepper, &step))
        return diverge(t, &step);
    record_step(t, &step);
    TRY(prune_if_saved(t, index));
    TRY(evaluate_if_due(t));
    if (is_due(&t->job->options.save_every, step.step))
        TRY(saver_save(&t->saver, &t->state, true));
    return trainer_steps_left(t) > 0 ? lockstep_stop(t->job, t->observer->stop) : STATUS_OK;
}

static void add_results(const Trainer *t, json_t *summary)
{
    const TrainState *s = &t->state;
    json_object_update(summary, t->saver.identity);
    Stepper taken = t->stepper;
    taken.total_steps = s->step;
    metrics_summarise(summary, &taken, s->loss, s->timed);
    if (t->data.held_out)
        json_object_set_new(summary, "eval_loss", json_finite(s->eval_loss));
    if (t->job->tally) {
        json_object_set_new(summary, "eval_accuracy", json_real(t->evaluation.accuracy));
        class_metrics_summarise(t->job->tally, t->job->source.classes, summary);
    }
}

static Status finish(Trainer *t, TrainResult *result)
{
    Job *job = t->job;
    TRY(prune_if_saved(t, t->state.step));
    if (t->data.held_out)
        TRY(evaluate_in_full(t));
    TRY(saver_save_weights(&t->saver));
    if (learning_judge(job, &t->data, &t->state, &t->evaluation) != STATUS_OK) {
        TRY(lockstep_failed_together(job) ? STATUS_OK : STATUS_FAILED);
        report_warning(job->reporter, "cannot check what the run learned: %s", status_message());
    }
    TRY(warnings_gather(job));
    TRY(job_summarise_run(job, &result->measured, &result->summary));
    add_results(t, result->summary);
    TRY(saver_finish(&t->saver, result->summary, trainer_steps_left(t) == 0));
    result->measured.peak =
        json_integer_value(json_member(json_member(result->summary, "memory"), "measured"));
    return STATUS_OK;
}

/* What follows a stop or a failure, once training has begun. */
static Status conclude(Trainer *t, Status status)
{
    if (status == STATUS_OK || t->diverged)
        return status;
    if (status == STATUS_INTERRUPTED || status == STATUS_TERMINATED)
        return saver_stop(&t->saver, &t->state, status);
    Path cause = path_format("%s", status_message());
    Path left = saver_salvage(&t->saver, &t->state, lockstep_failed_together(t->job), false);
    return FAIL("%s%s", cause.text, left.text);
}

Status trainer_open(Job *job, const TrainObserver *observer, Trainer **opened)
{
    Trainer *t = *opened = host_zeroed(1, sizeof *t);
    *t = (Trainer){job, observer, .state = {.first_loss = NAN, .recent_loss = NAN},
                   .saver = {job, observer->stop, observer->on_checkpoint, observer->context, &t->data}};
    TRY(choose_start(t));
    if (t->start.finished)
        return STATUS_OK;
    TRY(prepare(t));
    if (observer->on_start)
        observer->on_start(observer->context, dataset_counts(t->data.examples), t->data.total_steps);
    return conclude(t, evaluate_if_due(t)); /* one that a stop cut short */
}

void trainer_close(Trainer *t)
{
    if (!t)
        return;
    start_close(&t->start);
    saver_close(&t->saver);
    training_data_close(&t->data);
    free(t);
}

int64_t trainer_steps_left(const Trainer *t)
{
    return t->start.finished ? 0 : t->data.total_steps - t->state.step;
}

Status trainer_step(Trainer *t)
{
    assert(trainer_steps_left(t) > 0);
    return conclude(t, take_step(t));
}

static Status check_loaded(const Trainer *t)
{
    return t->start.finished
               ? FAIL_USAGE("this run has finished already: its result is in %s", t->job->options.out)
               : STATUS_OK;
}

static Status check_trained(const Trainer *t)
{
    TRY(check_loaded(t));
    return t->state.step > 0 ? STATUS_OK : FAIL_USAGE("there is nothing to save before the first step");
}

Status trainer_evaluate(Trainer *t)
{
    TRY(check_loaded(t));
    if (!t->data.held_out)
        return FAIL_USAGE("this run has no held-out data; start it with --eval-data or --eval-split");
    return conclude(t, evaluate_in_full(t));
}

Status trainer_checkpoint(Trainer *t)
{
    TRY(check_trained(t));
    return saver_save(&t->saver, &t->state, false);
}

Status trainer_finish(Trainer *t, TrainResult *result)
{
    *result = (TrainResult){.was_finished = t->start.finished, .summary = json_incref(t->start.summary)};
    if (result->was_finished)
        return STATUS_OK;
    TRY(check_trained(t));
    return conclude(t, finish(t, result));
}

json_t *trainer_progress(const Trainer *t)
{
    const TrainState *s = &t->state;
    json_t *progress = t->start.summary    ? json_copy(t->start.summary)
                       : t->last_step.step ? metrics_step_line(&t->stepper, &t->last_step)
                       : s->step           ? json_pack("{s:o}", "loss", json_finite(s->loss))
                                           : json_object();
    json_object_set_new(progress, "step", json_integer(t->data.total_steps - trainer_steps_left(t)));
    json_object_set_new(progress, "steps", json_integer(t->data.total_steps));
    if (s->evaluated)
        json_object_set_new(progress, "eval_loss", json_finite(s->eval_loss));
    if (s->evaluated && t->job->tally)
        json_object_set_new(progress, "eval_accuracy", json_real(t->evaluation.accuracy));
    return progress;
}

Status job_train(Job *job, const TrainObserver *observer, TrainResult *result)
{
    Trainer *trainer;
    *result = (TrainResult){0};
    Status status = trainer_open(job, observer, &trainer);
    while (status == STATUS_OK && trainer_steps_left(trainer) > 0)
        status = trainer_step(trainer);
    if (status == STATUS_OK)
        status = trainer_finish(trainer, result);
    trainer_close(trainer);
    return status;
}
