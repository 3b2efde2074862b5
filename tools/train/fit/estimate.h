/* A lower bound on the time per step, from its program's own nodes. Each takes as long as its matmuls or its
 * bytes need at the device's peak rates, and copies and collectives run beside them until their wait. */
#pragma once

#include "kernels/devices/gpus.h"
#include "tools/train/stages/compile.h"

#define DISK_GIGABYTES 2.0 /* a second: an ordinary NVMe drive, since a plan does not know yours */

typedef struct {
    Op op;
    Ticket ticket;
    Cost cost;
    bool outward;       /* a copy that leaves the device */
    int64_t sent_bytes; /* to the next rank */
} NodeCost;

typedef ARRAY(NodeCost) ProgramCost;

/* Of one rank's step. It outlives its compiled run, and serves for any device with the same target. */
typedef struct {
    ProgramCost earlier, last; /* a step's micro-batches */
    ProgramCost reference;     /* in DPO, what each micro-batch takes once, before training */
    int64_t micro_batches;
    int64_t tokens; /* in each */
    bool on_tensor_cores;
    int64_t sent_bytes; /* and as many are received */
    double model_flops;
} StepCost;

/* For full micro-batches in which every token is trained; in generation, for the one token that fills the
 * cache. */
StepCost step_cost_create(const CompiledRun *run);
void step_cost_free(StepCost *cost);

/* Of a run on its data. */
typedef struct {
    int64_t steps;       /* 0 without data, and in generation */
    StepCost mean;       /* of a step whose batches and examples all have the mean size, which takes least */
    double scored_steps; /* in DPO, the steps' worth of pairs that the reference scores */
} RunCost;

RunCost run_cost_create(const CompiledRun *run); /* free its `mean` */

double step_seconds(const StepCost *cost, Rates rates);
double work_seconds(const StepCost *cost, Rates rates);      /* the same, if offloading took no time */
double reference_seconds(const StepCost *cost, Rates rates); /* for a step's pairs; 0 but in DPO */
