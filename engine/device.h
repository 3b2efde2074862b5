/* What a back end provides. Device memory is separate from the host's: only kernels and copies touch it.
 * Work on a stream happens in order, at some time before that stream is next waited for. */
#pragma once

#include "engine/base/status.h"
#include "engine/call.h"

/* The chunk that keeps a device busy: at least `tokens`, and more as long as its widest tensor has at most
 * `elements`. */
typedef struct {
    int64_t tokens, elements;
} ChunkSize;

/* What planning needs to know of a device, which need not be present. */
typedef struct Target Target;
struct Target {
    int64_t alignment;             /* of every tensor, in bytes */
    int64_t overhead;              /* bytes expected outside the plan: program, libraries, context */
    int64_t uncertainty;           /* a margin for what a library may allocate during a run */
    int64_t communicator_overhead; /* extra with several ranks: NCCL or MPI, and their buffers */
    int64_t page_bytes;            /* regions are rounded up to this; 0 if it is negligible */
    bool slow_bf16;                /* it has no bf16 matmuls, so fp16 is the default */
    int architecture;              /* of a GPU: 75, 80 and so on */
    int threads;                   /* of the CPU back end */
    bool shares_host_memory;       /* so offloading saves nothing */
    ChunkSize chunk;

    /* Fails, saying why, if the device has no kernel for `call`. Here and below, its views have no data. */
    Status (*supports)(const Target *target, const Call *call);

    /* The largest workspace that a supported `call` takes, with its rows or any fewer. */
    int64_t (*workspace_bytes)(const Target *target, const Call *call);
};

/* Whether it supports an OP_LINEAR in FP8. If not, the status message says why. */
bool target_supports_fp8(const Target *target);

typedef struct Device Device;
typedef struct Event Event;

#define DEVICE_TABLE_VERSION 4

typedef struct {
    int version;
    void (*close)(Device *device);

    /* New memory holds zeros. It fails with STATUS_NO_FIT if there is too little. */
    Status (*allocate)(Device *device, int64_t bytes, void **memory);
    void (*release)(Device *device, void *memory, int64_t bytes);

    /* The same for host memory that copies and kernels can reach. The host may use it while the device is
     * idle. */
    Status (*allocate_host)(Device *device, int64_t bytes, void **memory);
    void (*release_host)(Device *device, void *memory, int64_t bytes);

    /* Queues a copy on the main stream. `host` may be reused as soon as this returns. */
    void (*upload)(Device *device, void *memory, const void *host, int64_t bytes);

    /* Waits for the main stream, then copies. A kernel's failure shows here or in synchronize. */
    Status (*download)(Device *device, void *host, const void *memory, int64_t bytes);
    Status (*synchronize)(Device *device);

    /* Queues a kernel. It allocates nothing, and accepts zero rows. */
    void (*launch)(Device *device, const Call *call);

    /* After wait(), a stream's later work follows all that came before the event's last record(). */
    Status (*event_create)(Device *device, Event **event);
    void (*event_destroy)(Device *device, Event *event); /* null is fine */
    void (*event_record)(Device *device, Event *event, Stream stream);
    void (*event_wait)(Device *device, Event *event, Stream stream);

    /* Measurements, from the operating system or the driver, never from heft's own accounting. */
    int64_t (*free_bytes)(Device *device);
    int64_t (*peak_bytes)(Device *device);
    int64_t (*used_bytes)(Device *device, void *memory, int64_t bytes); /* of one allocation */

    /* Optional. Lets an upload of this size queue behind the device's work without holding up the host. */
    void (*reserve_upload)(Device *device, int64_t bytes);
} DeviceTable;

/* A back end's own state follows this, in a struct that starts with it. */
struct Device {
    const DeviceTable *table;
    Target target;
    char description[160];
};
