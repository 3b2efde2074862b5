/* The cuBLASLt stand-in's descriptors of a matmul, a matrix and a preference. */
#include "tests/cudasim/simulator/cublaslt.h"
#include "tests/cudasim/simulator/report.h"

using namespace cudasim;

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t opaque, size_t,
                                               cublasComputeType_t compute_type, cudaDataType_t scale_type)
{
    if (compute_type != CUBLAS_COMPUTE_32F)
        fault("only CUBLAS_COMPUTE_32F is simulated");
    REQUIRE(scale_type == CUDA_R_32F, NOT_SUPPORTED, "fp32 sums take fp32 scales");
    inside<Description>(opaque) = {CUBLAS_OP_N, CUBLAS_OP_N, CUBLASLT_EPILOGUE_DEFAULT};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque,
                                              cublasLtMatmulDescAttributes_t attribute, const void *value,
                                              size_t bytes)
{
    auto &description = inside<Description>(opaque);
    switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
        return set(description.transpose_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
        return set(description.transpose_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return set(description.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
        return set(description.bias, value, bytes);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
        return set(description.a_scale, value, bytes);
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
        return set(description.b_scale, value, bytes);
    default:
        fault("the matmul attribute %d is not simulated", attribute);
    }
}

/* Like the real one, it leaves judgement to the calls that use the layout. */
cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t opaque, size_t, cudaDataType type,
                                                 uint64_t rows, uint64_t cols, int64_t ld)
{
    inside<Layout>(opaque) = {type, (int64_t)rows, (int64_t)cols, ld};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t opaque, size_t)
{
    inside<Preference>(opaque) = {0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t bytes)
{
    auto &preference = inside<Preference>(opaque);
    switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
        return set(preference.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
        return set(preference.reductions, value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
        return set(preference.alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value,
                   bytes);
    default:
        fault("the preference %d is not simulated", attribute);
    }
}

Request::Request(cublasLtMatmulDesc_t opaque, std::array<cublasLtMatrixLayout_t, MATRICES> layouts)
{
    const auto &description = inside<Description>(opaque);
    biased = description.epilogue == CUBLASLT_EPILOGUE_BIAS;
    if (!biased && description.epilogue != CUBLASLT_EPILOGUE_DEFAULT)
        fault("the epilogue %u is not simulated", description.epilogue);
    (Matmul &)*this = {inside<Layout>(layouts[A]),
                       inside<Layout>(layouts[B]),
                       inside<Layout>(layouts[C]),
                       inside<Layout>(layouts[D]),
                       description.transpose_a != CUBLAS_OP_N,
                       description.transpose_b != CUBLAS_OP_N};
}
