/* What a run records of its steps: the lines of metrics.jsonl, and the summary's keys for them. */
#pragma once

#include "tools/train/stages/evaluate.h"
#include "tools/train/stages/step.h"

/* New objects. */
json_t *metrics_step_line(const Stepper *stepper, const StepResult *step);
json_t *metrics_evaluation_line(int64_t step, const Evaluation *evaluation);

/* Adds to a finished run's summary "steps", "loss", "tokens_per_second" for text, "examples_per_second" for a
 * classifier, and in fp16 "skipped_steps". The timed steps are those after a process's first, which also
 * pages memory in. */
void metrics_summarise(json_t *summary, const Stepper *stepper, double last_loss, Timing timed);
