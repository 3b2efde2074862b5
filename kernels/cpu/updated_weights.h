/* Stores what an optimizer's kernel has computed. */
#pragma once

#include "kernels/common/updated_weights.h"
#include "kernels/cpu/launch.h"

/* The weights are one row. Any master is `values` itself. */
static inline void store_weights(const Simd *simd, Weights w, const float *values)
{
    if (w.stochastic)
        simd->narrow_stochastically(w.working.data, w.working.dtype, values, w.key, w.first, w.working.cols);
    else
        store_row(simd, w.working, 0, values);
}
