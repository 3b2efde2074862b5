/* What a run's programs will be given, and so how large a batch they are planned for. */
#pragma once

#include "data/dataset/batches.h"

typedef struct Settings Settings;

#define PROMPT_CHUNK 256 /* tokens read at once, so that a long prompt costs only KV cache */

/* The tokens that generation reads at once, and those that each slot of its cache will hold. */
typedef struct {
    int32_t chunk, context, slots;
} GenerationSize;

/* Where no slot lacks more than `unread` tokens at a time. */
GenerationSize generation_size(int64_t unread, int64_t context, int64_t slots);

/* The host memory of a tokenizer, which lies outside the plan. */
typedef struct {
    int64_t reading; /* at the peak of reading it, before the plan's memory is taken */
    int64_t kept;
} TokenizerBytes;

typedef struct BatchCache BatchCache; /* largest batches, since --fit and advice plan one split many times */

typedef struct {
    GenerationSize generation;          /* a dry run takes it from --seq-len instead */
    const Dataset *examples, *held_out; /* either may be null */
    bool only_reports;        /* `held_out` is a test split that heft found, so it chooses nothing */
    BatchCache *cache;        /* needed with `examples` */
    TokenizerBytes tokenizer; /* 0 unless one has been read, or will be */
    int64_t decode_bytes;     /* that the images need; 0 without any */
} Workload;

BatchCache *batch_cache_create(void);
void batch_cache_free(void *cache);

/* The largest micro-batch of the run on any rank. Without data, or where the command line gives --seq-len,
 * every example counts as that long. */
Status workload_capacity(const Settings *settings, BatchSize *capacity);

/* How to evaluate `dataset` within a capacity: in the file's order, and in smaller batches if need be. */
Status evaluation_batches(const Settings *settings, const Dataset *dataset, BatchSize capacity,
                          BatchOptions *batches);
