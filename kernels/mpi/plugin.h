/* What libheft-mpi.so exports. It is opened only under a launcher, so one heft runs with or without MPI. */
#pragma once

#include "engine/communicator.h"

#define MPI_PLUGIN_VERSION (200 + 10 * COMMUNICATOR_TABLE_VERSION + DEVICE_TABLE_VERSION)
#define MPI_PLUGIN_ENTRY "heft_mpi_plugin"

typedef struct {
    int version;

    /* Starts MPI, once. It gives this process's place among all the ranks, and among those of its host. */
    Status (*join)(Ranks *world, Ranks *host);

    /* Each rank fills its own part of all[ranks][bytes], and gets the others'. No communicator may be open.
     */
    Status (*gather)(void *all, int bytes);

    /* The same, once, at the end. It is apart from all else, so a rank may come to it while the others wait
     * elsewhere, and it halts any communicator. If it fails, as after `seconds`, keep `all` and call
     * abandon(). */
    Status (*gather_last)(void *all, int bytes, double seconds);

    Status (*open_communicator)(Device *cpu, Communicator **communicator);

    /* Every rank ends with leave(), which waits for the others; or one ends them all with abandon(), which
     * does not return. */
    void (*leave)(void);
    void (*abandon)(int exit_status);
} MpiPlugin;

/* The plug-in gives each failure's message to `describe`, since the status message is the program's. */
typedef const MpiPlugin *MpiPluginEntry(void (*describe)(const char *message));
