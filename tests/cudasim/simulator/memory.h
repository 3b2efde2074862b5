/* The GPU's memory. It is readable only while queued work runs, and each allocation has guard pages. */
#pragma once

#include "tests/cudasim/simulator/span.h"

namespace cudasim
{

/* Whole pages, with one that cannot be touched on each side. */
Span map_between_guards(size_t bytes, int protection);

/* Null if the GPU has too little free, or the host has pinned all that it may. */
void *allocate_device(size_t bytes);
void *allocate_pinned(size_t bytes);

/* False unless `start` is what was handed out. */
bool free_device(void *start);
bool free_pinned(void *start);

/* The device's or pinned allocation that a kernel would reach at this address. Empty if there is none. */
Span reachable_at(const void *address);
bool on_device(const void *address, size_t bytes);
bool is_pinned(const void *address, size_t bytes);

/* Around queued work. Closing faults if anything was written just outside an allocation. */
void open_device_memory();
void close_device_memory();

/* What takes memory besides allocations. The sizes are typical, not those of any one driver. */
enum Overhead { CONTEXT, LIBRARY, LOADED_KERNELS, LATE_KERNELS, COMMUNICATOR, OVERHEAD_COUNT };
void incur(Overhead overhead);
bool afford(Overhead overhead); /* incurs it, and tells whether the GPU holds it all */
void relieve(Overhead overhead);

/* A run's matmuls load kernels that the check's did not. Only a run holds several allocations. */
bool afford_late_kernels();

/* Each thread's, which the context holds for all the threads that the GPU can. */
void set_stack_bytes(size_t bytes);

/* As the driver counts them. */
size_t bytes_of_this_process(int gpu_number);
size_t bytes_of_other_processes(int gpu_number);
size_t free_bytes(int gpu_number);

} // namespace cudasim
