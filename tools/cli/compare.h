/* Tables of plans. A row is a summary with dry_run_add_estimates()'s keys, "headroom", "method" and
 * "switches": what --fit would add to make it fit, which its options and memory include. A refused row has
 * only "method", "card", "fits" and "error". */
#pragma once

#include "tools/train/fit/search.h"

/* `heft plan` for several GPUs or --methods: a row for each method on each GPU. */
Status compare_plans(const Settings *settings, const Machine *machine);

/* A typo in an entry of --methods stops everything, where a combination that cannot work is only a row. */
Status check_methods(Path entries);

/* Starts a zeroed fitter on one entry, with settings whose goal `compares`. It fails if they are refused. */
Status start_fitter(const Settings *common, const char *entry, Fitter *fitter);

/* Fills a row for the `named` GPU, or else for the machine's device, and gives the settings chosen. */
Status plan_row(const Machine *machine, Fitter *fitter, const GpuSpec *named, Settings *settings,
                json_t *row);

/* With no --model, each row shows its "preset" in place of its GPU. */
void print_plans(const json_t *rows, const Options *options);
