/* A lower bound on the time per step, from its program's own nodes. Each takes as long as its matmuls or its
 * bytes need at the device's peak rates, and copies and collectives run beside them until their wait. */
#pragma once

#include "engine/graph.h"
#include "kernels/devices/gpus.h"
#include "tools/train/stages/compile.h"

typedef struct {
    Op op;
    Ticket ticket;
    Cost cost;
    int64_t sent_bytes; /* to the next rank */
    bool fp8;
} NodeWork;

typedef ARRAY(NodeWork) ProgramWork;

/* It outlives its compiled run, and serves for any device with the same target. */
typedef struct {
    ProgramWork earlier, last; /* a step's micro-batches */
    int64_t micro_batches;
    int64_t tokens; /* in each */
    bool on_tensor_cores;
} Work;

/* Of a step of full micro-batches in which every token is trained; in generation, of the one token that fills
 * the cache. */
Work work_of(const CompiledRun *compiled, int64_t micro_batches, const Target *target);
void work_free(Work *work);

double work_seconds(const Work *work, Rates rates);

/* What a rank sends in a step, and receives. */
int64_t work_sent_bytes(const Work *work);

/* Of one rank's step. */
double work_model_flops(const Work *work);
