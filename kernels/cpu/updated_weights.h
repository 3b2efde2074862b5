/* Stores what an optimizer's kernel has computed. */
#pragma once

#include "kernels/common/updated_weights.h"
#include "kernels/cpu/launch.h"

/* Some elements of one row. */
static inline Weights weights_in_row(Weights w, int64_t row, int64_t col, int64_t count)
{
    w.first += row * w.working.stride + col;
    w.working = view_cols(view_rows(w.working, row, 1), col, count);
    w.exact = view_cols(view_rows(w.exact, row, 1), col, count);
    return w;
}

/* The weights are one row. Any master is `values` itself. */
static inline void store_weights(const Simd *simd, Weights w, const float *values)
{
    if (w.stochastic)
        simd->narrow_stochastically(w.working.data, w.working.dtype, values, w.key, w.first, w.working.cols);
    else
        store_row(simd, w.working, 0, values);
}
