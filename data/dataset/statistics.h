/* What was cut or dropped on the way into a dataset, and the warnings about it. */
#pragma once

#include "data/dataset/dataset.h"
#include "data/examples/encoder.h"

typedef struct {
    int64_t examples, lost_targets;
    int32_t needed_seq_len; /* to keep every lost target */
    Location first;
} OutcomeCount;

/* Empty when zeroed. */
typedef struct {
    OutcomeCount outcomes[OUTCOME_COUNT];
    int64_t unknown_tokens; /* among those kept */
    int64_t other_splits;   /* records that were left out for their "split" */
} ReadStatistics;

void statistics_add(ReadStatistics *statistics, const Encoder *encoder, Encoded encoded);

/* Gives the warnings, and ends the writing of the dataset, which `at` names. Fails if it has no example. */
Status statistics_finish(const ReadStatistics *statistics, const DatasetOptions *options, const Location *at,
                         Dataset *dataset);
