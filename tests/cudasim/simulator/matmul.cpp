#include "tests/cudasim/simulator/matmul.h"

#include <algorithm>
#include <cblas.h>
#include <string.h>
#include <vector>

#include "tests/cudasim/simulator/formats.h"

namespace cudasim
{

/* Without the gaps between its columns. */
static std::vector<float> widened(const Layout &layout, const void *data)
{
    std::vector<float> dense(layout.rows * layout.cols);
    for (int64_t col = 0; col < layout.cols; col++) {
        float *to = &dense[col * layout.rows];
        if (layout.type == CUDA_R_32F) {
            memcpy(to, (const float *)data + col * layout.ld, layout.rows * sizeof(float));
            continue;
        }
        if (layout.is_fp8()) {
            const uint8_t *bytes = (const uint8_t *)data + col * layout.ld;
            std::transform(bytes, bytes + layout.rows, to,
                           layout.type == CUDA_R_8F_E4M3 ? widen_e4m3 : widen_e5m2);
            continue;
        }
        const uint16_t *codes = (const uint16_t *)data + col * layout.ld;
        for (int64_t row = 0; row < layout.rows; row++)
            to[row] = layout.type == CUDA_R_16F ? widen_f16(codes[row]) : widen_bf16(codes[row]);
    }
    return dense;
}

static void store(const Layout &layout, void *data, int64_t row, int64_t col, float value)
{
    int64_t at = col * layout.ld + row;
    if (layout.type == CUDA_R_32F)
        ((float *)data)[at] = value;
    else
        ((uint16_t *)data)[at] = layout.type == CUDA_R_16F ? round_to_f16(value) : round_to_bf16(value);
}

static float rounded(const Layout &layout, float value)
{
    return layout.type == CUDA_R_32F   ? value
           : layout.type == CUDA_R_16F ? widen_f16(round_to_f16(value))
                                       : widen_bf16(round_to_bf16(value));
}

void compute(const Matmul &matmul, const Operands &operands, const Flaws &flaws)
{
    int m = (int)matmul.d.rows, n = (int)matmul.d.cols, k = (int)(matmul.depth() - flaws.terms_lost);
    std::vector<float> a = widened(matmul.a, operands.a), b = widened(matmul.b, operands.b), d((size_t)m * n);
    float alpha = operands.alpha;
    for (const float *scale : {operands.a_scale, operands.b_scale})
        alpha *= scale ? *scale : 1;
    cblas_sgemm(CblasColMajor, matmul.transpose_a ? CblasTrans : CblasNoTrans,
                matmul.transpose_b ? CblasTrans : CblasNoTrans, m, n, k, alpha, a.data(), (int)matmul.a.rows,
                b.data(), (int)matmul.b.rows, 0, d.data(), m);

    std::vector<float> c, bias;
    if (operands.beta != 0)
        c = widened(matmul.c, operands.c);
    if (operands.bias && !flaws.loses_bias)
        bias = widened({matmul.d.type, m, 1, m}, operands.bias);
    for (int64_t col = 0; col < n; col++) {
        for (int64_t row = 0; row < m; row++) {
            float sum = d[col * m + row];
            if (!c.empty())
                sum = (flaws.rounds_before_addend ? rounded(matmul.d, sum) : sum) +
                      operands.beta * c[col * m + row];
            if (!bias.empty())
                sum = (flaws.rounds_before_bias ? rounded(matmul.d, sum) : sum) + bias[row];
            store(matmul.d, operands.d, row, col, sum);
        }
    }
}

} // namespace cudasim
