/* Allocates a plan on a device and runs its programs. Running allocates nothing, and waits only for the disk.
 */
#pragma once

#include "engine/communicator.h"
#include "engine/plan.h"
#include "engine/profile.h"

typedef struct Executor Executor;

/* One run of a program. */
typedef struct {
    int64_t counts[EXTENT_COUNT]; /* the batch's tokens, sequences and targets: from 0 to the capacity */
    bool accumulate;              /* gradients and the loss add to those of the run before */

    /* Optional: called once each node is queued. */
    void (*after_node)(void *context, const Program *program, int node);
    void *context;
} Run;

/* `folder` is for the plan's disk region, if it has one. The plan and the device must outlive the executor.
 * Call executor_close() whatever this returns. */
Status executor_open(const Plan *plan, Device *device, const char *folder, Executor **executor);
void executor_close(Executor *executor); /* null is fine */

/* A plan for several ranks needs their communicator before it runs. Null is a single rank. */
void executor_join(Executor *executor, Communicator *communicator);

/* Within that profile's steps, a run waits for the device around each node, and records it. Null is none. */
void executor_profile(Executor *executor, Profile *profile);

/* It fails if the disk has. This rank has then left out collectives, so it must not start another. */
Status executor_run(Executor *executor, const Program *program, const Run *run);

/* Elements `first` to `first + count` of a persistent tensor, in its own dtype. A download waits for every
 * run before it, and reports their failures. Of a sharded tensor, an upload keeps what this rank holds, and
 * only rank 0 may download, while the others serve it. */
void executor_upload(Executor *executor, Tensor tensor, int64_t first, int64_t count, const void *elements);
Status executor_download(Executor *executor, Tensor tensor, int64_t first, int64_t count, void *elements);

/* The other ranks block in executor_serve_downloads() until rank 0 calls executor_end_downloads(). */
Status executor_serve_downloads(Executor *executor);
Status executor_end_downloads(Executor *executor);

/* An upload by bytes, for a quantised tensor. */
void executor_upload_bytes(Executor *executor, Tensor tensor, int64_t offset, int64_t size,
                           const void *bytes);

/* Prepares for a large tensor that is uploaded anew while each run is still at work. */
void executor_reserve_upload(Executor *executor, Tensor tensor);

/* On the CPU, faults in the pages of a tensor (NO_TENSOR is fine) that is about to be uploaded whole, and
 * clobbers its contents. Threads may call it concurrently for different tensors. */
void executor_page_in(Executor *executor, Tensor tensor);

/* The device address of a tensor in a program. One on the disk has none. */
void *executor_address(const Executor *executor, const Program *program, Tensor tensor);

/* The bytes of a region that the operating system or the driver finds in use. */
int64_t executor_measure(const Executor *executor, Region region);
