/* One launch of a trial's kernel, in hostile memory. */
#pragma once

#include "kernels/check/check.h"

typedef enum {
    MODE_OVERWRITE, /* with the workspace of exactly these rows */
    MODE_ADD,       /* to what may accumulate, with the workspace of a larger capacity */
    MODE_IN_PLACE,  /* the main result over the input that the descriptor names */
    MODE_ADJACENT,  /* a linear's weights lie end to end, as do its other parameters and the gradients */
    MODE_ADJACENT_ADD,
    MODE_COUNT
} Mode;

bool mode_applies(Mode mode, const Problem *p, bool backward);

/* Results and the workspace start as NaNs, and NaNs surround every operand. Backward gets only the values
 * that the descriptor keeps. The results must be within tolerance, and no other byte may change. */
Status launch_and_judge(const Trial *trial, Device *device, bool backward, Mode mode, uint64_t *digest);
