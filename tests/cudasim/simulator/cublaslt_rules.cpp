/* The rules of the cuBLAS manual. Where it promises nothing, the stand-in refuses. */
#include <algorithm>

#include "tests/cudasim/simulator/cublaslt.h"
#include "tests/cudasim/simulator/memory.h"
#include "tests/cudasim/simulator/report.h"
#include "tests/cudasim/simulator/settings.h"

namespace cudasim
{

constexpr size_t WORKSPACE_ALIGNMENT = 256;

static cublasStatus_t judge_fp8(const Request &r)
{
    REQUIRE(gpu().architecture >= 89, NOT_SUPPORTED, "FP8 matmuls need sm_89");
    REQUIRE(r.b.is_fp8(), NOT_SUPPORTED, "A is FP8, and B is not");
    REQUIRE(r.a.type == CUDA_R_8F_E4M3 || r.b.type == CUDA_R_8F_E4M3, NOT_SUPPORTED, "A and B are both E5M2");
    REQUIRE(r.transpose_a && !r.transpose_b, NOT_SUPPORTED, "FP8 matmuls need A transposed, and B not");
    if (r.d.is_fp8() || (r.biased && r.d.type == CUDA_R_32F))
        fault("an FP8 result, and the bf16 bias of an fp32 one, are not simulated");
    for (int matrix = A; matrix < MATRICES; matrix++)
        REQUIRE((r[matrix].rows | r[matrix].ld) * r[matrix].element_bytes() % FULL_SPEED_ALIGNMENT == 0,
                NOT_SUPPORTED, "FP8 matmuls need columns and leading dimensions in multiples of 16 bytes");
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t judge_wider_types(const Request &r)
{
    cudaDataType type = r.a.type;
    REQUIRE(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF, NOT_SUPPORTED,
            "A is not of floats");
    REQUIRE(r.b.type == type, NOT_SUPPORTED, "A and B differ in type");
    REQUIRE(r.d.type == type || r.d.type == CUDA_R_32F, NOT_SUPPORTED, "D is neither fp32 nor of A's type");
    REQUIRE(type != CUDA_R_16BF || gpu().architecture >= 80, NOT_SUPPORTED, "bf16 matmuls need sm_80");
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t judge_request(const Request &r)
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

uint32_t widest_access(const Layout &layout, uintptr_t more)
{
    uintptr_t bits = (layout.rows | layout.ld) * layout.element_bytes() | more | FULL_SPEED_ALIGNMENT;
    return (uint32_t)(bits & -bits);
}

cublasStatus_t judge_algorithm(const Request &request, const Algorithm &algorithm)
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

static bool overlap(Span first, Span second)
{
    return first.bytes && second.bytes && (first.holds(second.start) || second.holds(first.start));
}

cublasStatus_t judge_operands(const Request &request, const Algorithm &algorithm, const Operands &operands,
                              Span workspace)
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

} // namespace cudasim
