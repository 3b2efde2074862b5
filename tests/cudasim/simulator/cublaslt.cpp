/* Stands in for cuBLASLt, with the rules of the cuBLAS manual. Where the manual promises nothing, it refuses.
 * cublasLtGetStatusString() gives the reason for the last refusal. */
#include <algorithm>
#include <array>
#include <cublasLt.h>
#include <set>
#include <string.h>

#include "tests/cudasim/simulator/memory.h"
#include "tests/cudasim/simulator/product.h"
#include "tests/cudasim/simulator/report.h"
#include "tests/cudasim/simulator/settings.h"
#include "tests/cudasim/simulator/streams.h"

using namespace cudasim;

constexpr size_t WORKSPACE_ALIGNMENT = 256, FULL_SPEED_ALIGNMENT = 16;
constexpr int SPLITS = 2;

enum { A, B, C, D, MATRICES };

/* These three, and layouts, live in the opaque structs of the real header. */
struct Description {
    int32_t transpose_a, transpose_b;
    uint32_t epilogue;
    const void *bias;
    const float *a_scale, *b_scale;
};

struct Preference {
    uint64_t workspace_bytes;
    uint32_t reductions, alignments[MATRICES];
};

struct Algorithm {
    uint64_t serial;
    uint32_t kind;                 /* the types, transposes and epilogue that it was compiled for */
    uint32_t alignments[MATRICES]; /* that its loads and stores need, in bytes */
    bool split;                    /* along k, with fp32 partial sums in the workspace */
};

template <class Contents, class Opaque> static Contents &inside(Opaque *opaque)
{
    static_assert(sizeof(Contents) <= sizeof(Opaque));
    return *(Contents *)opaque;
}

/* An algorithm's serial number, and the sizes of a product that the heuristic or a check approved it for. */
typedef std::array<int64_t, 8> Approval;

struct cublasLtContext {
    std::set<Approval> approvals;
};

static const char *last_reason = "";

static cublasStatus_t refuse(cublasStatus_t status, const char *reason)
{
    trace("refuse %s", reason);
    last_reason = reason;
    return status;
}

#define REQUIRE(condition, status, reason)                                                                   \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return refuse(CUBLAS_STATUS_##status, reason);                                                   \
    } while (0)

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ? "success" : last_reason;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    incur(LIBRARY);
    *handle = new cublasLtContext;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    REQUIRE(handle, NOT_INITIALIZED, "no handle");
    wait_for_device(__func__);
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

template <class T> static cublasStatus_t set(T &attribute, const void *value, size_t bytes)
{
    REQUIRE(value && bytes == sizeof attribute, INVALID_VALUE, "an attribute's value has the wrong size");
    memcpy(&attribute, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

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
        fault("the product attribute %d is not simulated", attribute);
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

/* A product as the descriptors give it, without its addresses. */
struct Request : Product {
    bool biased;

    Request(cublasLtMatmulDesc_t opaque, std::array<cublasLtMatrixLayout_t, MATRICES> layouts)
    {
        const auto &description = inside<Description>(opaque);
        biased = description.epilogue == CUBLASLT_EPILOGUE_BIAS;
        if (!biased && description.epilogue != CUBLASLT_EPILOGUE_DEFAULT)
            fault("the epilogue %u is not simulated", description.epilogue);
        (Product &)*this = {inside<Layout>(layouts[A]),
                            inside<Layout>(layouts[B]),
                            inside<Layout>(layouts[C]),
                            inside<Layout>(layouts[D]),
                            description.transpose_a != CUBLAS_OP_N,
                            description.transpose_b != CUBLAS_OP_N};
    }

    const Layout &operator[](int matrix) const
    {
        return matrix == A ? a : matrix == B ? b : matrix == C ? c : d;
    }

    uint32_t kind() const
    {
        return b.type << 24 | a.type << 16 | d.type << 8 | transpose_a << 2 | transpose_b << 1 | biased;
    }

    Approval approval(const Algorithm &algorithm) const
    {
        return {(int64_t)algorithm.serial, d.rows, d.cols, depth(), a.ld, b.ld, c.ld, d.ld};
    }

    size_t workspace_bytes(const Algorithm &algorithm) const
    {
        return algorithm.split ? SPLITS * d.rows * d.cols * sizeof(float) : 0;
    }
};

static cublasStatus_t judge_fp8(const Request &r)
{
    REQUIRE(card().architecture >= 89, NOT_SUPPORTED, "FP8 products need sm_89");
    REQUIRE(r.b.is_fp8(), NOT_SUPPORTED, "A is FP8, and B is not");
    REQUIRE(r.a.type == CUDA_R_8F_E4M3 || r.b.type == CUDA_R_8F_E4M3, NOT_SUPPORTED, "A and B are both E5M2");
    REQUIRE(r.transpose_a && !r.transpose_b, NOT_SUPPORTED, "FP8 products need A transposed, and B not");
    if (r.d.is_fp8() || (r.biased && r.d.type == CUDA_R_32F))
        fault("an FP8 result, and the bf16 bias of an fp32 one, are not simulated");
    for (int matrix = A; matrix < MATRICES; matrix++)
        REQUIRE((r[matrix].rows | r[matrix].ld) * r[matrix].element_bytes() % FULL_SPEED_ALIGNMENT == 0,
                NOT_SUPPORTED, "FP8 products need columns and leading dimensions in multiples of 16 bytes");
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t judge_wider_types(const Request &r)
{
    cudaDataType type = r.a.type;
    REQUIRE(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF, NOT_SUPPORTED,
            "A is not of floats");
    REQUIRE(r.b.type == type, NOT_SUPPORTED, "A and B differ in type");
    REQUIRE(r.d.type == type || r.d.type == CUDA_R_32F, NOT_SUPPORTED, "D is neither fp32 nor of A's type");
    REQUIRE(type != CUDA_R_16BF || card().architecture >= 80, NOT_SUPPORTED, "bf16 products need sm_80");
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t judge_request(const Request &r)
{
    if (cublasStatus_t status = r.a.is_fp8() ? judge_fp8(r) : judge_wider_types(r))
        return status;
    REQUIRE(r.c.type == r.d.type, NOT_SUPPORTED, "C and D differ in type");
    for (int matrix = A; matrix < MATRICES; matrix++) {
        REQUIRE(r[matrix].rows > 0 && r[matrix].cols > 0, INVALID_VALUE, "a matrix is empty");
        REQUIRE(r[matrix].ld >= r[matrix].rows, INVALID_VALUE, "a leading dimension is less than the rows");
        REQUIRE(std::max(r[matrix].ld, r[matrix].cols) <= INT32_MAX, NOT_SUPPORTED, "a size needs 64 bits");
    }
    REQUIRE((r.transpose_a ? r.a.cols : r.a.rows) == r.d.rows &&
                (r.transpose_b ? r.b.rows : r.b.cols) == r.d.cols &&
                (r.transpose_b ? r.b.cols : r.b.rows) == r.depth() && r.c.rows == r.d.rows &&
                r.c.cols == r.d.cols,
            INVALID_VALUE, "the shapes do not agree");
    return CUBLAS_STATUS_SUCCESS;
}

/* The widest access that suits every column of the matrix, and `more`: an address or an alignment. */
static uint32_t widest_access(const Layout &layout, uintptr_t more)
{
    uintptr_t bits = (layout.rows | layout.ld) * layout.element_bytes() | more | FULL_SPEED_ALIGNMENT;
    return (uint32_t)(bits & -bits);
}

static cublasStatus_t judge_algorithm(const Request &request, const Algorithm &algorithm)
{
    if (cublasStatus_t status = judge_request(request))
        return status;
    REQUIRE(algorithm.kind == request.kind(), NOT_SUPPORTED,
            "the algorithm is for other types, transposes or epilogue");
    for (int matrix = A; matrix < MATRICES; matrix++)
        REQUIRE(widest_access(request[matrix], 0) >= algorithm.alignments[matrix], NOT_SUPPORTED,
                "the algorithm needs better aligned sizes");
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t approve(cublasLtHandle_t handle, const Request &request, const Algorithm &algorithm,
                              cublasLtMatmulHeuristicResult_t *result)
{
    handle->approvals.insert(request.approval(algorithm));
    result->workspaceSize = request.workspace_bytes(algorithm);
    result->wavesCount = 1;
    return result->state = CUBLAS_STATUS_SUCCESS;
}

/* It picks the most demanding algorithm that the preference allows. */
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

    const auto &preference = inside<Preference>(opaque);
    Algorithm algorithm = {++serial, request.kind(), {}, true};
    for (int matrix = A; matrix < MATRICES; matrix++) {
        algorithm.alignments[matrix] = widest_access(request[matrix], preference.alignments[matrix]);
        REQUIRE(algorithm.alignments[matrix] >= request[matrix].element_bytes(), NOT_SUPPORTED,
                "an alignment is less than an element");
        REQUIRE(!request.a.is_fp8() || algorithm.alignments[matrix] == FULL_SPEED_ALIGNMENT, NOT_SUPPORTED,
                "FP8 products need addresses aligned to 16 bytes");
    }
    algorithm.split = (preference.reductions & CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
                      request.workspace_bytes(algorithm) <= preference.workspace_bytes;
    trace("heuristic %ld %ld %ld", request.d.rows, request.d.cols, request.depth());
    inside<Algorithm>(&results->algo) = algorithm;
    *found = 1;
    return approve(handle, request, algorithm, results);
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
    return approve(handle, request, algorithm, result);
}

static bool overlap(Span first, Span second)
{
    return first.bytes && second.bytes && (first.holds(second.start) || second.holds(first.start));
}

static cublasStatus_t judge_operands(const Request &request, const Algorithm &algorithm,
                                     const Operands &operands, Span workspace)
{
    const void *addresses[MATRICES] = {operands.a, operands.b, operands.c, operands.d};
    for (int matrix = A; matrix < MATRICES; matrix++) {
        Span span = {(char *)addresses[matrix], request[matrix].bytes()};
        REQUIRE(on_device(span.start, span.bytes), INVALID_VALUE, "a matrix is not all in device memory");
        REQUIRE((uintptr_t)span.start % algorithm.alignments[matrix] == 0, NOT_SUPPORTED,
                "the algorithm needs better aligned addresses");
        REQUIRE(!overlap(span, workspace), INVALID_VALUE, "a matrix overlaps the workspace");
    }
    REQUIRE(operands.d != operands.a && operands.d != operands.b, INVALID_VALUE, "D is also a factor");
    REQUIRE(operands.c != operands.d || request.c.ld == request.d.ld, INVALID_VALUE,
            "C is D, but with another layout");
    if (request.biased) {
        REQUIRE(on_device(operands.bias, request.d.rows * request.d.element_bytes()), INVALID_VALUE,
                "the bias needs an element of D's type, in device memory, for each row of D");
        REQUIRE((uintptr_t)operands.bias % algorithm.alignments[D] == 0, NOT_SUPPORTED,
                "the bias is less aligned than the algorithm needs D to be");
    }
    for (const float *scale : {operands.a_scale, operands.b_scale}) {
        REQUIRE(!scale || request.a.is_fp8(), INVALID_VALUE, "only FP8 factors have scales");
        REQUIRE(!scale || (on_device(scale, sizeof *scale) && (uintptr_t)scale % FULL_SPEED_ALIGNMENT == 0),
                INVALID_VALUE, "a scale is not in device memory, aligned to 16 bytes");
    }
    REQUIRE((uintptr_t)workspace.start % WORKSPACE_ALIGNMENT == 0, INVALID_VALUE,
            "the workspace is not aligned to 256 bytes");
    REQUIRE(!workspace.bytes || on_device(workspace.start, workspace.bytes), INVALID_VALUE,
            "the workspace is not all in device memory");
    REQUIRE(workspace.bytes >= request.workspace_bytes(algorithm), INVALID_VALUE,
            "the workspace is too small");
    return CUBLAS_STATUS_SUCCESS;
}

/* Tensor cores are fastest when every address, leading dimension and column is a multiple of 16 bytes. */
static void trace_product(const Request &request, const Algorithm &algorithm)
{
    cudaDataType type = request.a.type;
    bool aligned =
        *std::min_element(algorithm.alignments, algorithm.alignments + MATRICES) == FULL_SPEED_ALIGNMENT;
    trace("product %ld %ld %ld %s %s", request.d.rows, request.d.cols, request.depth(),
          request.a.is_fp8()   ? "fp8"
          : type == CUDA_R_32F ? "fp32"
          : type == CUDA_R_16F ? "fp16"
                               : "bf16",
          aligned ? "aligned" : "unaligned");
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *opaque, void *workspace, size_t workspace_bytes,
                              cudaStream_t stream)
{
    if (!opaque)
        fault("a product without an algorithm is not simulated");
    Request request(description, {a_layout, b_layout, c_layout, d_layout});
    const auto &algorithm = inside<const Algorithm>(opaque);
    if (cublasStatus_t status = judge_algorithm(request, algorithm))
        return status;
    REQUIRE(handle->approvals.count(request.approval(algorithm)), NOT_SUPPORTED,
            "the algorithm was neither chosen nor checked for these sizes");

    const auto &given = inside<Description>(description);
    const void *bias = request.biased ? given.bias : nullptr;
    Operands operands = {
        a, b, c, bias, d, *(const float *)alpha, *(const float *)beta, given.a_scale, given.b_scale};
    if (cublasStatus_t status =
            judge_operands(request, algorithm, operands, {(char *)workspace, workspace_bytes}))
        return status;

    incur(LOADED_KERNELS);
    trace_product(request, algorithm);
    enqueue(stream, [=, used = request.workspace_bytes(algorithm)] {
        if (used)
            memset(workspace, POISON, used);
        compute(request, operands);
    });
    return CUBLAS_STATUS_SUCCESS;
}
