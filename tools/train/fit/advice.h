/* What to say of a run that does not fit. */
#pragma once

#include "tools/train/stages/compile.h"

/* Fails with STATUS_NO_FIT if the plan is over the machine's budget. The message lists the options that would
 * help, each with the size of its own real plan. */
Status check_fit(const CompiledRun *compiled, const Machine *machine);
