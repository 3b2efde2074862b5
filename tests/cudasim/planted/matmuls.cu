/* Faults in the use of cuBLASLt. Each experiment changes a sound matmul in one way. */
#include <cublasLt.h>

#include "tests/cudasim/planted/planted.cuh"

enum { SIDE = 8, ELEMENTS = SIDE * SIDE, WORKSPACE_BYTES = 4096 };

static void must(cublasStatus_t status)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        give_up(cublasLtGetStatusString(status));
}

struct Matrix {
    float *data = counting(2 * ELEMENTS);
    cublasLtMatrixLayoutOpaque_t layout;

    Matrix()
    {
        lay_out(CUDA_R_32F);
    }

    void lay_out(cudaDataType type, int rows = SIDE, int cols = SIDE, int ld = SIDE)
    {
        must(cublasLtMatrixLayoutInit(&layout, type, rows, cols, ld));
    }
};

struct Multiplication {
    cublasLtHandle_t handle;
    cublasLtMatmulDescOpaque_t description;
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t choice;
    Matrix a, b, d;
    char *workspace = (char *)device_floats(WORKSPACE_BYTES);
    uint64_t workspace_bytes = WORKSPACE_BYTES;
    float alpha = 1, beta = 0;

    Multiplication()
    {
        must(cublasLtCreate(&handle));
        must(cublasLtMatmulDescInit(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F));
        must(cublasLtMatmulPreferenceInit(&preference));
        prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    }

    ~Multiplication()
    {
        must(cublasLtDestroy(handle));
    }

    template <class T> void set(cublasLtMatmulDescAttributes_t attribute, T value)
    {
        must(cublasLtMatmulDescSetAttribute(&description, attribute, &value, sizeof value));
    }

    template <class T> void prefer(cublasLtMatmulPreferenceAttributes_t attribute, T value)
    {
        must(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    }

    void add_bias(const float *bias)
    {
        set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
        set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }

    void choose()
    {
        int found;
        must(cublasLtMatmulAlgoGetHeuristic(handle, &description, &a.layout, &b.layout, &d.layout, &d.layout,
                                            &preference, 1, &choice, &found));
    }

    void check()
    {
        cublasLtMatmulHeuristicResult_t result;
        must(cublasLtMatmulAlgoCheck(handle, &description, &a.layout, &b.layout, &d.layout, &d.layout,
                                     &choice.algo, &result));
    }

    void run()
    {
        must(cublasLtMatmul(handle, &description, &alpha, a.data, &a.layout, b.data, &b.layout, &beta, d.data,
                            &d.layout, d.data, &d.layout, &choice.algo, workspace, workspace_bytes, nullptr));
    }
};

/* `before` comes ahead of the choice of an algorithm, and `after` between that and the matmul. */
#define MATMUL_EXPERIMENT(name, before, after)                                                               \
    EXPERIMENT(name)                                                                                         \
    {                                                                                                        \
        Multiplication m;                                                                                    \
        before;                                                                                              \
        m.choose();                                                                                          \
        after;                                                                                               \
        m.run();                                                                                             \
    }

static void set_types(Multiplication &m, cudaDataType a, cudaDataType b, cudaDataType d)
{
    m.a.lay_out(a);
    m.b.lay_out(b);
    m.d.lay_out(d);
}

static void set_columns(Multiplication &m, int columns)
{
    m.b.lay_out(CUDA_R_32F, SIDE, columns);
    m.d.lay_out(CUDA_R_32F, SIDE, columns);
}

/* Sound as it stands: 16 bytes deep, with A transposed. */
static void set_fp8(Multiplication &m, cudaDataType a = CUDA_R_8F_E4M3, int depth = 16)
{
    m.a.lay_out(a, depth, SIDE, 16);
    m.b.lay_out(CUDA_R_8F_E5M2, depth, SIDE, 16);
    m.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
}

static const float HOST_SCALE = 1;

/* clang-format off */
MATMUL_EXPERIMENT(fp8_on_turing, if (faulty) set_fp8(m), )
MATMUL_EXPERIMENT(fp8_both_e5m2, set_fp8(m, faulty ? CUDA_R_8F_E5M2 : CUDA_R_8F_E4M3), )
MATMUL_EXPERIMENT(fp8_not_padded, set_fp8(m, CUDA_R_8F_E4M3, 16 - faulty), )
MATMUL_EXPERIMENT(fp8_not_tn, set_fp8(m); if (faulty) m.set(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T), )
MATMUL_EXPERIMENT(fp8_misaligned, set_fp8(m); m.prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 16 >> faulty), )
MATMUL_EXPERIMENT(fp8_scale_on_host, set_fp8(m),
                   m.set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, faulty ? &HOST_SCALE : counting(1)))
MATMUL_EXPERIMENT(scale_without_fp8, , if (faulty) m.set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, counting(1)))
MATMUL_EXPERIMENT(mixed_factors, set_types(m, CUDA_R_16F, faulty ? CUDA_R_32F : CUDA_R_16F, CUDA_R_32F), )
MATMUL_EXPERIMENT(narrow_result, set_types(m, CUDA_R_32F, CUDA_R_32F, faulty ? CUDA_R_16F : CUDA_R_32F), )
MATMUL_EXPERIMENT(bf16_on_turing, if (faulty) set_types(m, CUDA_R_16BF, CUDA_R_16BF, CUDA_R_16BF), )
MATMUL_EXPERIMENT(short_leading_dimension, m.a.lay_out(CUDA_R_32F, SIDE, SIDE, SIDE - faulty), )
MATMUL_EXPERIMENT(shapes_disagree, m.a.lay_out(CUDA_R_32F, SIDE, SIDE - faulty), )
MATMUL_EXPERIMENT(empty_matmul, set_columns(m, !faulty), )
MATMUL_EXPERIMENT(wide_attribute, if (faulty) m.set(CUBLASLT_MATMUL_DESC_TRANSA, (int64_t)CUBLAS_OP_T), )
MATMUL_EXPERIMENT(short_bias, m.add_bias(counting(SIDE - faulty)), )
MATMUL_EXPERIMENT(misaligned_bias, m.add_bias(counting(2 * SIDE) + 4 - faulty), )
MATMUL_EXPERIMENT(misaligned_workspace, , m.workspace += faulty ? 128 : 256)
MATMUL_EXPERIMENT(small_workspace, , m.workspace_bytes = m.choice.workspaceSize - faulty)
MATMUL_EXPERIMENT(result_in_workspace, , if (faulty) m.d.data = (float *)m.workspace)
MATMUL_EXPERIMENT(result_is_a_factor, , if (faulty) m.d.data = m.a.data)
MATMUL_EXPERIMENT(matrix_past_end, , m.a.data += ELEMENTS + 4 * faulty)
MATMUL_EXPERIMENT(alignment_not_declared,
                   if (!faulty) m.prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 4), m.a.data++)
MATMUL_EXPERIMENT(algorithm_for_other_strides, , m.a.lay_out(CUDA_R_32F, SIDE, SIDE, SIDE + 4 - faulty); m.check())
MATMUL_EXPERIMENT(algorithm_for_other_epilogue, , if (faulty) m.add_bias(counting(SIDE)))
MATMUL_EXPERIMENT(algorithm_for_other_sizes, , set_columns(m, 3); if (!faulty) m.check())
/* clang-format on */

EXPERIMENT(matmul_not_transposed)
{
    Multiplication m;
    m.set(CUBLASLT_MATMUL_DESC_TRANSA, faulty ? CUBLAS_OP_N : CUBLAS_OP_T);
    m.add_bias(counting(SIDE));
    m.alpha = 2;
    m.beta = 3;
    m.choose();
    m.run();
    expect(m.d.data, ELEMENTS, [](int i) {
        int row = i % SIDE, col = i / SIDE, sum = 0;
        for (int k = 0; k < SIDE; k++)
            sum += (row * SIDE + k) * (col * SIDE + k);
        return 2 * sum + 3 * i + row;
    });
}
