/* The ranks of --gpus: forks of a process that then only watches them. It passes signals on, ends them all
 * when one fails, and takes them with it if it is killed. */
#pragma once

#include "engine/ranks.h"
#include "kernels/cuda/plugin.h"
#include "tools/launch/ending.h"

/* What a rank has of its supervisor. */
typedef struct {
    Ranks ranks; /* their count is 0 in the supervisor itself */
    CommunicatorId id;
    int socket;
} Supervised;

/* Like fork(), it returns in each rank at once. In the supervisor it returns when they are all gone, with
 * their verdict and the stop signals blocked. Call it before CUDA or any thread has been started.
 *
 * Rank 0 starts alone and calls `make_id`. If that fails, it returns the failure and no others start. */
Status supervise(int count, Status (*make_id)(int count, CommunicatorId *id), Supervised *rank);

/* Tells the supervisor how this rank ended. It must then exit with the same status. */
void supervised_report(const Supervised *rank, Status status);
