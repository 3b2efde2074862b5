/* A resumed run keeps the options that it was started with, whatever their defaults are now. */
#pragma once

#include "tools/train/stages/machine.h"

/* Gives a run that resumes each recorded option that decides its result and that the user left out. Every
 * rank of a run that trains or evaluates calls it, before anything is resolved, and gets what rank 0 finds.
 */
Status adopt_recorded_options(Options *options, const Process *process, const Reporter *reporter);
