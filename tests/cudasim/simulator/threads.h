/* Runs a grid: one block at a time, with a fiber for each thread. A warp runs all the way to its next
 * __syncthreads before another starts, and a lane to its next warp-wide instruction, which is the most skew
 * that a GPU may show. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <vector_types.h>

#pragma GCC visibility push(hidden)

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace cudasim
{

constexpr int LANES = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

struct Kernel;

struct Grid {
    dim3 blocks, threads;
    size_t shared_bytes;
    void (*run)(const void *closure); /* one thread's work */
    const void *closure;
    size_t closure_bytes;
};

struct Running {
    const char *kernel; /* null while host code runs */
    int architecture;
    int thread; /* within its block */
};

extern Running running;

void run_grid(const Kernel &kernel, const Grid &grid, int architecture, bool reverse);

void sync_block(int line);
void sync_warp(unsigned mask);
uint64_t shuffle(unsigned mask, uint64_t value, int source_lane);

/* Waits for the whole warp to come with the same instruction, which then runs once for all of it. */
void meet_warp(void (*instruction)());

/* Faults on an earlier GPU, as the real instruction would. */
void require_sm80(const char *instruction);

} // namespace cudasim

#pragma GCC visibility pop
