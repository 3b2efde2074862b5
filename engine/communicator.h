/* The collective interface: how a rank's device exchanges data with the others'. NCCL fills it for CUDA, and
 * MPI for the CPU. Every rank makes the same calls in the same order. */
#pragma once

#include "engine/device.h"
#include "engine/ranks.h"

typedef enum {
    COLLECTIVE_ALL_REDUCE,     /* to[count] = the sum of the ranks' from[count]: the same bytes on each */
    COLLECTIVE_REDUCE_SCATTER, /* to[count] = this rank's part of the sum of the ranks' from[ranks][count] */
    COLLECTIVE_ALL_GATHER,     /* to[ranks][count] = each rank's from[count] */
    COLLECTIVE_BROADCAST       /* to[count] = the root's from[count] */
} CollectiveKind;

/* Both addresses are in device memory. They do not overlap, or else are in place as NCCL defines it: equal,
 * or with the smaller buffer at this rank's part of the larger. Only `to` is written. */
typedef struct {
    CollectiveKind kind;
    Dtype dtype;   /* F32, BF16 or F16 for a sum, and BYTE for the others */
    int64_t count; /* above 0 */
    const void *from;
    void *to;
    int root;
} Collective;

typedef struct Communicator Communicator;

#define COMMUNICATOR_TABLE_VERSION 1

typedef struct {
    int version;

    /* It ends even if another rank is gone. */
    void (*close)(Communicator *communicator);

    /* Queues the collectives on the communicator's own stream, behind its earlier ones and all that the
     * device's main stream has been given. They touch no common bytes, and may run in any order. The array
     * may be reused as soon as this returns. It allocates nothing, and returns a number for wait(). */
    int64_t (*start)(Communicator *communicator, const Collective *collectives, int count);

    /* The main stream's later work follows that start's collectives. */
    void (*wait)(Communicator *communicator, int64_t started);

    /* The host waits for all that was started, for at most `seconds`, which may be INFINITY. Any collective's
     * failure shows here, and from then on the other calls return at once. */
    Status (*synchronize)(Communicator *communicator, double seconds);
} CommunicatorTable;

/* A back end's own state follows this, in a struct that starts with it. */
struct Communicator {
    const CommunicatorTable *table;
    Device *device;
    Ranks ranks;
    char description[64]; /* "NCCL 2.28.9" */
    void *staging;        /* from communicator_prepare() */
};

/* Allocates the staging memory for the calls below, and tests each collective on a known answer within
 * `seconds`. */
Status communicator_prepare(Communicator *communicator, double seconds);
void communicator_close(Communicator *communicator); /* null is fine */

/* Between the ranks' hosts. These wait for the device. A null communicator is a single rank. */
Status communicator_broadcast(Communicator *communicator, int root, void *host, int64_t bytes);
Status communicator_gather(Communicator *communicator, const void *own, int64_t bytes,
                           void *all /* [ranks][bytes] */);
