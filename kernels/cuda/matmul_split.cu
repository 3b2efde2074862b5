/* NVIDIA's bug 6580689: algorithm 66 drops the last K % splits terms when K / splits is a whole number of its
 * stages. The guard goes by shape, so it holds whichever versions have the fault. */
#include "kernels/cuda/matmul_split.cuh"

constexpr int32_t FAULTY_ALGORITHM = 66;

/* 0 if the algorithm has none. */
template <class Value>
static Value attribute(const cublasLtMatmulAlgo_t &algorithm, cublasLtMatmulAlgoConfigAttributes_t name)
{
    Value value = 0;
    size_t written = 0;
    cublasLtMatmulAlgoConfigGetAttribute(&algorithm, name, &value, sizeof value, &written);
    return value;
}

/* The terms in a stage, or a divisor of that. */
static int64_t stage_terms(uint32_t stages)
{
    auto is = [&](uint32_t first, uint32_t last, uint32_t automatic) {
        return (stages >= first && stages <= last) || stages == automatic;
    };
    if (is(CUBLASLT_MATMUL_STAGES_128x1, CUBLASLT_MATMUL_STAGES_128x6, CUBLASLT_MATMUL_STAGES_128xAUTO))
        return 128;
    if (is(CUBLASLT_MATMUL_STAGES_64x1, CUBLASLT_MATMUL_STAGES_64x6, CUBLASLT_MATMUL_STAGES_64xAUTO))
        return 64;
    if (is(CUBLASLT_MATMUL_STAGES_32x1, CUBLASLT_MATMUL_STAGES_32x6, CUBLASLT_MATMUL_STAGES_32xAUTO))
        return 32;
    return 8;
}

int32_t split_count(const cublasLtMatmulAlgo_t &algorithm)
{
    return attribute<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
}

bool split_loses_terms(const cublasLtMatmulAlgo_t &algorithm, int64_t depth)
{
    int32_t splits = split_count(algorithm);
    return splits > 1 && depth % splits != 0 &&
           attribute<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_ID) == FAULTY_ALGORITHM &&
           depth / splits % stage_terms(attribute<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_STAGES_ID)) == 0;
}

bool split_into(cublasLtMatmulAlgo_t *algorithm, int32_t splits)
{
    return cublasLtMatmulAlgoConfigSetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits,
                                                sizeof splits) == CUBLAS_STATUS_SUCCESS;
}
