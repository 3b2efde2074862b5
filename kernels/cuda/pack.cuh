/* Eight consecutive elements of a row, as floats. They move in 16-byte accesses wherever they are whole and
 * aligned, which in real models is always. The dtype is a run-time value: every thread takes the same
 * branch, and these kernels wait on memory, not on instructions. */
#pragma once

#include "kernels/cuda/launch.cuh"

enum { PACK = 8 };

struct Pack {
    float v[PACK];
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define EACH_IN_PACK(i) _Pragma("unroll") for (int i = 0; i < PACK; i++)

DEVICE uint32_t round_pair(Dtype dtype, float first, float second)
{
    return dtype == DTYPE_BF16 ? round_to_bf16x2(first, second) : round_to_f16x2(first, second);
}

DEVICE float widen(Dtype dtype, uint16_t code)
{
    return dtype == DTYPE_BF16 ? bf16_to_float(code) : widen_f16(code);
}

/* What storing `value` and loading it again would give. */
DEVICE float as_stored(Dtype dtype, float value)
{
    return dtype == DTYPE_F32 ? value : widen(dtype, (uint16_t)round_pair(dtype, value, 0));
}

DEVICE float load_one(View view, int64_t row, int64_t col)
{
    int64_t at = row * view.stride + col;
    return view.dtype == DTYPE_F32 ? ((const float *)view.data)[at]
                                   : widen(view.dtype, ((const uint16_t *)view.data)[at]);
}

DEVICE void store_one(View view, int64_t row, int64_t col, float value)
{
    int64_t at = row * view.stride + col;
    if (view.dtype == DTYPE_F32)
        ((float *)view.data)[at] = value;
    else
        ((uint16_t *)view.data)[at] = (uint16_t)round_pair(view.dtype, value, 0);
}

DEVICE char *address_of(View view, int64_t row, int64_t col)
{
    return (char *)view.data + (row * view.stride + col) * (view.dtype == DTYPE_F32 ? 4 : 2);
}

/* Whether the pack at `address` is whole and aligned. */
DEVICE bool is_wide(View view, int64_t col, const char *address)
{
    return (col <= view.cols - PACK) & ((uintptr_t)address % sizeof(uint4) == 0);
}

/* A pack as it lies in memory: 16-bit elements fill half of the words. A thread waits for a load only when it
 * unpacks it, so one that fetches several packs first has them all in flight together. */
struct Fetched {
    uint32_t words[PACK];
};

DEVICE void fetch_wide(uint32_t *words, const uint4 *from)
{
    uint4 four = *from;
    words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
}

/* Elements past the row's end are 0, and so is all of an absent view. */
DEVICE Fetched fetch_pack(View view, int64_t row, int64_t col)
{
    Fetched fetched = {};
    if (!view_exists(view))
        return fetched;
    const char *address = address_of(view, row, col);
    if (is_wide(view, col, address)) {
        fetch_wide(fetched.words, (const uint4 *)address);
        if (view.dtype == DTYPE_F32)
            fetch_wide(fetched.words + PACK / 2, (const uint4 *)address + 1);
    } else if (view.dtype == DTYPE_F32) {
        EACH_IN_PACK (i)
            if (i < view.cols - col)
                fetched.words[i] = float_bits(((const float *)address)[i]);
    } else {
        EACH_IN_PACK (i)
            if (i < view.cols - col)
                fetched.words[i / 2] |= (uint32_t)((const uint16_t *)address)[i] << 16 * (i % 2);
    }
    return fetched;
}

DEVICE Pack unpack(Dtype dtype, const Fetched &fetched)
{
    Pack pack;
    if (dtype == DTYPE_BF16) {
        EACH_IN_PACK (i)
            pack.v[i] = bf16_to_float((uint16_t)(fetched.words[i / 2] >> 16 * (i % 2)));
    } else if (dtype == DTYPE_F16) {
        EACH_IN_PACK (i)
            pack.v[i] = widen_f16((uint16_t)(fetched.words[i / 2] >> 16 * (i % 2)));
    } else {
        EACH_IN_PACK (i)
            pack.v[i] = float_from_bits(fetched.words[i]);
    }
    return pack;
}

DEVICE Pack load_pack(View view, int64_t row, int64_t col)
{
    return unpack(view.dtype, fetch_pack(view, row, col));
}

DEVICE void add_pack(Pack &sum, const Pack &term)
{
    EACH_IN_PACK (i)
        sum.v[i] += term.v[i];
}

DEVICE Pack multiplied(Pack a, const Pack &b)
{
    EACH_IN_PACK (i)
        a.v[i] *= b.v[i];
    return a;
}

DEVICE Pack scaled(Pack pack, float factor)
{
    EACH_IN_PACK (i)
        pack.v[i] *= factor;
    return pack;
}

DEVICE uint4 round_pack(Dtype dtype, const float *v)
{
    return uint4{round_pair(dtype, v[0], v[1]), round_pair(dtype, v[2], v[3]), round_pair(dtype, v[4], v[5]),
                 round_pair(dtype, v[6], v[7])};
}

/* Elements past the row's end are left out. */
DEVICE void store_pack(View view, int64_t row, int64_t col, const Pack &pack)
{
    const float *v = pack.v;
    uint4 *wide = (uint4 *)address_of(view, row, col);
    if (!is_wide(view, col, (const char *)wide)) {
        EACH_IN_PACK (i)
            if (col + i < view.cols)
                store_one(view, row, col + i, v[i]);
    } else if (view.dtype == DTYPE_F32) {
        wide[0] = uint4{float_bits(v[0]), float_bits(v[1]), float_bits(v[2]), float_bits(v[3])};
        wide[1] = uint4{float_bits(v[4]), float_bits(v[5]), float_bits(v[6]), float_bits(v[7])};
    } else {
        *wide = view.dtype == DTYPE_BF16 ? round_pack(DTYPE_BF16, v) : round_pack(DTYPE_F16, v);
    }
}

/* Stores a gradient, or adds to it if the view says so. */
DEVICE void accumulate_pack(View view, int64_t row, int64_t col, Pack pack)
{
    if (view.add)
        add_pack(pack, load_pack(view, row, col));
    store_pack(view, row, col, pack);
}

/* Calls visit(row, col) for each pack of a matrix, across the grid, with neighbours on adjacent threads. */
template <class Visit> DEVICE void each_pack(int64_t rows, int64_t cols, Visit visit)
{
    int64_t across = divide_up(cols, PACK), threads = (int64_t)gridDim.x * blockDim.x;
    for (int64_t index = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; index < rows * across;
         index += threads)
        visit(index / across, index % across * PACK);
}

enum { PACK_THREADS = 256 };

/* Starts a kernel that uses each_pack() on a matrix of this shape, unless it is empty. */
template <class... Parameters, class... Arguments>
static void start_on_packs(const Launch &launch, View shape, void (*kernel)(Parameters...),
                           Arguments... arguments)
{
    if (int64_t packs = shape.rows * divide_up(shape.cols, PACK))
        start_kernel(kernel, blocks_for(packs, PACK_THREADS), PACK_THREADS, 0, launch.stream, arguments...);
}

/* Copies the columns from `first` on, of floating-point views of one shape, unless those are the same. */
void copy_last_columns(const Launch &launch, View to, View from, int64_t first);
