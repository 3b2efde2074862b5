/* A tiled matmul in fp32 arithmetic. It serves bf16 on GPUs that have no bf16 tensor cores, and whatever
 * cuBLASLt refuses. */
#include "kernels/cuda/matmul.cuh"
#include "kernels/cuda/pack.cuh"

extern "C" {
#include "engine/base/fp8.h"
}

/* A block's tile is SIDE x SIDE, and each thread has a PACK x PACK square of it. */
enum { SIDE = 128, DEPTH = 16, THREADS = (SIDE / PACK) * (SIDE / PACK) };
static_assert(SIDE * DEPTH == THREADS * PACK, "each thread loads one pack of each factor");

struct alignas(16) Panel {
    float at[DEPTH][SIDE];
};

/* FP8 factors are padded, so their packs are whole. */
DEVICE Pack load_factor(View view, int64_t row, int64_t col)
{
    if (!dtype_is_fp8(view.dtype))
        return load_pack(view, row, col);
    uint64_t codes = *(const uint64_t *)((const char *)view.data + row * view.stride + col);
    Pack pack;
    EACH_IN_PACK (i)
        pack.v[i] = fp8_to_float(fp8_format(view.dtype), (uint8_t)(codes >> 8 * i));
    return pack;
}

/* panel[k][i] = element (first + i, k0 + k) of a matrix that is stored that way or, if `by_depth`, with its
 * depth as rows. Past its edges, zeros. */
DEVICE void load_panel(Panel &panel, View view, bool by_depth, int64_t first, int64_t k0)
{
    int t = (int)threadIdx.x;
    int i = by_depth ? t % (SIDE / PACK) * PACK : t % SIDE,
        k = by_depth ? t / (SIDE / PACK) : t / SIDE * PACK;
    int64_t row = by_depth ? k0 + k : first + i, col = by_depth ? first + i : k0 + k;
    Pack pack = row < view.rows && col < view.cols ? load_factor(view, row, col) : Pack{};
    EACH_IN_PACK (j)
        panel.at[by_depth ? k : k + j][by_depth ? i + j : i] = pack.v[j];
}

DEVICE void store_square(const Matmul &m, const Pack (&sums)[PACK], int64_t row, int64_t col)
{
    Pack bias = view_exists(m.bias) ? load_pack(m.bias, 0, col) : Pack{};
    float scale = m.scale;
    if (dtype_is_fp8(m.a.view.dtype))
        scale *= *(const float *)m.a_scale * *(const float *)m.b_scale;
    EACH_IN_PACK (i) {
        Pack result;
        EACH_IN_PACK (j)
            result.v[j] = scale * sums[i].v[j] + bias.v[j];
        if (row + i < m.out.rows)
            accumulate_pack(m.out, row + i, col, result);
    }
}

static __global__ void __launch_bounds__(THREADS)
    plain_matmul_kernel(const __grid_constant__ Matmul m, int64_t depth)
{
    __shared__ Panel a, b;
    int64_t across = divide_up(m.out.cols, SIDE), row = blockIdx.x / across * SIDE,
            col = blockIdx.x % across * SIDE;
    int down = (int)threadIdx.x / (SIDE / PACK) * PACK, along = (int)threadIdx.x % (SIDE / PACK) * PACK;
    bool inside = row + down < m.out.rows && col + along < m.out.cols;
    Pack sums[PACK] = {};
    for (int64_t k0 = 0; k0 < depth; k0 += DEPTH) {
        load_panel(a, m.a.view, m.a.transposed, row, k0);
        load_panel(b, m.b.view, !m.b.transposed, col, k0);
        __syncthreads();
        for (int k = 0; inside && k < DEPTH; k++) {
            Pack left, right;
            EACH_IN_PACK (i) {
                left.v[i] = a.at[k][down + i];
                right.v[i] = b.at[k][along + i];
            }
            EACH_IN_PACK (i)
                EACH_IN_PACK (j)
                    sums[i].v[j] += left.v[i] * right.v[j];
        }
        __syncthreads();
    }
    if (inside)
        store_square(m, sums, row + down, col + along);
}

void multiply_plainly(const Launch &launch, const Matmul &m)
{
    unsigned tiles = (unsigned)(divide_up(m.out.rows, SIDE) * divide_up(m.out.cols, SIDE));
    start_kernel(plain_matmul_kernel, tiles, THREADS, 0, launch.stream, m, factor_cols(m.a));
}
