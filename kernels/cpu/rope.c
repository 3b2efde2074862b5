/* Rotary position embedding. */
#include <math.h>
#include <string.h>

#include "kernels/common/rope_rows.h"
#include "kernels/cpu/launch.h"

void cpu_rope_table(Launch *launch, const Call *call)
{
    if (only_sizing(launch))
        return;
    View table = call->values[Y];
    const int32_t *positions = call->values[X].data;
    View spans = call_optional(call, ROPE_TABLE_SPANS);
    RopeTableAttrs how = call->attrs->rope_table;
    int64_t half = table.cols / 2;
#pragma omp parallel for num_threads(threads_for(launch, table))
    for (int64_t row = 0; row < table.rows; row++) {
        float *out = view_at(table, row, 0);
        const float *frequencies =
            view_at(call->values[ROPE_TABLE_FREQUENCIES], frequency_row(spans, how.short_length, row), 0);
        for (int64_t i = 0; i < half; i++)
            sincosf((float)positions[row] * frequencies[i], &out[half + i], &out[i]);
        for (int64_t i = 0; how.magnitude != 0 && i < table.cols; i++)
            out[i] *= how.magnitude;
    }
}

/* The gradient turns the other way. */
static void turn(Launch *launch, const Call *call, View to, View from)
{
    Heads heads = call->attrs->rope.heads;
    int64_t turned = (heads.queries + heads.keys) * heads.size, half = call->values[ROPE_TABLE].cols / 2;
    View buffers = take_thread_rows(launch, turned);
    if (only_sizing(launch))
        return;
    const Simd *simd = launch->simd;
    const int32_t *positions = call_optional(call, ROPE_POSITIONS).data;
    copy_view(view_cols(to, turned, to.cols - turned), view_cols(from, turned, to.cols - turned));
    from = view_cols(from, 0, turned);
    to = view_cols(to, 0, turned);
#pragma omp parallel for num_threads(threads_for(launch, to))
    for (int64_t row = 0; row < to.rows; row++) {
        float *buffer = my_row(buffers), *y = result_row(to, row, buffer);
        const float *x = load_row(simd, from, row, buffer),
                    *table = view_at(call->values[ROPE_TABLE], row, 0);
        if (2 * half < heads.size && y != x)
            memcpy(y, x, turned * sizeof *y);
        for (int64_t at = 0; at < turned; at += heads.size)
            simd->rotate(y + at, x + at, table, call->backward ? -1.0f : 1.0f, half);
        float factor = query_factor(positions, call->attrs->rope.query_scale, row);
        for (int64_t head = 0; factor != 1 && head < heads.queries; head++)
            for (int64_t i = 0; i < 2 * half; i++)
                y[head * heads.size + i] *= factor;
        store_row(simd, to, row, y);
    }
}

void cpu_rope(Launch *launch, const Call *call)
{
    turn(launch, call, call->values[Y], call->values[X]);
}

void cpu_rope_backward(Launch *launch, const Call *call)
{
    turn(launch, call, call->gradients[X], call->gradients[Y]);
}
