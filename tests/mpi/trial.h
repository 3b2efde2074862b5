/* One collective of random numbers, with every byte that it should leave behind on this rank. */
#pragma once

#include "engine/communicator.h"

typedef struct {
    CollectiveKind kind;
    Dtype dtype;
    int64_t count;
    bool in_place;
    int root;
} TrialSpec;

typedef struct {
    Collective collective;
    char *memory, *expected; /* both operands, with guard bytes around them */
    int64_t bytes;
} Trial;

/* Every rank must make the same trials in the same order. */
Trial trial_create(TrialSpec spec, Ranks ranks);

/* Checks it, and frees it. */
void trial_finish(Trial *trial);
