/* The peers' stream: a thread that carries out the queued exchanges while the kernels go on. */
#pragma once

#include "engine/peers.h"

/* One exists at a time, and MPI is its own until it is closed. The thread takes the caller's signal mask. */
Status stream_open(Device *cpu, Ranks ranks, Peers **peers);

/* Has the stream, if one is open, leave MPI alone for good. */
void stream_halt(void);

/* Describes an MPI call's error, if it is one. */
Status check_mpi(int error, const char *what);
