/* What changes from step to step: the learning rate, by transformers' schedules, and the loss scale. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/base/dtype.h"

typedef enum { SCHEDULE_COSINE, SCHEDULE_LINEAR, SCHEDULE_CONSTANT } Schedule;

/* The share of the peak rate for the step at `index`, from 0, of `total`. A warm-up rises from 0. */
double schedule_factor(Schedule schedule, int64_t index, int64_t warmup, int64_t total);

/* Dynamic loss scaling. fp16 gradients would underflow, so the loss is multiplied by nearly the largest
 * factor that does not overflow. That is found by trial: an update does nothing if the gradient norm is not
 * finite. */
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
