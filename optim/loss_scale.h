/* Dynamic loss scaling. fp16's gradients would underflow, so they are multiplied by nearly the most that does
 * not overflow, which is found by trial: an update does nothing if the gradient's norm is not finite. */
#pragma once

#include <stdbool.h>

#include "engine/base/dtype.h"

typedef struct {
    bool dynamic;
    float scale;        /* for StepScalars: a power of two */
    int32_t good_steps; /* since it last changed */
} LossScale;

/* For gradients in `dtype`. Any but fp16 keeps a scale of 1. */
LossScale loss_scale_create(Dtype dtype);

/* After a step whose gradient was finite. */
void loss_scale_note_success(LossScale *scaling);

/* After one whose gradient was not. Returns false if there is no lower scale left to try. */
bool loss_scale_back_off(LossScale *scaling);
