/* From runs to report.html. */
#pragma once

#include "tools/report/report.h"
#include "tools/train/stages/load.h"

/* A new run for report_write(): the keys of `summary`, the plan's memory profile, and `metrics`, which may be
 * null. Unless the summary has a "method", the label is the method with its switches, as --methods spells it.
 * It takes over neither argument, and outlives `compiled`. */
json_t *report_entry(const CompiledRun *compiled, const json_t *summary, json_t *metrics);

/* For commands that do not train: writes the page on `runs` into --out, which it makes; with no --out,
 * nothing. A training result's report is left alone, with a note, unless --overwrite. A user's own page is
 * never replaced. */
Status report_save(const Options *options, const json_t *runs, const Reporter *reporter);

/* Writes the profile's trace, if there is one, wherever report_save() has written a report. */
void report_save_trace(const LoadedRun *loaded);

/* Writes the page on one run to `path`. Its log may be of any length, and is null before the first step. */
Status report_training(const CompiledRun *compiled, const json_t *summary, const char *log_path,
                       const char *path);
