/* Stands in for cuBLASLt: its handle, and its matmul with the quirks that settings.h lists.
 * cublasLtGetStatusString() gives the reason for the last refusal. */
#include "tests/cudasim/simulator/cublaslt.h"

#include <algorithm>
#include <stdlib.h>
#include <string>

#include "tests/cudasim/simulator/memory.h"
#include "tests/cudasim/simulator/report.h"
#include "tests/cudasim/simulator/settings.h"
#include "tests/cudasim/simulator/streams.h"

using namespace cudasim;

static const char *last_reason = "";

cublasStatus_t cudasim::refuse(cublasStatus_t status, const char *reason)
{
    trace("refuse %s", reason);
    last_reason = reason;
    return status;
}

bool cudasim::has_quirk(const char *name)
{
    std::string list = std::string(",") + setting("CUBLAS") + ",";
    return list.find(std::string(",") + name + ",") != std::string::npos;
}

size_t cublasLtGetVersion()
{
    constexpr size_t USUAL_VERSION = 130100;
    return *setting("CUBLAS_VERSION") ? strtoul(setting("CUBLAS_VERSION"), nullptr, 10) : USUAL_VERSION;
}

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

static const char *format_of(const Request &request)
{
    cudaDataType type = request.a.type;
    return request.a.is_fp8() ? "fp8" : type == CUDA_R_32F ? "fp32" : type == CUDA_R_16F ? "fp16" : "bf16";
}

/* Tensor cores are fastest when every address, leading dimension and column is a multiple of 16 bytes. */
static void trace_matmul(const Request &request, const Algorithm &algorithm)
{
    bool aligned =
        *std::min_element(algorithm.alignments, algorithm.alignments + MATRICES) == FULL_SPEED_ALIGNMENT;
    trace("product %ld %ld %ld %s %s", request.d.rows, request.d.cols, request.depth(), format_of(request),
          aligned ? "aligned" : "unaligned");
    if (algorithm.splits > 1)
        trace("split %ld %d", request.depth(), algorithm.splits);
}

static bool is_thin(const Request &request)
{
    return request.d.rows == 1 || request.d.cols == 1;
}

static cublasStatus_t refuse_by_quirk(const Request &request, const Algorithm &algorithm)
{
    REQUIRE(!has_quirk("refuses-splits") || algorithm.splits == 1, NOT_SUPPORTED,
            "the algorithm will not run");
    REQUIRE(!has_quirk("refuses-thin") || !is_thin(request), NOT_SUPPORTED, "D is one row or one column");
    REQUIRE(!has_quirk("fails"), EXECUTION_FAILED, "the matmul failed to launch");
    return CUBLAS_STATUS_SUCCESS;
}

static Flaws flaws_of(const Request &request, const Algorithm &algorithm, float beta)
{
    bool rounds_first = has_quirk("rounds-before-addend") || (has_quirk("adds-as-it-stores") && beta == 1);
    bool wrong = has_quirk((std::string("wrong-") + format_of(request)).c_str());
    return {wrong ? request.depth() / 2 : terms_lost(request, algorithm), rounds_first,
            has_quirk("rounds-before-bias"), has_quirk("loses-thin-bias") && is_thin(request)};
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *opaque, void *workspace, size_t workspace_bytes,
                              cudaStream_t stream)
{
    if (!opaque)
        fault("a matmul without an algorithm is not simulated");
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
    if (cublasStatus_t status = refuse_by_quirk(request, algorithm))
        return status;

    incur(LOADED_KERNELS);
    REQUIRE(afford_late_kernels(), ALLOC_FAILED, "there is no memory to load the kernel");
    trace_matmul(request, algorithm);
    enqueue(stream, [=, flaws = flaws_of(request, algorithm, operands.beta),
                     used = request.workspace_bytes(algorithm)] {
        if (used)
            memset(workspace, POISON, used);
        compute(request, operands, flaws);
    });
    return CUBLAS_STATUS_SUCCESS;
}
