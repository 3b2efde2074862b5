/* How many of its threads a parallel loop starts.
 *
 * A loop ends only when all its threads have, so one that has lost its core to another program stalls the
 * rest, and they spin meanwhile. So the team shrinks while its threads wait for cores, and grows back when
 * cores are idle. No result may depend on its size: cut work and sums by --threads, and let the team share
 * out the pieces. */
#pragma once

#include <stdbool.h>

/* For a loop's num_threads(): from 1 to `max_threads`. With OMP_DYNAMIC=false it is always `max_threads`. */
int threads_now(int max_threads);

/* The rule behind that, apart from the machine. It starts zeroed. */
typedef struct {
    int size;
    double checked, changed; /* when */
    double stalled;          /* seconds of waiting for cores, beyond what is tolerated */
    double rest;             /* seconds from a change until idle cores are taken */
} Pace;

/* The size to go on with, at `now` seconds. Since the last call the threads have `waited` so long for cores
 * between them, and the machine has `idle` cores. */
int pace_team(Pace *pace, int max_threads, double now, double waited, int idle);
