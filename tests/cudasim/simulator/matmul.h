/* The arithmetic of the cuBLASLt stand-in. */
#pragma once

#include <library_types.h>
#include <stddef.h>
#include <stdint.h>

namespace cudasim
{

/* Of a column-major matrix. */
struct Layout {
    cudaDataType type;
    int64_t rows, cols, ld;

    bool is_fp8() const
    {
        return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2;
    }

    size_t element_bytes() const
    {
        return type == CUDA_R_32F ? 4 : is_fp8() ? 1 : 2;
    }

    size_t bytes() const
    {
        return ((cols - 1) * ld + rows) * element_bytes();
    }
};

/* d = alpha op(a) op(b) + beta c + bias. The bias, if any, has d's type and an element for each row. */
struct Matmul {
    Layout a, b, c, d;
    bool transpose_a, transpose_b;

    int64_t depth() const
    {
        return transpose_a ? a.rows : a.cols;
    }
};

struct Operands {
    const void *a, *b, *c, *bias;
    void *d;
    float alpha, beta;
    const float *a_scale, *b_scale; /* optional: they multiply alpha, and are read as the matmul runs */
};

/* How the real library may depart from summing in fp32 and rounding once. */
struct Flaws {
    int64_t terms_lost; /* from the end of each sum */
    bool rounds_before_addend, rounds_before_bias, loses_bias;
};

/* With beta 0, c is not read. */
void compute(const Matmul &matmul, const Operands &operands, const Flaws &flaws);

} // namespace cudasim
