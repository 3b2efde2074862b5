/* The communicator's stream: a thread that carries out the queued collectives while the kernels go on. */
#pragma once

#include "engine/communicator.h"

/* One exists at a time, and MPI is its own until it is closed. The thread takes the caller's signal mask. */
Status stream_open(Device *cpu, Ranks ranks, Communicator **communicator);

/* Has the stream, if one is open, leave MPI alone for good. */
void stream_halt(void);

/* Describes an MPI call's error, if it is one. */
Status check_mpi(int error, const char *what);
