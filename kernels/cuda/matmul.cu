/* Which kernel takes a matmul, and in what pieces. */
#include "kernels/cuda/matmul.cuh"

#include "kernels/cuda/matmul_library.cuh"

#define WORTH_TRIMMING 64 /* elements: the ragged end of a longer side is multiplied apart */
#define MAX_ROWS MIB      /* of a result, in one call */

/* The share of a matmul that gives some rows and columns of its result, from some of its depth. */
static Matmul share_of(Matmul p, int64_t row, int64_t rows, int64_t col, int64_t cols, int64_t k,
                       int64_t depth)
{
    p.out = view_cols(view_rows(p.out, row, rows), col, cols);
    p.out.add |= k > 0;
    p.bias = k > 0 ? View{} : view_cols(p.bias, col, cols);
    p.a = factor_block(p.a, row, rows, k, depth);
    p.b = factor_block(p.b, k, depth, col, cols);
    return p;
}

/* One odd side, such as GPT-2's 50,257 words, would take a whole matmul off the fast kernels. Where
 * trimming it leaves all aligned, this gives the aligned bulk and the few rows or columns that are left. */
static bool trim(const Matmul &p, Matmul *bulk, Matmul *rest)
{
    if (p.a.view.dtype == DTYPE_F32 || alignment_of(p.a.view) < FAST_ALIGNMENT ||
        alignment_of(p.b.view) < FAST_ALIGNMENT || alignment_of(p.out) < FAST_ALIGNMENT)
        return false;
    auto ragged = [](int64_t side) { return side > WORTH_TRIMMING ? side % (FAST_ALIGNMENT / 2) : 0; };
    int64_t rows = p.out.rows, cols = p.out.cols, depth = factor_cols(p.a);
    if (int64_t end = ragged(cols)) {
        *bulk = share_of(p, 0, rows, 0, cols - end, 0, depth);
        *rest = share_of(p, 0, rows, cols - end, end, 0, depth);
    } else if ((end = p.a.transposed ? ragged(rows) : 0)) {
        *bulk = share_of(p, 0, rows - end, 0, cols, 0, depth);
        *rest = share_of(p, rows - end, end, 0, cols, 0, depth);
    } else if ((end = !p.a.transposed || p.b.transposed ? ragged(depth) : 0)) {
        *bulk = share_of(p, 0, rows, 0, cols, 0, depth - end);
        *rest = share_of(p, 0, rows, 0, cols, depth - end, end);
    } else {
        return false; /* a count of tokens is never a contiguous side, so it may be anything */
    }
    return true;
}

/* A batch of images has millions of rows, and some versions of the library fail at 65,535 x 32. */
static bool shorten(const Matmul &p, Matmul *bulk, Matmul *rest)
{
    if (p.out.rows <= MAX_ROWS)
        return false;
    *bulk = share_of(p, 0, MAX_ROWS, 0, p.out.cols, 0, factor_cols(p.a));
    *rest = share_of(p, MAX_ROWS, p.out.rows - MAX_ROWS, 0, p.out.cols, 0, factor_cols(p.a));
    return true;
}

void multiply(const Launch &launch, View workspace, const Matmul &p)
{
    if (p.out.rows == 0 || p.out.cols == 0)
        return;
    Matmul bulk, rest;
    bool taken = library_takes(launch, p);
    if (has_few_rows(p)) {
        multiply_few_rows(launch, p);
    } else if (taken && (trim(p, &bulk, &rest) || shorten(p, &bulk, &rest))) {
        multiply(launch, workspace, bulk);
        multiply(launch, workspace, rest);
    } else if (!taken || !multiply_by_library(launch, workspace, p)) {
        multiply_plainly(launch, p);
    }
}
