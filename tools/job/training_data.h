/* What a run trains on, what it holds out, and how many steps it takes. */
#pragma once

#include "tools/train/setup.h"

typedef struct {
    const Dataset *examples, *held_out; /* the job's; the second may be null */
    Batches *batches;
    int64_t total_steps;
} TrainingData;

/* For a planned job that is not loaded yet. Close `data`, which starts zeroed, whatever this returns. */
Status training_data_open(Job *job, TrainingData *data);
void training_data_close(TrainingData *data);

/* Whether the held-out loss is due after `step`, from 1. */
bool training_data_evaluates_after(const TrainingData *data, const Options *options, int64_t step);
