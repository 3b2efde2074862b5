/* Ops that pick and join rows: embeddings and prefixes. */
#include <assert.h>
#include <string.h>

#include "kernels/common/lookup.h"
#include "kernels/cpu/launch.h"

void cpu_gather(Launch *launch, const Call *call)
{
    if (only_sizing(launch))
        return;
    Lookup lookup = lookup_of(call);
    View table = call->values[GATHER_TABLE], y = call->values[Y];
#pragma omp parallel for num_threads(threads_for(launch, y))
    for (int64_t row = 0; row < y.rows; row++) {
        int32_t id = lookup_row(lookup, row);
        if (id == NO_ROW)
            memset(view_at(y, row, 0), 0, dtype_bytes(y.dtype, y.cols));
        else
            copy_view(view_rows(y, row, 1), view_rows(table, id, 1));
    }
}

/* The rows that share an id are chained, so that each sum is taken in order, in fp32, by one thread. */
void cpu_gather_backward(Launch *launch, const Call *call)
{
    View dy = call->gradients[Y], d_table = call->gradients[GATHER_TABLE];
    int32_t *first = scratch_take(&launch->scratch, DTYPE_I32, 1, d_table.rows).data;
    int32_t *next = scratch_take(&launch->scratch, DTYPE_I32, 1, dy.rows).data;
    View buffers = take_thread_rows(launch, 2 * dy.cols);
    if (only_sizing(launch))
        return;
    const Simd *simd = launch->simd;
    Lookup lookup = lookup_of(call);
    assert(first && next);
    memset(first, -1, d_table.rows * sizeof *first);
    for (int32_t row = (int32_t)dy.rows - 1; row >= 0; row--) {
        int32_t id = lookup_row(lookup, row);
        if (id == NO_ROW)
            continue;
        next[row] = first[id];
        first[id] = row;
    }
    if (!d_table.add)
        zero_view_parallel(launch, d_table);
#pragma omp parallel for num_threads(threads_for(launch, dy)) schedule(dynamic, 32)
    for (int64_t start = 0; start < dy.rows; start++) {
        int32_t id = lookup_row(lookup, start);
        if (id == NO_ROW || first[id] != start)
            continue;
        float *sum = my_row(buffers), *buffer = sum + dy.cols;
        memset(sum, 0, dy.cols * sizeof *sum);
        for (int64_t row = start; row >= 0; row = next[row])
            simd->add(sum, sum, load_row(simd, dy, row, buffer), dy.cols);
        accumulate_row(simd, d_table, id, sum, buffer);
    }
}

void cpu_prepend(Launch *launch, const Call *call)
{
    View x = call->values[X], y = call->values[Y];
    PrependAttrs a = call->attrs->prepend;
    float *buffer = scratch_take(&launch->scratch, DTYPE_F32, a.count, y.cols).data;
    if (only_sizing(launch))
        return;
    View prefix = load_tile(launch->simd, call->values[PREPEND_PREFIX], buffer);
#pragma omp parallel for num_threads(threads_for(launch, y))
    for (int64_t sequence = 0; sequence < x.rows / a.length; sequence++) {
        int64_t first = sequence * (a.count + a.length);
        store_tile(launch->simd, view_rows(y, first, a.count), prefix);
        copy_view(view_rows(y, first + a.count, a.length), view_rows(x, sequence * a.length, a.length));
    }
}

void cpu_prepend_backward(Launch *launch, const Call *call)
{
    if (only_sizing(launch))
        return;
    View dx = call->gradients[X], dy = call->gradients[Y],
         d_prefix = view_flat(call->gradients[PREPEND_PREFIX]);
    PrependAttrs a = call->attrs->prepend;
    int64_t tokens = a.count + a.length;
#pragma omp parallel for num_threads(threads_for(launch, dx))
    for (int64_t sequence = 0; sequence < dx.rows / a.length; sequence++)
        copy_view(view_rows(dx, sequence * a.length, a.length),
                  view_rows(dy, sequence * tokens + a.count, a.length));
    View by_sequence = view_dense(dy.data, dy.dtype, dy.rows / tokens, tokens * dy.cols);
    if (view_exists(d_prefix))
        sum_columns(launch, d_prefix, view_cols(by_sequence, 0, d_prefix.cols));
}
