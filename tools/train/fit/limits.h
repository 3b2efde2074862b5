/* How far a run could grow within a budget, and how many GPUs it needs. Every other option stays as it is. A
 * real plan shows that each answer fits, and another that the next one does not. */
#pragma once

#include "tools/train/stages/compile.h"

/* 0 where nothing fits. The second is not for images. */
int64_t find_max_batch(const CompiledRun *run, int64_t budget);
int64_t find_max_seq_len(const CompiledRun *run, int64_t budget);

typedef struct {
    int ranks; /* 0 where no number is enough */
    Zero zero; /* the lowest stage that fits on so many */
    int64_t predicted, host;
} MinGpus;

MinGpus find_min_gpus(const CompiledRun *run, int64_t budget);

/* Such as "--gpus 4 --zero 3". */
Path min_gpus_flags(int ranks, Zero zero);
