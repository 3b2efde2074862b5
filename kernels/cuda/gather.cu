/* Rows of a table by index: embeddings. A table in pinned host memory is read in place, across the bus.
 *
 * Backward sorts the tokens by id and then by row, and sums each id's rows in that order, in fp32. So that a
 * frequent id is not left to one thread, each run of GATHER_RUN sorted tokens that share an id is summed
 * beforehand. */
#include "kernels/cuda/pack.cuh"

#include "kernels/common/lookup.h"
#include "kernels/cuda/rows_space.h"

static __global__ void gather_kernel(View y, View table, Lookup lookup)
{
    each_pack(y.rows, y.cols, [&](int64_t row, int64_t col) {
        int32_t id = lookup_row(lookup, row);
        store_pack(y, row, col, id == NO_ROW ? Pack{} : load_pack(table, id, col));
    });
}

void cuda_gather(Launch &launch, const Call &call)
{
    const View *v = call.values;
    start_on_packs(launch, v[Y], gather_kernel, v[Y], v[GATHER_TABLE], lookup_of(&call));
}

/* A token's key is its id above its row, so no two are equal. */
struct Keys {
    uint64_t *at;
    int64_t count;

    __device__ int64_t id(int64_t place) const
    {
        return (int32_t)(at[place] >> 32);
    }

    __device__ int64_t row(int64_t place) const
    {
        return (uint32_t)at[place];
    }

    /* Whether the sorted keys have a run of one id from `place`. */
    __device__ bool starts_run(int64_t place) const
    {
        return place % GATHER_RUN == 0 && place + GATHER_RUN <= count &&
               id(place) == id(place + GATHER_RUN - 1);
    }
};

enum { SORT_TILE = 256 };

/* Sorts each tile: a key's place is the number of smaller keys. */
static __global__ void sort_tiles_kernel(Keys sorted, Lookup lookup)
{
    __shared__ uint64_t tile[SORT_TILE];
    int64_t first = (int64_t)blockIdx.x * SORT_TILE, row = first + threadIdx.x;
    uint64_t key = row < sorted.count ? (uint64_t)lookup_row(lookup, row) << 32 | (uint64_t)row : UINT64_MAX;
    tile[threadIdx.x] = key;
    __syncthreads();
    if (row >= sorted.count)
        return;
    int smaller = 0;
    for (int other = 0; other < SORT_TILE; other++)
        smaller += tile[other] < key;
    sorted.at[first + smaller] = key;
}

/* Merges pairs of sorted lists of `length`: a key moves up by the number of smaller keys in the other. */
static __global__ void merge_kernel(Keys merged, const uint64_t *lists, int64_t length)
{
    int64_t place = (int64_t)blockIdx.x * SORT_TILE + threadIdx.x;
    if (place >= merged.count)
        return;
    uint64_t key = lists[place];
    int64_t within = place & (length - 1), own = place - within, other = own ^ length, low = other;
    for (int64_t high = MIN(other + length, merged.count); low < high;) {
        int64_t middle = (low + high) / 2;
        if (lists[middle] < key)
            low = middle + 1;
        else
            high = middle;
    }
    merged.at[MIN(own, other) + within + low - other] = key;
}

static Keys sort_tokens(const Launch &launch, const Call &call, View buffer)
{
    Keys keys = {(uint64_t *)view_at(buffer, 0, 0), call.values[X].rows};
    uint64_t *spare = (uint64_t *)view_at(buffer, 1, 0);
    unsigned blocks = (unsigned)divide_up(keys.count, SORT_TILE);
    start_kernel(sort_tiles_kernel, blocks, SORT_TILE, 0, launch.stream, keys, lookup_of(&call));
    for (int64_t length = SORT_TILE; length < keys.count; length *= 2) {
        uint64_t *lists = keys.at;
        keys.at = spare;
        spare = lists;
        start_kernel(merge_kernel, blocks, SORT_TILE, 0, launch.stream, keys, lists, length);
    }
    return keys;
}

static __global__ void sum_runs_kernel(View run_sums, View dy, Keys keys)
{
    each_pack(run_sums.rows, run_sums.cols, [&](int64_t run, int64_t col) {
        if (!keys.starts_run(run * GATHER_RUN))
            return;
        Pack sum = {};
#pragma unroll 1
        for (int i = 0; i < GATHER_RUN; i++)
            add_pack(sum, load_pack(dy, keys.row(run * GATHER_RUN + i), col));
        store_pack(run_sums, run, col, sum);
    });
}

/* The threads of each id's first token do its work. */
static __global__ void sum_ids_kernel(View d_table, View dy, View run_sums, Keys keys)
{
    each_pack(dy.rows, dy.cols, [&](int64_t place, int64_t col) {
        int64_t id = keys.id(place);
        if (id == NO_ROW || (place > 0 && keys.id(place - 1) == id))
            return;
        Pack sum = {};
        while (place < keys.count && keys.id(place) == id) {
            bool run = keys.starts_run(place);
            add_pack(sum, run ? load_pack(run_sums, place / GATHER_RUN, col)
                              : load_pack(dy, keys.row(place), col));
            place += run ? GATHER_RUN : 1;
        }
        accumulate_pack(d_table, id, col, sum);
    });
}

static __global__ void zero_table_kernel(View table)
{
    each_pack(table.rows, table.cols, [&](int64_t row, int64_t col) { store_pack(table, row, col, Pack{}); });
}

void cuda_gather_backward(Launch &launch, const Call &call)
{
    View dy = call.gradients[Y], d_table = call.gradients[GATHER_TABLE];
    if (!d_table.add)
        start_on_packs(launch, d_table, zero_table_kernel, d_table);
    if (dy.rows == 0)
        return;
    GatherSpace space = take_gather_space(&launch.scratch, dy);
    Keys keys = sort_tokens(launch, call, space.keys);
    start_on_packs(launch, space.run_sums, sum_runs_kernel, space.run_sums, dy, keys);
    start_on_packs(launch, dy, sum_ids_kernel, d_table, dy, space.run_sums, keys);
}
