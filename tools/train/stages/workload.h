/* What a job's programs will be given, and so how large a batch they are planned for. */
#pragma once

#include "data/dataset/batches.h"
#include "models/config.h"
#include "tools/job/host_needs.h"
#include "tools/job/options/options.h"

#define PROMPT_CHUNK 256 /* tokens read at once, so that a long prompt costs cache and no more */

/* What generation reads at once, and all that it will hold. */
typedef struct {
    int32_t chunk, context;
} GenerationSize;

/* A walk through a run's batches. It is kept, since --fit and advice plan many times for one split. */
typedef struct {
    BatchOptions options;
    int64_t steps, epochs;
    BatchSize largest;
} BatchWalk;

typedef ARRAY(BatchWalk) BatchWalks;

typedef struct {
    GenerationSize generation;          /* for that command alone: --inference takes it from --seq-len */
    const Dataset *examples, *held_out; /* either may be null */
    BatchWalks *walks;                  /* needed with `examples` */
    HostNeeds tokenizer;                /* 0 unless one has been read, or may be */
} Workload;

BatchOptions batch_options(const Options *options);

/* The largest micro-batch of the run on any rank. Without data, or where the command line gives
 * --seq-len, every example counts as that long. */
Status workload_capacity(const Workload *workload, const Options *options, Command command,
                         const Config *config, BatchSize *capacity);

/* How to evaluate `dataset` within a capacity: in the file's order, and in smaller batches if need be. */
Status evaluation_batches(const Dataset *dataset, const Options *options, BatchSize capacity,
                          BatchOptions *batches);
