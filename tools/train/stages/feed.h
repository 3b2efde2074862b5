/* Batches onto the device. */
#pragma once

#include "tools/job/job.h"

/* Uploads those of a batch's arrays that the model reads, and returns the run that goes with them. `step`
 * keys the tokens' random numbers. Images' pixels are left to the job's image feed. */
Run feed_batch(Job *job, const Batch *batch, int64_t step);

/* The same, pixels included, for this rank's part of one micro-batch of a training step, whose gradients add
 * to those of the ones before it. */
Status feed_micro_batch(Job *job, Batches *batches, int64_t step, int32_t micro_batch, Run *run);

void feed_step_scalars(Job *job, StepScalars scalars);

/* Waits for the device, and reads one fp32 number. */
Status read_scalar(Job *job, Tensor tensor, double *value);
