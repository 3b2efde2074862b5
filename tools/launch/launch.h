/* This process's place among the ranks of a run, from its start to their common end. A process has one, as it
 * has one MPI. Until launch_join() or launch_gpus() says otherwise it is alone, and the rest does nothing. */
#pragma once

#include "engine/peers.h"
#include "tools/train/options/options.h"

typedef enum {
    PART_ALONE,
    PART_TASK,       /* of mpirun or srun */
    PART_SUPERVISED, /* a rank of --gpus */
    PART_SUPERVISOR  /* which runs no job */
} Part;

typedef struct {
    Part part;
    Ranks world, host; /* among all the ranks, and among those of this host */
    int threads;       /* its share of the processors that it may use; 0 for them all */
} Seat;

Seat launch_seat(void);

/* Whether this process prints results and notes. A signal handler may ask. */
bool launch_leads(void);

/* Under a launcher, finds the other tasks through MPI, or fails. */
Status launch_join(void);

/* Checks --gpus, and starts its ranks where no launcher has. It returns in each of them, and in their
 * supervisor once they are gone, with their verdict. Call it before CUDA or any thread has been started. */
Status launch_gpus(const Options *options);

/* Under a launcher, replaces a small object by rank 0's. It needs no peers. */
Status launch_share(json_t **object);

/* Every rank calls this with its device. The peers are not yet prepared. */
Status launch_open_peers(Device *device, bool is_gpu, double seconds, Peers **peers);

/* The end, in this order:
 *   launch_conclude()  before the job is closed. It turns this rank's status into the one to exit with, and
 *                      says whether the status message is for this process to print
 *   launch_abandon()   ends every rank, this one too, if others are left waiting for it
 *   launch_leave()     after the job is closed */
Status launch_conclude(Status status, bool *speaks);
void launch_abandon(Status status);
void launch_leave(void);
