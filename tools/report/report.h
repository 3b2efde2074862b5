/* report.html: one offline page, with inline SVG, on one run or on several side by side. */
#pragma once

#include "data/json.h"
#include "engine/plan.h"

#define REPORT_FILE "report.html"

/* A new object that says what a program of a plan holds, node by node, and which tensors are largest at its
 * peak. It is JSON so that it can come from another process, and its size is bounded. */
json_t *report_profile(const Plan *plan, const Program *program);

/* A new array for a run's "metrics", from a metrics.jsonl of any length: neighbouring lines are averaged as
 * they are read. A line that is not JSON is skipped. */
Status report_read_metrics(const char *path, json_t **metrics);

/* Writes the page atomically. `runs` is an array of objects, each with summary.json's keys, and:
 *     "method"           its label
 *     "memory_profile"   from report_profile()
 *     "metrics"          an array of lines as in metrics.jsonl; absent where nothing ran
 *     "classes", "confusion"   a classifier's last evaluation, as in the JSON of `heft eval`; optional
 *     "seq-len", "batch-size", "image-size" or "layers"   what sets it apart in a sweep; optional
 *     "switches"  what was added to the method to make it fit; optional
 *     "error"     why it did not run; it may then lack every key but "method" */
Status report_write(const char *path, const char *title, const json_t *runs);
