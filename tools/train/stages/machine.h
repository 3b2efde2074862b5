/* The machine: the device that a run uses, its connection to other ranks, and the memory that it may take. */
#pragma once

#include "engine/communicator.h"
#include "kernels/devices/gpus.h"
#include "tools/train/stages/settings.h"

/* What a launcher tells a process of its place in a run. */
typedef struct {
    Ranks world, host; /* among all the ranks, and among those of this host */
    int threads;       /* its share of the processors; 0 for them all */

    /* These two are null for a process alone. Every rank calls them. */
    Status (*connect)(Device *device, bool is_gpu, double seconds, Communicator **communicator);
    Status (*share)(json_t **object); /* replaces a small one by rank 0's; null if ranks see the same files */
} Process;

#define ONE_PROCESS ((Process){{0, 1}, {0, 1}})

typedef struct {
    int64_t bytes;      /* --memory, or what was free at the start plus what heft already held of a GPU */
    int64_t host_bytes; /* for what a real GPU offloads; else INT64_MAX */
    int64_t disk_bytes; /* free in --offload-dir; INT64_MAX without one, and under --card */
} Budget;

typedef struct {
    Device *device;             /* under --card it has only a target and a description */
    bool on_gpu;                /* a real or a simulated one */
    const GpuSpec *gpu;         /* the first of --card, or one like the real GPU; null on the CPU */
    Communicator *communicator; /* null for a rank alone, and in a dry run */
    Budget budget;              /* no rank has more to spare than the poorest */
} Machine;

/* Opens the device, whose target settings_resolve() needs. Call machine_close() whatever it returns. */
Status machine_open(const Settings *settings, const Process *process, Machine *machine);
/* Tests a GPU's kernels, connects the ranks, checks that they have the same options, and sets the budget. */
Status machine_prepare(const Settings *settings, const Process *process, Machine *machine);
void machine_close(Machine *machine);

/* Opens what --device asks for. Where `auto` finds no GPU, a note says why and the CPU is opened, unless the
 * caller `needs_gpu`. */
Status device_open(const Options *options, Ranks host, bool needs_gpu, const Reporter *reporter,
                   Device **device, bool *is_gpu);
