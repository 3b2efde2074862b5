/* The weights that an optimizer's kernel updates, and how they are rounded. */
#pragma once

#include "engine/base/random.h"
#include "engine/call.h"

typedef struct {
    View working, exact; /* the same, if there is no master */
    bool stochastic;
    uint64_t key;  /* of this step's rounding */
    int64_t first; /* within the parameter */
} Weights;

/* Those of a call's slice or tensor `number`. `origins` may be null. */
SCALAR Weights weights_to_update(View working, View master, const uint64_t *origins, int64_t number,
                                 int32_t step)
{
    Weights w = {working, view_exists(master) ? master : working, origins && working.dtype != DTYPE_F32, 0,
                 0};
    if (w.stochastic) {
        w.key = random_fold(origins[2 * number], (uint64_t)step);
        w.first = (int64_t)origins[2 * number + 1];
    }
    return w;
}
