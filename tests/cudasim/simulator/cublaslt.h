/* What the parts of the cuBLASLt stand-in share. */
#pragma once

#include <array>
#include <cublasLt.h>
#include <set>
#include <string.h>

#include "tests/cudasim/simulator/matmul.h"
#include "tests/cudasim/simulator/span.h"

namespace cudasim
{

constexpr size_t FULL_SPEED_ALIGNMENT = 16;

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
    int32_t id;
    int32_t splits;                /* along k, with fp32 partial sums in the workspace */
    uint32_t rank;                 /* among the heuristic's candidates, from 0 */
    uint32_t kind;                 /* the types, transposes and epilogue that it was compiled for */
    uint32_t alignments[MATRICES]; /* that its loads and stores need, in bytes */
};

template <class Contents, class Opaque> static Contents &inside(Opaque *opaque)
{
    static_assert(sizeof(Contents) <= sizeof(Opaque));
    return *(Contents *)opaque;
}

/* An algorithm's serial number and splits, and the sizes that the heuristic or a check approved it for. */
typedef std::array<int64_t, 9> Approval;

/* A matmul as the descriptors give it, without its addresses. */
struct Request : Matmul {
    bool biased;

    Request(cublasLtMatmulDesc_t opaque, std::array<cublasLtMatrixLayout_t, MATRICES> layouts);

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
        return {(int64_t)algorithm.serial, d.rows, d.cols, depth(), a.ld, b.ld, c.ld, d.ld, algorithm.splits};
    }

    size_t workspace_bytes(const Algorithm &algorithm) const
    {
        return algorithm.splits > 1 ? algorithm.splits * d.rows * d.cols * sizeof(float) : 0;
    }
};

/* Keeps the reason for cublasLtGetStatusString(). */
cublasStatus_t refuse(cublasStatus_t status, const char *reason);

#define REQUIRE(condition, status, reason)                                                                   \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return refuse(CUBLAS_STATUS_##status, reason);                                                   \
    } while (0)

template <class T> cublasStatus_t set(T &attribute, const void *value, size_t bytes)
{
    REQUIRE(value && bytes == sizeof attribute, INVALID_VALUE, "an attribute's value has the wrong size");
    memcpy(&attribute, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

/* Whether HEFT_CUDASIM_CUBLAS lists it. */
bool has_quirk(const char *name);

/* The widest access that suits every column of the matrix, and `more`: an address or an alignment. */
uint32_t widest_access(const Layout &layout, uintptr_t more);

/* The manual's rules. */
cublasStatus_t judge_request(const Request &request);
cublasStatus_t judge_algorithm(const Request &request, const Algorithm &algorithm);
cublasStatus_t judge_operands(const Request &request, const Algorithm &algorithm, const Operands &operands,
                              Span workspace);

/* How many of the last terms of each sum the algorithm leaves out. */
int64_t terms_lost(const Request &request, const Algorithm &algorithm);

} // namespace cudasim

struct cublasLtContext {
    std::set<cudasim::Approval> approvals;
};
