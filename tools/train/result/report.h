/* From jobs to report.html. */
#pragma once

#include "tools/report/report.h"
#include "tools/train/setup.h"

/* A new run for report_write(): the keys of `summary`, the profile of a planned job, and `metrics`, which may
 * be null. Unless the summary has a "method", the label is the method with its switches, as --methods spells
 * it. Neither argument is taken over, and the run outlives the job. */
json_t *job_report_run(const Job *job, const json_t *summary, json_t *metrics);

/* For `plan` and `measure`: writes the page on `runs` into --out, which it makes; with no --out, nothing. The
 * report of a training result there is left alone, with a note, unless --overwrite. A user's own page is
 * never replaced. */
Status job_report_save(const Options *options, const json_t *runs, const Reporter *reporter);

/* For `train`: writes the page on one run to `path`. Its log may be of any length. */
Status job_report_training(const Job *job, const json_t *summary, const char *log_path, const char *path);

/* Writes the profile's trace, if there is one, wherever job_report_save() has written a report. */
void job_trace_save(const Job *job);
