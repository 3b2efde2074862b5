/* Carries collectives out through two buffers of fixed size: large ones a piece at a time, and small ones
 * packed together. MPI never sees the caller's memory, so it takes none in proportion, and a collective that
 * is given up can harm nothing. */
#pragma once

#include <mpi.h>
#include <stdbool.h>

#include "engine/communicator.h"

typedef struct Courier Courier;
struct Courier {
    Ranks ranks;
    MPI_Request request; /* of the collective that is under way */

    /* Waits for the MPI call that returned `error`. False abandons the remaining collectives. */
    bool (*complete)(Courier *courier, int error);
};

/* One thread at a time may be in this. Returns false if it was given up. */
bool carry_collectives(Courier *courier, const Collective *collectives, int count);
