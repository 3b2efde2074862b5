/* cuBLASLt's matrices are column-major, so it reads ours as their transposes, and is asked for b^T a^T. */
#include "kernels/cuda/matmul_library.cuh"

#include <cublasLt.h>
#include <stdio.h>

#include <array>

#include "kernels/cuda/matmul_split.cuh"

#define TRIFLING (64 * MIB) /* multiply-adds */
#define REMEMBERED 4096     /* algorithms. Token counts vary, and each count has its own */
#define MAX_CANDIDATES 16

/* With a beta of exactly 1, cuBLASLt on sm_90 rounds a matmul to 16 bits before it adds what the result
 * held, which loses a small addend. With any other it adds in fp32, and takes no longer. */
#define NEARLY_ONE (1.0f + 0x1p-23f)

/* All that the choice of an algorithm depends on. */
typedef std::array<int64_t, 9> Key;

struct Choice {
    Key key;
    bool refused; /* there is no algorithm */
    cublasLtMatmulAlgo_t algorithm;
};

struct Cublas {
    cublasLtHandle_t handle;
    Choice choices[REMEMBERED]; /* by the key's hash; a newer one takes an older one's place */
    CublasUse use;
    bool bypassed;
    char fault[200];
};

/* The library's descriptors, on the stack, so that a step allocates nothing. */
struct Description {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t first, second, out;
};

struct Request {
    const Launch &launch;
    View workspace;
    const Matmul &p;
    Description d;
};

/* One question to the heuristic. */
struct Search {
    int candidates;
    uint32_t reductions;
};

/* Most steps have a new count of tokens, so the first asks for little. The other schemes of reduction round
 * partial sums to the result's dtype. */
static const Search SEARCHES[] = {{1, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
                                  {MAX_CANDIDATES, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
                                  {MAX_CANDIDATES, CUBLASLT_REDUCTION_SCHEME_NONE}};

#define TRY_LIBRARY(call)                                                                                    \
    do {                                                                                                     \
        if (cublasStatus_t tried = (call))                                                                   \
            return tried;                                                                                    \
    } while (0)

Status cublas_open(Cublas **cublas)
{
    cublasLtHandle_t handle;
    if (cublasStatus_t status = cublasLtCreate(&handle))
        return FAIL("cuBLASLt cannot start: %s", cublasLtGetStatusString(status));
    *cublas = new Cublas();
    (*cublas)->handle = handle;
    return STATUS_OK;
}

void cublas_close(Cublas *cublas)
{
    if (cublas)
        cublasLtDestroy(cublas->handle);
    delete cublas;
}

const char *cublas_fault(const Cublas *cublas)
{
    return cublas->fault[0] ? cublas->fault : nullptr;
}

CublasUse cublas_use(const Cublas *cublas)
{
    return cublas->use;
}

void cublas_resume(Cublas *cublas, bool with_library)
{
    cublas->fault[0] = 0;
    cublas->bypassed = !with_library;
}

static cublasStatus_t describe_matrix(cublasLtMatrixLayoutOpaque_t *layout, View view)
{
    cudaDataType type = view.dtype == DTYPE_F32    ? CUDA_R_32F
                        : view.dtype == DTYPE_E4M3 ? CUDA_R_8F_E4M3
                        : view.dtype == DTYPE_E5M2 ? CUDA_R_8F_E5M2
                        : view.dtype == DTYPE_BF16 ? CUDA_R_16BF
                                                   : CUDA_R_16F;
    return cublasLtMatrixLayoutInit(layout, type, view.cols, view.rows, view.stride);
}

template <class Value>
static cublasStatus_t set(Description *d, cublasLtMatmulDescAttributes_t name, Value value)
{
    return cublasLtMatmulDescSetAttribute(&d->operation, name, &value, sizeof value);
}

static cublasStatus_t describe(const Matmul &p, Description *d)
{
    TRY_LIBRARY(cublasLtMatmulDescInit(&d->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    TRY_LIBRARY(set(d, CUBLASLT_MATMUL_DESC_TRANSA, (int32_t)(p.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N)));
    TRY_LIBRARY(set(d, CUBLASLT_MATMUL_DESC_TRANSB, (int32_t)(p.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N)));
    if (view_exists(p.bias)) {
        TRY_LIBRARY(set(d, CUBLASLT_MATMUL_DESC_EPILOGUE, (uint32_t)CUBLASLT_EPILOGUE_BIAS));
        TRY_LIBRARY(set(d, CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias.data));
    }
    if (dtype_is_fp8(p.a.view.dtype)) {
        TRY_LIBRARY(set(d, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, p.b_scale));
        TRY_LIBRARY(set(d, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, p.a_scale));
    }
    TRY_LIBRARY(describe_matrix(&d->first, p.b.view));
    TRY_LIBRARY(describe_matrix(&d->second, p.a.view));
    return describe_matrix(&d->out, p.out);
}

static Key key_of(const Matmul &p, View workspace)
{
    int64_t forms = p.a.transposed | p.b.transposed << 1 | view_exists(p.bias) << 2 | p.out.add << 3 |
                    p.a.view.dtype << 8 | p.out.dtype << 16 | p.b.view.dtype << 24;
    int64_t alignments = alignment_of(p.a.view) | alignment_of(p.b.view) << 8 | alignment_of(p.out) << 16;
    return {p.out.rows,   p.out.cols, factor_cols(p.a), p.a.view.stride, p.b.view.stride,
            p.out.stride, forms,      alignments,       workspace.cols};
}

static bool is_refusal(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH;
}

/* In the library's own order, never a timed one: the same shapes must give the same bits. */
static cublasStatus_t list_candidates(Request &m, Search search, cublasLtMatmulHeuristicResult_t *candidates,
                                      int *found)
{
    cublasLtMatmulPreferenceOpaque_t preference;
    auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
        return cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof value);
    };
    TRY_LIBRARY(cublasLtMatmulPreferenceInit(&preference));
    TRY_LIBRARY(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, (uint64_t)m.workspace.cols));
    TRY_LIBRARY(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, search.reductions));
    TRY_LIBRARY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(m.p.b.view)));
    TRY_LIBRARY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(m.p.a.view)));
    TRY_LIBRARY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(m.p.out)));
    TRY_LIBRARY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(m.p.out)));
    return cublasLtMatmulAlgoGetHeuristic(m.launch.cublas->handle, &m.d.operation, &m.d.first, &m.d.second,
                                          &m.d.out, &m.d.out, &preference, search.candidates, candidates,
                                          found);
}

static bool can_run(Request &m, const cublasLtMatmulAlgo_t &algorithm)
{
    cublasLtMatmulHeuristicResult_t result;
    return cublasLtMatmulAlgoCheck(m.launch.cublas->handle, &m.d.operation, &m.d.first, &m.d.second, &m.d.out,
                                   &m.d.out, &algorithm, &result) == CUBLAS_STATUS_SUCCESS &&
           result.workspaceSize <= (size_t)m.workspace.cols;
}

/* Whether it sums every term, as it is or once it has a nearby count of splits. That keeps a thin result's
 * speed, where the next candidate may not split at all. */
static bool make_sound(Request &m, cublasLtMatmulAlgo_t *algorithm)
{
    int64_t depth = factor_cols(m.p.a);
    if (!split_loses_terms(*algorithm, depth))
        return true;
    int32_t offered = split_count(*algorithm);
    for (int32_t splits : {offered + 1, offered - 1, offered + 2})
        if (splits > 1 && split_into(algorithm, splits) && !split_loses_terms(*algorithm, depth) &&
            can_run(m, *algorithm))
            return true;
    return false;
}

static cublasStatus_t run(Request &m, const cublasLtMatmulAlgo_t &algorithm)
{
    const Matmul &p = m.p;
    float beta = !p.out.add ? 0.0f : p.out.dtype == DTYPE_F32 ? 1.0f : NEARLY_ONE;
    return cublasLtMatmul(m.launch.cublas->handle, &m.d.operation, &p.scale, p.b.view.data, &m.d.first,
                          p.a.view.data, &m.d.second, &beta, p.out.data, &m.d.out, p.out.data, &m.d.out,
                          &algorithm, m.workspace.data, m.workspace.cols, m.launch.stream);
}

/* Runs the first sound candidate that the library does not refuse. */
static cublasStatus_t run_first_candidate(Request &m, Search search, cublasLtMatmulAlgo_t *chosen)
{
    cublasLtMatmulHeuristicResult_t candidates[MAX_CANDIDATES];
    int found = 0;
    TRY_LIBRARY(list_candidates(m, search, candidates, &found));
    cublasStatus_t status = CUBLAS_STATUS_NOT_SUPPORTED;
    for (int i = 0; i < found && is_refusal(status); i++) {
        *chosen = candidates[i].algo;
        if (candidates[i].state == CUBLAS_STATUS_SUCCESS && make_sound(m, chosen))
            status = run(m, *chosen);
    }
    return status;
}

static cublasStatus_t call_library(Request &m)
{
    TRY_LIBRARY(describe(m.p, &m.d));
    Key key = key_of(m.p, m.workspace);
    uint64_t hash = 0;
    for (int64_t value : key)
        hash = random_fold(hash, value);
    Choice &choice = m.launch.cublas->choices[hash % REMEMBERED];
    cublasStatus_t status = CUBLAS_STATUS_NOT_SUPPORTED;
    if (choice.key == key)
        return choice.refused ? status : run(m, choice.algorithm);

    cublasLtMatmulAlgo_t algorithm = {};
    for (Search search : SEARCHES)
        if (is_refusal(status))
            status = run_first_candidate(m, search, &algorithm);
    if (status == CUBLAS_STATUS_SUCCESS || is_refusal(status))
        choice = {key, is_refusal(status), algorithm};
    return status;
}

bool library_takes(const Launch &launch, const Matmul &p)
{
    /* NVIDIA's bug 5104822: the bias of one row or one column may be wrong. */
    bool thin_with_bias = view_exists(p.bias) && (p.out.rows == 1 || p.out.cols == 1);
    if (thin_with_bias || launch.cublas->bypassed)
        return false;
    Dtype in = p.a.view.dtype;
    if (dtype_is_fp8(in))
        return true;
    bool bias_suits = !view_exists(p.bias) ||
                      (p.bias.dtype == in && p.out.dtype == in && alignment_of(p.out) == FAST_ALIGNMENT &&
                       (uintptr_t)p.bias.data % FAST_ALIGNMENT == 0);
    return in == p.b.view.dtype && (p.out.dtype == in || p.out.dtype == DTYPE_F32) && bias_suits &&
           (in != DTYPE_BF16 || launch.architecture >= 80) && factor_cols(p.a) > 0;
}

/* The library promises no kernel for every such shape, and the plain kernel takes little time over it. */
static bool is_odd_and_small(const Matmul &p)
{
    auto odd = [](View view) {
        return alignment_of(view) < FAST_ALIGNMENT || view.cols % (FAST_ALIGNMENT / 2);
    };
    return !dtype_is_fp8(p.a.view.dtype) && (odd(p.a.view) || odd(p.b.view) || odd(p.out)) &&
           p.out.rows * p.out.cols * factor_cols(p.a) < TRIFLING;
}

template <size_t SIZE> static void keep_first(char (&text)[SIZE], const Matmul &p, cublasStatus_t status)
{
    if (!text[0])
        snprintf(text, SIZE, "%lld x %lld x %lld: %s", (long long)p.out.rows, (long long)factor_cols(p.a),
                 (long long)p.out.cols, cublasLtGetStatusString(status));
}

bool multiply_by_library(const Launch &launch, View workspace, const Matmul &p)
{
    Request request = {launch, workspace, p};
    cublasStatus_t status = call_library(request);
    CublasUse &use = launch.cublas->use;
    if (!is_refusal(status)) {
        use.matmuls++;
        if (status != CUBLAS_STATUS_SUCCESS)
            keep_first(launch.cublas->fault, p, status);
        return true;
    }
    if (!is_odd_and_small(p)) {
        use.refusals++;
        keep_first(use.first_refusal, p, status);
    }
    return false;
}
