/* From options to programs and their plan. Nothing here reads weights, or takes device memory, and
 * `plan` and `train` go through the same lines. */
#pragma once

#include "data/image/image_loader.h"
#include "engine/ledger.h"
#include "models/model.h"
#include "tools/job/options/options.h"
#include "tools/job/source.h"
#include "tools/job/workload.h"

typedef struct {
    Config config;             /* the source's, with --dropout, --num-labels and --image-size */
    ImageLoaderOptions loader; /* of a model of images */
    Lora lora;                 /* borrows from the source and the options */
    BatchSize capacity;
    Graph *graph;
    Model model;
    Program *accumulate; /* forward and backward: any micro-batch of a step but the last */
    Program *step;       /* the same, then the update */
    Program *forward;    /* evaluation, or generation */
    Tensor squared_norm;
    Plan plan;
    Ledger ledger;
    int64_t overhead;    /* expected */
    int64_t uncertainty; /* the part of it that may never be taken */
    int64_t surge;       /* the part of it by which reading the tokenizer passes the run */
    int64_t predicted;   /* the device's peak: the plan, the overhead, and on the CPU what is offloaded */
} Blueprint;

/* The options must be resolved. They and the source must outlive the result, which must be freed whatever
 * this returns. */
Status blueprint_create(const Options *options, Command command, const Workload *workload,
                        const Source *source, const Target *target, Blueprint **blueprint);
void blueprint_free(Blueprint *blueprint); /* null is fine */

static inline const Program *blueprint_program(const Blueprint *blueprint, int32_t micro_batch,
                                               StepCounts step)
{
    return micro_batch + 1 < step.micro_batches ? blueprint->accumulate : blueprint->step;
}

Dtype precision_dtype(const Options *options);
