/* How many devices like its own a job needs. */
#pragma once

#include "tools/train/setup.h"

typedef struct {
    int ranks; /* 0 where no number is enough */
    int zero;  /* the lowest stage that fits on so many */
    int64_t predicted, host;
} Fewest;

/* With every option of a rank as it is, but for --zero. A real plan shows that so many fit, and others that
 * one fewer do not. */
Fewest job_fewest_ranks(const Job *job);

/* Such as "--gpus 4 --zero 3". */
Path fewest_flags(Fewest fewest);
