/* The cuBLASLt stand-in's algorithms: the heuristic that offers them, and their attributes. */
#include "tests/cudasim/simulator/cublaslt.h"
#include "tests/cudasim/simulator/report.h"

using namespace cudasim;

constexpr int32_t FAULTY_ID = 66, STAGE = 64, MIN_TERMS_IN_A_SPLIT = 4;

/* In the heuristic's order. As on an H100, the faulty algorithm comes first, and several times. */
static const struct {
    int32_t id, splits;
} CANDIDATES[] = {{FAULTY_ID, 2}, {FAULTY_ID, 4}, {FAULTY_ID, 1}, {21, 1}};

/* NVIDIA's bug 6580689, as an H100 shows it with cuBLAS 13.1. */
int64_t cudasim::terms_lost(const Request &request, const Algorithm &algorithm)
{
    bool whole_stages = request.depth() / algorithm.splits % STAGE == 0;
    return algorithm.id == FAULTY_ID && whole_stages ? request.depth() % algorithm.splits : 0;
}

static cublasStatus_t approve(cublasLtHandle_t handle, const Request &request, const Algorithm &algorithm,
                              cublasLtMatmulHeuristicResult_t *result)
{
    handle->approvals.insert(request.approval(algorithm));
    result->workspaceSize = request.workspace_bytes(algorithm);
    result->wavesCount = 1;
    return result->state = CUBLAS_STATUS_SUCCESS;
}

static bool is_offered(const Request &request, const Algorithm &algorithm, const Preference &preference)
{
    bool may_split = preference.reductions & CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    if (algorithm.splits == 1)
        return !may_split || !has_quirk("only-splits");
    return may_split && request.depth() / algorithm.splits >= MIN_TERMS_IN_A_SPLIT &&
           request.workspace_bytes(algorithm) <= preference.workspace_bytes;
}

/* Each candidate demands the best alignment that the preference allows. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t opaque, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *found)
{
    static uint64_t serial;
    *found = 0;
    REQUIRE(wanted > 0, INVALID_VALUE, "no algorithm is asked for");
    Request request(description, {a, b, c, d});
    if (cublasStatus_t status = judge_request(request))
        return status;
    REQUIRE(!has_quirk("offers-none"), NOT_SUPPORTED, "no algorithm suits");

    const auto &preference = inside<Preference>(opaque);
    Algorithm algorithm = {};
    algorithm.kind = request.kind();
    for (int matrix = A; matrix < MATRICES; matrix++) {
        algorithm.alignments[matrix] = widest_access(request[matrix], preference.alignments[matrix]);
        REQUIRE(algorithm.alignments[matrix] >= request[matrix].element_bytes(), NOT_SUPPORTED,
                "an alignment is less than an element");
        REQUIRE(!request.a.is_fp8() || algorithm.alignments[matrix] == FULL_SPEED_ALIGNMENT, NOT_SUPPORTED,
                "FP8 matmuls need addresses aligned to 16 bytes");
    }
    trace("heuristic %ld %ld %ld %d", request.d.rows, request.d.cols, request.depth(), wanted);
    for (; algorithm.rank < std::size(CANDIDATES) && *found < wanted; algorithm.rank++) {
        algorithm.serial = ++serial;
        algorithm.id = CANDIDATES[algorithm.rank].id;
        algorithm.splits = CANDIDATES[algorithm.rank].splits;
        if (is_offered(request, algorithm, preference)) {
            inside<Algorithm>(&results[*found].algo) = algorithm;
            approve(handle, request, algorithm, &results[(*found)++]);
        }
    }
    return CUBLAS_STATUS_SUCCESS;
}

/* As the manual says, it does not fill in the result's algorithm. */
cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                                       cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                       cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t *opaque,
                                       cublasLtMatmulHeuristicResult_t *result)
{
    Request request(description, {a, b, c, d});
    const auto &algorithm = inside<const Algorithm>(opaque);
    if (cublasStatus_t status = judge_algorithm(request, algorithm))
        return status;
    REQUIRE(!has_quirk("fixed-splits") || algorithm.splits == CANDIDATES[algorithm.rank].splits,
            NOT_SUPPORTED, "the algorithm takes no other count of splits");
    return approve(handle, request, algorithm, result);
}

template <class T> static cublasStatus_t get(T attribute, void *value, size_t bytes)
{
    REQUIRE(value && bytes == sizeof attribute, INVALID_VALUE,
            "the room for an attribute has the wrong size");
    memcpy(value, &attribute, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *opaque,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute,
                                                    void *value, size_t bytes, size_t *written)
{
    const auto &algorithm = inside<const Algorithm>(opaque);
    if (written)
        *written = bytes;
    switch (attribute) {
    case CUBLASLT_ALGO_CONFIG_ID:
        return get(algorithm.id, value, bytes);
    case CUBLASLT_ALGO_CONFIG_SPLITK_NUM:
        return get(algorithm.splits, value, bytes);
    case CUBLASLT_ALGO_CONFIG_STAGES_ID:
        return get((uint32_t)CUBLASLT_MATMUL_STAGES_64xAUTO, value, bytes);
    default:
        fault("the algorithm's attribute %d is not simulated", attribute);
    }
}

cublasStatus_t cublasLtMatmulAlgoConfigSetAttribute(cublasLtMatmulAlgo_t *opaque,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute,
                                                    const void *value, size_t bytes)
{
    if (attribute != CUBLASLT_ALGO_CONFIG_SPLITK_NUM)
        fault("setting the algorithm's attribute %d is not simulated", attribute);
    return set(inside<Algorithm>(opaque).splits, value, bytes);
}
