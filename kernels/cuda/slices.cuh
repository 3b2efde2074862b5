/* Many slices in one launch: it takes their table as its parameter, and its blocks share out their tiles. */
#pragma once

#include "kernels/cuda/pack.cuh"

enum { TILE_PACKS = 4 /* for each thread */, SWEEP = PACK_THREADS * PACK, TILE = TILE_PACKS * SWEEP };

/* Up to CAPACITY slices, each of SLOTS operands. The first operand gives a slice's length. */
template <int SLOTS, int CAPACITY> struct Slices {
    void *data[CAPACITY][SLOTS];
    int64_t lengths[CAPACITY];
    int32_t first_tiles[CAPACITY];
    int32_t numbers[CAPACITY]; /* among the call's slices */
    uint8_t dtypes[CAPACITY][SLOTS];
    int32_t count, tiles;

    void add(const View *slice, int number)
    {
        for (int i = 0; i < SLOTS; i++) {
            data[count][i] = slice[i].data;
            dtypes[count][i] = (uint8_t)slice[i].dtype;
        }
        lengths[count] = slice->rows * slice->cols;
        numbers[count] = number;
        first_tiles[count] = tiles;
        tiles += (int32_t)divide_up(lengths[count++], TILE);
    }

    __device__ int slice_of(int tile) const
    {
        int slice = 0;
        for (int end = count; end - slice > 1;) {
            int middle = (slice + end) / 2;
            if (first_tiles[middle] <= tile)
                slice = middle;
            else
                end = middle;
        }
        return slice;
    }

    /* Where this thread's first pack of the tile lies. The others follow a SWEEP apart. */
    __device__ int64_t first_col(int slice, int tile) const
    {
        return (int64_t)(tile - first_tiles[slice]) * TILE + threadIdx.x * PACK;
    }

    __device__ View operand(int slice, int slot) const
    {
        return {data[slice][slot], (Dtype)dtypes[slice][slot], false, 1, lengths[slice], lengths[slice]};
    }

    /* Calls start(table) for each launch's worth of the wanted slices of a call, which begin at `slot`. */
    template <class Wanted, class Start>
    static void each_table(const Call &call, int slot, Wanted wanted, Start start)
    {
        static_assert(sizeof(Slices) < 4000, "a kernel's parameters must fit in 4 KB");
        for (int number = 0; slot < call.slot_count;) {
            Slices table = {};
            for (; table.count < CAPACITY && slot < call.slot_count; slot += SLOTS, number++)
                if (wanted(call.values + slot))
                    table.add(call.values + slot, number);
            if (table.tiles > 0)
                start(table);
        }
    }
};
