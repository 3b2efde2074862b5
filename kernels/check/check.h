/* Judges a device's kernels against the reference, through its table alone. A failure's message names the op,
 * the case, the operand and the element. */
#pragma once

#include "engine/device.h"
#include "kernels/check/problem.h"

typedef enum { CHECK_QUICK /* the small cases */, CHECK_ALL } CheckDepth;

/* Runs one op's cases up to the first fault. `passed` counts each case once in each storage; it is 0 for an
 * op that has no kernel. */
Status check_op(Device *device, Op op, CheckDepth depth, int *passed);

/* The small cases of one storage: for use before training. */
Status check_storage(Device *device, Storage storage);

/* Whether it has the hardware for the cases in that storage. */
bool device_takes(const Device *device, Storage storage);

/* One case in one storage, with the reference's answer, so that several devices can share the cost of it. */
typedef struct {
    const Case *c;
    Storage storage;
    Problem given, solved;
} Trial;

Trial trial_create(const Case *c, Storage storage);
void trial_free(Trial *trial);

/* Launches each pass that the op has in each way that a plan may: overwriting, adding, in place, adjacent.
 * `digest` gets a hash of every byte that they wrote. */
Status trial_run(const Trial *trial, Device *device, uint64_t *digest);
