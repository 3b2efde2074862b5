#include "tools/train/stages/step.h"

#include <math.h>
#include <string.h>

#include "tools/train/stages/diagnose.h"
#include "tools/train/stages/task.h"

Status timetable_open(const Settings *s, const Data *data, Timetable *t)
{
    BatchOptions options = batch_options(s);
    *t = (Timetable){s, data, batches_open(data->main.dataset, &options), s->options.steps};
    if (!t->total_steps)
        TRY(batches_count_steps(t->batches, s->options.epochs, &t->total_steps));
    t->warmup_steps =
        MAX(s->options.warmup_steps, (int64_t)ceil(s->options.warmup_ratio * (double)t->total_steps));
    return STATUS_OK;
}

void timetable_close(Timetable *t)
{
    batches_close(t->batches);
}

bool evaluates_after(const Timetable *t, int64_t step, int64_t examples)
{
    int64_t every = t->settings->options.eval_every;
    bool due = every == EVERY_EPOCH ? examples % dataset_counts(t->data->main.dataset).examples == 0
                                    : every > 0 && step % every == 0;
    return t->data->held_out.dataset && (due || step == t->total_steps);
}

Stepper stepper_create(const LoadedRun *loaded, const Timetable *timetable)
{
    return (Stepper){loaded, timetable, loss_scale_create(loaded->compiled->model.recipe.dtype)};
}

/* Queues a step's micro-batches, and behind them the next step's first, so that the host reads and uploads it
 * while the device works. */
static Status queue_step(Stepper *stepper, int64_t index, StepCounts counts, int64_t examples)
{
    const LoadedRun *loaded = stepper->loaded;
    const Timetable *t = stepper->timetable;
    for (int32_t micro = 0; micro < counts.micro_batches; micro++) {
        bool is_fed = micro == 0 && stepper->fed_ahead;
        TRY(feed_agree(loaded, is_fed ? STATUS_OK
                                      : feed_micro_batch(loaded, t->batches, index, micro, &stepper->run)));
        TRY(executor_run(loaded->executor, compiled_program(loaded->compiled, micro, counts), &stepper->run));
    }
    /* This step has updated the weights, so a failure is left for the next to meet. */
    stepper->fed_ahead = index + 1 < t->total_steps && !evaluates_after(t, index + 1, examples) &&
                         feed_micro_batch(loaded, t->batches, index + 1, 0, &stepper->run) == STATUS_OK;
    return STATUS_OK;
}

Status stepper_step(Stepper *stepper, int64_t index, StepResult *result)
{
    const LoadedRun *loaded = stepper->loaded;
    const Options *o = &loaded->settings->options;
    const Timetable *t = stepper->timetable;
    double start = seconds_now();
    profile_begin_step(loaded->profile, index + 1);
    double rate = o->lr * schedule_factor(o->schedule, stepper->updates, t->warmup_steps, t->total_steps);
    float scale = stepper->scaling.scale;
    StepCounts counts;
    int64_t examples;
    TRY(batches_step_counts(t->batches, index, &counts));
    TRY(batches_examples_before(t->batches, index, &examples));
    examples += counts.examples;
    feed_step_scalars(loaded,
                      (StepScalars){1.0f / (float)counts.terms, (float)rate, (int32_t)(stepper->updates + 1),
                                    scale, 1.0f / (float)counts.filled_batches});
    TRY(queue_step(stepper, index, counts, examples));
    double totals[TOTAL_COUNT] = {0}, squared_norm;
    TRY(loaded->settings->task->step_scores ? read_totals(loaded, totals)
                                            : read_scalar(loaded, loaded->compiled->model.loss, totals));
    TRY(read_scalar(loaded, loaded->compiled->squared_norm, &squared_norm));
    profile_end_step(loaded->profile);
    *result = (StepResult){.step = index + 1,
                           .total_steps = t->total_steps,
                           .examples = examples,
                           .own_examples = counts.examples,
                           .loss = totals[TOTAL_LOSS],
                           .gradient_norm = sqrt(squared_norm) / scale,
                           .learning_rate = rate,
                           .input_tokens = counts.tokens,
                           .targets = counts.targets,
                           .seconds = seconds_now() - start,
                           .loss_scale = scale};
    memcpy(result->totals, totals, sizeof totals);
    if (isfinite(squared_norm)) {
        stepper->updates++;
        loss_scale_note_success(&stepper->scaling);
    } else {
        result->skipped = isfinite(result->loss) && loss_scale_back_off(&stepper->scaling);
    }
    return STATUS_OK;
}

const char *stepper_fault(const Stepper *stepper, const StepResult *s)
{
    if (!isfinite(s->loss))
        return "the loss is not finite";
    if (s->skipped)
        return s->step == s->total_steps && stepper->updates == 0
                   ? "every step was skipped for a gradient that is not finite"
                   : NULL;
    if (isfinite(s->gradient_norm))
        return NULL;
    return stepper->scaling.dynamic ? "the gradient is not finite at any loss scale"
                                    : "the gradient is not finite";
}

Status stepper_check(const Stepper *stepper, const StepResult *s)
{
    const char *fault = stepper_fault(stepper, s);
    if (!fault)
        return STATUS_OK;
    Status status = diagnose_step(stepper->loaded, stepper->timetable->batches, s->step - 1);
    status_describe("step %lld: %s, so no result was saved. %s", (long long)s->step, fault, status_message());
    return status;
}

void stepper_log_scores(const Stepper *stepper, const StepResult *s, json_t *object)
{
    const Task *task = stepper->loaded->settings->task;
    if (task->step_scores)
        json_object_update_new(object, task->step_scores(s->totals, s->own_examples));
}

json_t *stepper_log_line(const Stepper *stepper, const StepResult *s)
{
    json_t *line = json_pack("{s:I, s:o, s:o, s:f, s:I, s:f}", "step", (json_int_t)s->step, "loss",
                             json_finite(s->loss), "grad_norm", json_finite(s->gradient_norm), "lr",
                             s->learning_rate, "tokens", (json_int_t)s->targets, "seconds", s->seconds);
    stepper_log_scores(stepper, s, line);
    if (stepper->scaling.dynamic)
        json_object_set_new(line, "loss_scale", json_real(s->loss_scale));
    if (s->skipped)
        json_object_set_new(line, "skipped", json_true());
    return line;
}

static void add_speed(json_t *summary, const char *unit, double count, double seconds)
{
    if (unit)
        json_object_set_new(summary, path_format("%s_per_second", unit).text,
                            seconds > 0 ? json_real(count / seconds) : json_null());
}

void stepper_summarise(const Stepper *stepper, int64_t steps, double last_loss, Timing timed, json_t *summary)
{
    const Task *task = stepper->loaded->settings->task;
    json_object_set_new(summary, "steps", json_integer(steps));
    json_object_set_new(summary, "loss", json_finite(last_loss));
    add_speed(summary, task->token_unit, timed.tokens, timed.seconds);
    add_speed(summary, task->target_unit, timed.targets, timed.seconds);
    if (stepper->scaling.dynamic)
        json_object_set_new(summary, "skipped_steps", json_integer(steps - stepper->updates));
}
