/* Adafactor's rule (see space.h). */
#pragma once

#include "kernels/common/adafactor.h"
#include "kernels/cuda/space.h"

#define FACTORED_TILE_WIDTH 256 /* a pack for each lane of a warp */
#define FACTORED_PER_LAUNCH 24  /* their table must fit in a kernel's 4 KB of parameters */

typedef struct {
    AdafactorStep *step;
    Scratch room; /* for each launch's tensors in turn */
} AdafactorSpace;

static inline AdafactorSpace take_adafactor_space(Scratch *scratch, const Call *call)
{
    AdafactorSpace space;
    space.step = (AdafactorStep *)scratch_take(scratch, DTYPE_BYTE, 1, sizeof(AdafactorStep)).data;
    space.room = take_factored_room(scratch, call, FACTORED_TILE_WIDTH, FACTORED_PER_LAUNCH);
    return space;
}

WORKSPACE_RULE(adafactor, take_adafactor_space(scratch, call))
