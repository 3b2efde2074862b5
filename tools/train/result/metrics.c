#include "tools/train/result/metrics.h"

json_t *metrics_step_line(const Stepper *stepper, const StepResult *s)
{
    json_t *line = json_pack("{s:I, s:o, s:o, s:f, s:I, s:f}", "step", (json_int_t)s->step, "loss",
                             json_finite(s->loss), "grad_norm", json_finite(s->gradient_norm), "lr",
                             s->learning_rate, "tokens", (json_int_t)s->targets, "seconds", s->seconds);
    if (stepper->scaling.dynamic)
        json_object_set_new(line, "loss_scale", json_real(s->loss_scale));
    if (s->skipped)
        json_object_set_new(line, "skipped", json_true());
    return line;
}

json_t *metrics_evaluation_line(int64_t step, const Evaluation *e)
{
    json_t *line = json_pack("{s:I, s:o}", "step", (json_int_t)step, "eval_loss", json_finite(e->loss));
    if (e->classified)
        json_object_set_new(line, "eval_accuracy", json_real(e->accuracy));
    return line;
}

static json_t *speed(double count, double seconds)
{
    return seconds > 0 ? json_real(count / seconds) : json_null();
}

void metrics_summarise(json_t *summary, const Stepper *stepper, double last_loss, Timing timed)
{
    Task task = config_task(&stepper->job->source.config);
    json_object_set_new(summary, "steps", json_integer(stepper->total_steps));
    json_object_set_new(summary, "loss", json_finite(last_loss));
    if (task != TASK_IMAGE_CLASSES)
        json_object_set_new(summary, "tokens_per_second", speed(timed.tokens, timed.seconds));
    if (task != TASK_LANGUAGE)
        json_object_set_new(summary, "examples_per_second", speed(timed.targets, timed.seconds));
    if (stepper->scaling.dynamic)
        json_object_set_new(summary, "skipped_steps", json_integer(stepper->total_steps - stepper->updates));
}
