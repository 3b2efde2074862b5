#include "tools/cli/measure/trial.h"

#include "tools/train/stages/evaluate.h"
#include "tools/train/fit/outlook.h"
#include "tools/launch/launch.h"
#include "tools/train/result/metrics.h"
#include "tools/train/result/summary.h"
#include "data/size_text.h"
#include "tools/train/tasks/train_tokens.h"
#include "tools/job/training_data.h"
#include "tools/report/report.h"

typedef struct {
    TrialListener *listen;
    void *context;
    Job *job;
    TrainingData data;
} Runner;

/* Releases `value`. */
static Status send(const Runner *r, const char *key, json_t *value)
{
    Status status = launch_leads() ? r->listen(r->context, key, value) : STATUS_OK;
    json_decref(value);
    return status;
}

static Status send_key(const Runner *r, const char *key, json_t *value)
{
    return send(r, "run", json_pack("{s:o}", key, value));
}

static void send_note(void *runner, Message message)
{
    send(runner, message.warns ? "warning" : "note", json_text(message.text));
}

static void send_progress(void *runner, const char *what, int64_t done, int64_t total)
{
    send(runner, "progress", json_pack("[o, I, I]", json_text(what), (json_int_t)done, (json_int_t)total));
}

/* Layers that differ, as in their windows, repeat their pattern. */
static void set_depth(Config *config, int32_t layers)
{
    for (int32_t layer = config->layers; layer < layers; layer++)
        config->attention[layer] = config->attention[layer % config->layers];
    config->layers = layers;
}

static Status send_traffic(const Runner *r)
{
    Work work = job_work(r->job);
    int64_t bytes = work_sent_bytes(&work);
    work_free(&work);
    return send_key(r, "exchanged_bytes", json_integer(bytes));
}

static Status plan(Runner *r, int32_t layers)
{
    Job *job = r->job;
    if (layers > 0) {
        set_depth(&job->source.config, layers);
        job->random_weights = true;
    }
    TRY(job_plan(job, (GenerationSize){0}));
    TRY(send(r, "run", job_summary(job, NULL)));
    TRY(send_key(r, "random_weights", json_boolean(job->random_weights)));
    if (job->peers)
        TRY(send_traffic(r));
    if (job_fits(job))
        return STATUS_OK;
    return FAIL_NO_FIT("too large: %s %s",
                       job->options.origin.memory == UNSET ? "the free memory is" : "--memory allows",
                       size_text(job->budget).text);
}

/* Step 0 is before any training. */
static Status evaluate(Runner *r, int64_t step)
{
    Evaluation evaluation;
    TRY(job_evaluate(r->job, r->data.held_out, &evaluation));
    TRY(send(r, "metric", metrics_evaluation_line(step, &evaluation)));
    if (evaluation.classified)
        TRY(send_key(r, step == 0 ? "eval_accuracy_before" : "eval_accuracy",
                     json_real(evaluation.accuracy)));
    return send_key(r, step == 0 ? "eval_loss_before" : "eval_loss", json_finite(evaluation.loss));
}

static Status take_steps(Runner *r)
{
    Job *job = r->job;
    Stepper stepper = stepper_create(job, r->data.batches, r->data.total_steps);
    StepResult last = {0};
    Timing timed = {0};
    for (int64_t step = 1; step <= stepper.total_steps; step++) {
        bool evaluates = training_data_evaluates_after(&r->data, &job->options, step);
        TRY(stepper_step(&stepper, step - 1, !evaluates, &last));
        if (step > 1)
            timing_add(&timed, &last);
        TRY(send(r, "metric", metrics_step_line(&stepper, &last)));
        TRY(stepper_check(&stepper, &last));
        if (evaluates)
            TRY(evaluate(r, step));
    }
    Measured measured;
    json_t *summary;
    Status status = job_summarise_run(job, &measured, &summary);
    metrics_summarise(summary, &stepper, last.loss, timed);
    if (job->tally)
        class_metrics_summarise(job->tally, job->source.classes, summary);
    Status sent = send(r, "run", summary);
    return status == STATUS_OK ? sent : status;
}

static Status run(Runner *r, const Trial *trial, const Reporter *reporter)
{
    TRY(job_open(&trial->options, COMMAND_MEASURE, reporter, &r->job));
    TRY(plan(r, trial->layers));
    TRY(training_data_open(r->job, &r->data));
    if (!r->job->random_weights)
        TRY(train_tokens_choose(r->job, r->data.examples));
    TRY(job_load(r->job));
    TRY(send(r, "start", json_integer(r->data.total_steps)));
    if (r->data.held_out)
        TRY(evaluate(r, 0));
    return take_steps(r);
}

/* It comes last, so that it is no part of the measured peak. */
static void send_memory_profile(const Runner *r)
{
    const CompiledRun *compiled = r->job->compiled;
    if (r->job->options.origin.out != UNSET && compiled && compiled->predicted > 0)
        send_key(r, "memory_profile", report_profile(&compiled->plan, compiled->step));
}

Status trial_conduct(const Trial *trial, TrialListener *listen, void *context, Job **job)
{
    Runner runner = {listen, context};
    Status status = run(&runner, trial, &(Reporter){send_note, send_progress, &runner});
    send_memory_profile(&runner);
    training_data_close(&runner.data);
    runner.job->reporter = NULL;
    *job = runner.job;
    return status;
}
