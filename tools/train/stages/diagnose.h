/* Finds where a step's numbers stop being finite. */
#pragma once

#include "tools/train/stages/load.h"

/* Runs `step` of `batches` again, with the StepScalars that are on the device, and reads back what each node
 * writes. It always fails: the message names the first layer and tensor that are not finite, their rank, and
 * a remedy. Every rank calls it, and gets the same message. */
Status diagnose_step(const LoadedRun *loaded, Batches *batches, int64_t step);
