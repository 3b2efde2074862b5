/* Which kernel takes a matmul, and in what pieces. */
#include "kernels/cuda/matmul.cuh"

#include "kernels/cuda/matmul_library.cuh"

#define WORTH_TRIMMING 64 /* elements: the ragged end of a longer side is multiplied apart */
#define MAX_ROWS MIB      /* of a result, in one call */

/* The share of a matmul that gives some rows and columns of its result, from some of its depth. */
static Matmul share_of(Matmul m, int64_t row, int64_t rows, int64_t col, int64_t cols, int64_t k,
                       int64_t depth)
{
    m.out = view_cols(view_rows(m.out, row, rows), col, cols);
    m.out.add |= k > 0;
    m.bias = k > 0 ? View{} : view_cols(m.bias, col, cols);
    m.a = factor_block(m.a, row, rows, k, depth);
    m.b = factor_block(m.b, k, depth, col, cols);
    return m;
}

/* One odd side, such as GPT-2's 50,257 words, would take a whole matmul off the fast kernels. Where
 * trimming it leaves all aligned, this gives the aligned bulk and the few rows or columns that are left. */
static bool trim(const Matmul &m, Matmul *bulk, Matmul *rest)
{
    if (m.a.view.dtype == DTYPE_F32 || alignment_of(m.a.view) < FAST_ALIGNMENT ||
        alignment_of(m.b.view) < FAST_ALIGNMENT || alignment_of(m.out) < FAST_ALIGNMENT)
        return false;
    auto ragged = [](int64_t side) { return side > WORTH_TRIMMING ? side % (FAST_ALIGNMENT / 2) : 0; };
    int64_t rows = m.out.rows, cols = m.out.cols, depth = factor_cols(m.a);
    if (int64_t end = ragged(cols)) {
        *bulk = share_of(m, 0, rows, 0, cols - end, 0, depth);
        *rest = share_of(m, 0, rows, cols - end, end, 0, depth);
    } else if ((end = m.a.transposed ? ragged(rows) : 0)) {
        *bulk = share_of(m, 0, rows - end, 0, cols, 0, depth);
        *rest = share_of(m, rows - end, end, 0, cols, 0, depth);
    } else if ((end = !m.a.transposed || m.b.transposed ? ragged(depth) : 0)) {
        *bulk = share_of(m, 0, rows, 0, cols, 0, depth - end);
        *rest = share_of(m, 0, rows, 0, cols, depth - end, end);
    } else {
        return false; /* a count of tokens is never a contiguous side, so it may be anything */
    }
    return true;
}

/* A batch of images has millions of rows, and some versions of the library fail at 65,535 x 32. */
static bool shorten(const Matmul &m, Matmul *bulk, Matmul *rest)
{
    if (m.out.rows <= MAX_ROWS)
        return false;
    *bulk = share_of(m, 0, MAX_ROWS, 0, m.out.cols, 0, factor_cols(m.a));
    *rest = share_of(m, MAX_ROWS, m.out.rows - MAX_ROWS, 0, m.out.cols, 0, factor_cols(m.a));
    return true;
}

void multiply(const Launch &launch, View workspace, const Matmul &m)
{
    if (m.out.rows == 0 || m.out.cols == 0)
        return;
    Matmul bulk, rest;
    bool taken = library_takes(launch, m);
    if (has_few_rows(m)) {
        multiply_few_rows(launch, m);
    } else if (taken && (trim(m, &bulk, &rest) || shorten(m, &bulk, &rest))) {
        multiply(launch, workspace, bulk);
        multiply(launch, workspace, rest);
    } else if (!taken || !multiply_by_library(launch, workspace, m)) {
        multiply_plainly(launch, m);
    }
}
