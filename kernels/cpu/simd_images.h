/* The part of simd.c that only images need. */
#pragma once

#include "kernels/cpu/each.h"
#include "kernels/cpu/simd.h"

static inline void add_moments(double *sums, double *products, const float *a, const float *x, int64_t n)
{
    EACH (i, n) {
        sums[i] += a[i];
        products[i] += (double)a[i] * x[i];
    }
}

static inline void batch_norm(float *y, const float *x, const float *residual, const Lanes *lanes, bool relu,
                              int64_t n)
{
    const float *mean = lanes->mean, *scale = lanes->scale, *shift = lanes->shift;
    float lowest = relu ? 0.0f : -INFINITY;
    if (residual) {
        EACH (i, n) {
            float sum = (x[i] - mean[i]) * scale[i] + shift[i] + residual[i];
            y[i] = sum < lowest ? lowest : sum;
        }
        return;
    }
    EACH (i, n) {
        float sum = (x[i] - mean[i]) * scale[i] + shift[i];
        y[i] = sum < lowest ? lowest : sum;
    }
}

static inline void batch_norm_backward(float *dx, const float *g, const float *x, const Lanes *lanes,
                                       int64_t n)
{
    const float *mean = lanes->mean, *scale = lanes->scale, *shift = lanes->shift, *slope = lanes->slope;
    EACH (i, n)
        dx[i] = (g[i] - shift[i] - (x[i] - mean[i]) * slope[i]) * scale[i];
}

static inline void pass_where_positive(float *g, const float *dy, const float *y, int64_t n)
{
    EACH (i, n) {
        float gradient = dy[i];
        g[i] = y[i] > 0 ? gradient : 0.0f;
    }
}

static inline void keep_larger(float *peak, int32_t *owners, const float *x, int32_t owner, int64_t n)
{
    EACH (i, n) {
        float value = x[i], held = peak[i];
        int32_t holder = owners[i];
        bool larger = (value > held) | isnan(value);
        peak[i] = larger ? value : held;
        owners[i] = larger ? owner : holder;
    }
}

static inline void add_owned(float *sum, const float *x, const int32_t *owners, int32_t owner, int64_t n)
{
    EACH (i, n) {
        float value = x[i];
        sum[i] += owners[i] == owner ? value : 0.0f;
    }
}
