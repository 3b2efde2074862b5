/* Stores what an optimizer's kernel has computed. */
#pragma once

#include "kernels/cuda/pack.cuh"

#include "kernels/common/updated_weights.h"

DEVICE void store_weights(const Weights &w, int64_t row, int64_t col, Pack pack)
{
    if (w.exact.data != w.working.data)
        store_pack(w.exact, row, col, pack);
    auto noise = [&](int i) {
        return random_bits(w.key, (uint32_t)(w.first + row * w.working.stride + col + i));
    };
    if (w.stochastic && w.working.dtype == DTYPE_BF16) {
        EACH_IN_PACK (i)
            pack.v[i] = bf16_to_float(bf16_from_float_stochastic(pack.v[i], noise(i)));
    } else if (w.stochastic) {
        EACH_IN_PACK (i)
            pack.v[i] = widen_f16(f16_from_float_stochastic(pack.v[i], noise(i)));
    }
    store_pack(w.working, row, col, pack);
}
