/* Tiles of 16-bit rows in shared memory, laid out for ldmatrix. SIZE is a row's elements: 64 or 128. */
#pragma once

#include "kernels/cuda/mma.cuh"

enum { CHUNK_BYTES = 16, CHUNK_COLS = 8 };

/* Where a chunk of a tile's row lies. Each of eight rows orders its chunks differently, so that a column of
 * chunks, which is what ldmatrix reads, covers every bank once, as a row of them does. */
template <int SIZE> DEVICE unsigned chunk_at(unsigned row, unsigned chunk)
{
    return row * (2 * SIZE) + ((chunk % 8) ^ (row % 8)) * CHUNK_BYTES + chunk / 8 * 8 * CHUNK_BYTES;
}

/* The same for chunk `2 slice + odd` of row `first + row`, where `first` is a multiple of 8. In this form a
 * lane needs four registers for all of a tile's addresses, and the rest is constants. */
template <int SIZE> DEVICE unsigned slice_at(int first, int row, int slice, int odd)
{
    return (chunk_at<SIZE>(row, odd) ^ (slice % 4 * 2 * CHUNK_BYTES)) + chunk_at<SIZE>(first, slice / 4 * 8);
}

/* Copies a chunk, or writes zeros and reads nothing if it is not `present`. It has arrived after
 * await_copies(). */
DEVICE void copy_chunk(char *to, const void *from, bool present)
{
    if (architecture() >= 80)
        cp_async_16(to, from, present ? CHUNK_BYTES : 0);
    else
        *(uint4 *)to = present ? *(const uint4 *)from : uint4{};
}

DEVICE void await_copies()
{
    if (architecture() >= 80) {
        cp_async_commit();
        cp_async_wait<0>();
    }
    __syncthreads();
}

/* A kernel must ask for more than 48 KiB of shared memory. A refusal shows as the launch's failure. */
template <class Operands>
static void start_tiles(const Launch &launch, void (*kernel)(Operands), dim3 blocks, dim3 threads,
                        int shared_bytes, const Operands &operands)
{
    if (shared_bytes > 48 * KIB)
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    start_kernel(kernel, blocks, threads, shared_bytes, launch.stream, operands);
}
