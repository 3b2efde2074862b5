/* A matrix as a matmul reads it: as stored, or transposed. */
#pragma once

#include "engine/call.h"

typedef struct {
    View view;
    bool transposed;
} Factor;

static inline Factor plain(View view)
{
    return (Factor){view, false};
}

static inline Factor transposed(View view)
{
    return (Factor){view, true};
}

static inline int64_t factor_rows(Factor factor)
{
    return factor.transposed ? factor.view.cols : factor.view.rows;
}

static inline int64_t factor_cols(Factor factor)
{
    return factor.transposed ? factor.view.rows : factor.view.cols;
}

static inline View view_block(View view, int64_t row, int64_t rows, int64_t col, int64_t cols)
{
    return view_cols(view_rows(view, row, rows), col, cols);
}

static inline Factor factor_block(Factor f, int64_t row, int64_t rows, int64_t col, int64_t cols)
{
    f.view =
        f.transposed ? view_block(f.view, col, cols, row, rows) : view_block(f.view, row, rows, col, cols);
    return f;
}
