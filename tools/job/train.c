#include "tools/job/train.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "tools/job/checkpoint/identity.h"
#include "tools/job/checkpoint/shelf.h"
#include "tools/job/checkpoint/start.h"
#include "tools/job/fitting/advice.h"
#include "tools/job/profile/trace.h"
#include "tools/job/result/metrics.h"
#include "tools/job/result/report.h"
#include "tools/job/result/summary.h"
#include "tools/job/training_data.h"
#include "tools/job/untrained.h"

struct Trainer {
    Job *job;
    const TrainObserver *observer;
    TrainingData data;
    Output output; /* open on rank 0 alone */
    json_t *identity;
    Start start;

    Stepper stepper;
    TrainState state;
    StepResult last_step; /* these two are this process's */
    Evaluation evaluation;
    int64_t saved_step; /* of the newest checkpoint in --out, or 0 */
    bool diverged;
};

static Status open_out(Trainer *t)
{
    TRY(output_open(t->job, &t->output));
    /* A new run needs no data to know what is in its way. */
    return start_may_resume(&t->job->options) ? STATUS_OK : start_check_out(t->job, &t->start);
}

static Status choose_start(Trainer *t)
{
    Job *job = t->job;
    TRY(job_check_fit(job));
    TRY(ON_RANK_0(job, open_out(t)));
    TRY(training_data_open(job, &t->data));
    t->identity = identity_create(job, t->data.total_steps);
    return start_choose(job, t->identity, &t->start);
}

static Status check_out(const Trainer *t)
{
    TRY(start_check_out(t->job, &t->start));
    TRY(output_clear_draft(t->job));
    return start_check_room(t->job, &t->start, t->data.total_steps);
}

static void note_odd_options(const Trainer *t)
{
    const Options *o = &t->job->options;
    const Reporter *reporter = t->job->reporter;
    if (o->warmup_steps.integer >= t->data.total_steps)
        report_note(reporter, "--warmup-steps covers all %lld steps, so the rate never reaches --lr",
                    (long long)t->data.total_steps);
    int64_t saves = o->save_every.integer, evaluations = o->eval_every.integer;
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
    t->saved_step = t->start.kept_step;
    t->stepper.updates = t->state.updates;
    t->stepper.scaling.scale = t->state.scaling.scale;
    t->stepper.scaling.good_steps = t->state.scaling.good_steps;
    report_note(t->job->reporter, "resuming %s, after step %lld of %lld", checkpoint->folder.text,
                (long long)t->state.step, (long long)t->data.total_steps);
    return checkpoint_restore(checkpoint, t->job);
}

static Status prepare_out(Trainer *t)
{
    const Checkpoint *checkpoint = &t->start.checkpoint;
    TRY(output_make(t->job, &t->output));
    TRY(check_out(t)); /* again, since a download can take hours */
    TRY(output_prepare(t->job, checkpoint->json ? checkpoint->folder.text : NULL, &t->output));
    return shelf_clear_after(t->job, t->start.kept_step, t->start.from_newest);
}

static Status prepare(Trainer *t)
{
    Job *job = t->job;
    TRY(ON_RANK_0(job, check_out(t)));
    note_odd_options(t);
    TRY(identity_check_ranks(job));
    TRY(identity_add_weights(job, t->identity));
    TRY(job_load(job));
    t->stepper = stepper_create(job, t->data.batches, t->data.total_steps);
    if (t->start.checkpoint.json)
        TRY(restore(t));
    if (job->blueprint->model.recipe.lora && !config_classifies(&job->source.config))
        TRY(ON_RANK_0(job, note_untrained_tokens(job, t->data.examples)));
    return ON_RANK_0(job, prepare_out(t));
}

static bool is_due(const Option *every, int64_t step)
{
    return every->integer > 0 && step % every->integer == 0;
}

static Status record_step(Trainer *t, const StepResult *s)
{
    TRY(output_log(&t->output, metrics_step_line(&t->stepper, s)));
    t->last_step = *s;
    t->state.step = s->step;
    t->state.loss = s->loss;
    t->state.evaluated = false;
    t->state.eval_loss = NAN;
    if (s->step > t->start.checkpoint.state.step + 1) /* a process's first step also pages memory in */
        timing_add(&t->state.timed, s);
    if (t->observer->on_step)
        t->observer->on_step(t->observer->context, s);
    return STATUS_OK;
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
    return output_log(&t->output, metrics_evaluation_line(step, &t->evaluation));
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

static Path saved_path(const Trainer *t)
{
    return shelf_path(t->job->options.out.text, t->saved_step);
}

static Status save(Trainer *t)
{
    if (t->saved_step == t->state.step)
        return STATUS_OK;
    t->state.updates = t->stepper.updates;
    t->state.scaling = t->stepper.scaling;
    TRY(batches_examples_before(t->data.batches, t->state.step, &t->state.examples));
    TRY(ON_RANK_0(t->job, shelf_save(t->job, &t->output, t->identity, &t->state)));
    t->saved_step = t->state.step;
    if (t->observer->on_checkpoint)
        t->observer->on_checkpoint(t->observer->context, saved_path(t).text);
    return STATUS_OK;
}

/* Old checkpoints go only once a step has shown the newest to be sound, or no step is left to show it. */
static Status prune_if_saved(const Trainer *t, int64_t step)
{
    return step > 0 && step == t->saved_step ? ON_RANK_0(t->job, shelf_prune(t->job)) : STATUS_OK;
}

static Status take_step(Trainer *t)
{
    int64_t index = t->state.step;
    StepResult step;
    TRY(stepper_step(&t->stepper, index,
                     !training_data_evaluates_after(&t->data, &t->job->options, index + 1), &step));
    TRY(record_step(t, &step));
    t->diverged = stepper_check(&t->stepper, &step) != STATUS_OK;
    TRY(t->diverged ? STATUS_FAILED : prune_if_saved(t, index));
    TRY(evaluate_if_due(t));
    if (is_due(&t->job->options.save_every, step.step))
        TRY(save(t));
    return trainer_steps_left(t) > 0 ? lockstep_stop(t->job, t->observer->stop) : STATUS_OK;
}

static void add_results(const Trainer *t, json_t *summary)
{
    const TrainState *s = &t->state;
    json_object_update(summary, t->identity);
    Stepper taken = t->stepper;
    taken.total_steps = s->step;
    metrics_summarise(summary, &taken, s->loss, s->timed);
    if (t->data.held_out)
        json_object_set_new(summary, "eval_loss", json_finite(s->eval_loss));
    if (t->job->tally) {
        json_object_set_new(summary, "eval_accuracy", json_real(t->evaluation.accuracy));
        tally_summarise(t->job->tally, t->job->source.classes, summary);
    }
    int64_t best = shelf_best(t->job);
    if (best > 0)
        json_object_set_new(summary, "best_step", json_integer(best));
}

static Status finish_out(const Trainer *t, json_t *summary)
{
    add_results(t, summary);
    TRY(job_report_training(t->job, summary, t->output.log_path.text,
                            output_draft(t->job, REPORT_FILE).text));
    trace_write(t->job->profile, output_draft(t->job, TRACE_FILE).text, t->job->reporter);
    return output_finish(t->job, &t->output, summary);
}

static Status finish(Trainer *t, TrainResult *result)
{
    TRY(prune_if_saved(t, t->state.step));
    if (t->data.held_out)
        TRY(evaluate_in_full(t));
    TRY(ON_RANK_0(t->job, output_save(t->job)));
    TRY(job_summarise_run(t->job, &result->measured, &result->summary));
    return ON_RANK_0(t->job, finish_out(t, result->summary));
}

static Status save_and_stop(Trainer *t, Status request)
{
    TRY(save(t));
    status_describe(
        "stopped after step %lld of %lld, and saved %s. To go on, run the same command with --resume",
        (long long)t->state.step, (long long)t->data.total_steps, saved_path(t).text);
    return request;
}

/* Adds to a failure's message what is left of the run. */
static void name_checkpoint(const Trainer *t)
{
    /* The weights that one step saved are those with which the next diverged. */
    int64_t good = t->diverged && job_leads(t->job) ? shelf_newest(t->job, t->state.step - 2) : 0;
    if (good > 0)
        status_describe("%s\nThe last good checkpoint is %s", status_message(),
                        shelf_path(t->job->options.out.text, good).text);
    else if (t->saved_step > 0)
        status_describe("%s\nThe last checkpoint is %s%s", status_message(), saved_path(t).text,
                        t->diverged ? "" : "; --resume goes on from it");
}

/* What follows a stop or a failure, once training has begun. */
static Status conclude(Trainer *t, Status status)
{
    if (status == STATUS_INTERRUPTED || status == STATUS_TERMINATED)
        status = save_and_stop(t, status);
    if (status == STATUS_FAILED)
        name_checkpoint(t);
    return status;
}

Status trainer_open(Job *job, const TrainObserver *observer, Trainer **opened)
{
    Trainer *t = *opened = host_zeroed(1, sizeof *t);
    *t = (Trainer){job, observer};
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
    json_decref(t->identity);
    output_close(&t->output);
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
               ? FAIL_USAGE("this run has finished already: its result is in %s", t->job->options.out.text)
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
    return save(t);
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
