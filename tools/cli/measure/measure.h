/* `heft measure`: a design's trials, one process at a time. This process opens no device, unless it is
 * a launcher's task: it then is a rank of the only trial. */
#pragma once

#include "tools/cli/measure/design.h"

typedef struct {
    const Reporter *reporter; /* gets each note once, however many runs make it */

    /* `metric` is a line as in metrics.jsonl. */
    void (*on_start)(const char *label, int64_t index, int64_t count);
    void (*on_metric)(const char *label, const json_t *metric, int64_t total_steps);
} MeasureObserver;

/* Runs the trials, and writes the report into --out. `result` is a new object, even if the report then fails:
 *     "runs"    an object a row, with "method", what is varied, and a summary's keys (summary.h, metrics.h).
 *               One that did not finish has "error", and its plan's keys if it got so far.
 *     "slopes"  with --slope, an object a method: "method", and the bytes a parameter, "planned" and
 *               "measured". Each is null unless every depth gave a figure.
 * It is null, and this fails, where no trial could run for a fault that is not the methods', or a launcher's
 * trial failed. Of a launcher's tasks, only the first gets one. `job` is as in trial_conduct(). */
Status measure(const Design *design, const MeasureObserver *observer, json_t **result, Job **job);

/* A run's number, or NAN. */
double run_number(const json_t *run, const char *key);
double run_bytes(const json_t *run, const char *key); /* in its "memory" */
