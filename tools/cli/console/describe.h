/* A run in words and tables, for every command that shows one. */
#pragma once

#include "tools/cli/console/console.h"
#include "tools/cli/console/table.h"
#include "tools/train/setup.h"

/* A line each for the model, method, batch, device and memory. */
void print_overview(const CompiledRun *compiled, const Machine *machine);
void print_memory_table(const CompiledRun *compiled, const Measured *measured); /* null before a run */

/* setup_load(), after showing the plan if it is too large. */
Status load_or_explain(Setup *setup);

Path data_size_text(DatasetCounts counts, const Classes *classes);
void print_lost_targets(FILE *to, const Settings *settings, const Data *data); /* a line, if any are lost */

/* Of a summary: "128 tokens" or "32 x 32 pixels"; and "4 x 128 tokens" or "4 images of 32 x 32 pixels". */
Path example_text(const json_t *summary);
Path batch_text(const json_t *summary, double examples);

/* Of the "eval_" keys in a summary or a line of metrics.jsonl, as in "loss 0.3120, accuracy 91.50%". */
Path held_out_text(const json_t *object);

void print_reference_progress(void *context, int64_t done_pairs, int64_t total_pairs);

/* The summary's "profile", if it has one. `step` is what to call a step. */
void print_profile(FILE *to, const json_t *summary, const char *step);
