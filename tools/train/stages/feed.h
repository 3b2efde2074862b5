/* Batches onto the device. */
#pragma once

#include "tools/train/stages/load.h"

/* One micro-batch of a pass over some examples. */
typedef struct {
    const Examples *examples;
    Batches *batches;
    int64_t step; /* from 0; it keys the random numbers */
    int32_t micro_batch;
    bool training;
    bool is_last; /* no batch follows */
} BatchPlace;

/* Uploads those of a batch's arrays that the model reads, and returns the run that goes with them. */
Run feed_tokens(const LoadedRun *loaded, const Batch *batch, int64_t step);

/* The same in the task's own way, which may overwrite `batch`. */
Status feed_batch(const LoadedRun *loaded, BatchPlace place, Batch *batch, Run *run);

/* Uploads this rank's part of a training step's micro-batch, whose gradients add to the earlier ones'. */
Status feed_micro_batch(const LoadedRun *loaded, Batches *batches, int64_t step, int32_t micro_batch,
                        Run *run);

/* Shares the status of feeding, where one rank may fail alone, as when its images have gone. */
Status feed_agree(const LoadedRun *loaded, Status fed);

void feed_step_scalars(const LoadedRun *loaded, StepScalars scalars);

/* Waits for the device, and reads one fp32 number. */
Status read_scalar(const LoadedRun *loaded, Tensor tensor, double *value);

/* The same for the loss and the totals beside it. Those that the loss op lacks are 0. */
Status read_totals(const LoadedRun *loaded, double totals[TOTAL_COUNT]);
