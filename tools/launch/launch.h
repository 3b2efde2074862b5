/* This process's place among the ranks of a run, from its start to their common end. A process has one, as it
 * has one MPI. Until launch_join() or launch_gpus() says otherwise it is alone, and the rest does nothing. */
#pragma once

#include "tools/train/stages/machine.h"

/* What mpirun or srun tells a process through its environment. */
typedef struct {
    Ranks tasks;          /* their count is 0 where only MPI knows it */
    const char *variable; /* that told of them */
} Launcher;

/* Whether this process is one of several tasks. A batch script's shell is not, nor is a lone task, nor a
 * command that is typed in a task's terminal. */
bool launcher_find(Launcher *launcher);

typedef enum {
    ALONE,
    LAUNCHED,   /* by mpirun or srun */
    SUPERVISED, /* a rank of --gpus */
    SUPERVISOR  /* of those ranks; it runs no model */
} LaunchRole;

/* A signal handler may call these two. Only rank 0 prints results and notes. */
LaunchRole launch_role(void);
bool launch_is_rank_0(void);

Process launch_process(void); /* for setup_open() */

/* Under a launcher, finds the other tasks through MPI, or fails. */
Status launch_join(void);

/* Checks --gpus, and starts its ranks where no launcher has. It returns in each of them, and in their
 * supervisor once they are gone, with their verdict. Call it before CUDA or any thread has been started. */
Status launch_gpus(const Options *options);

/* The end, in this order:
 *   launch_conclude()  before the Setup is closed. It turns this rank's status into the one to exit with, and
 *                      says whether the status message is for this process to print
 *   launch_abandon()   ends every rank, this one too, if others are left waiting for it
 *   launch_leave()     after the Setup is closed */
Status launch_conclude(Status status, bool *speaks);
void launch_abandon(Status status);
void launch_leave(void);
