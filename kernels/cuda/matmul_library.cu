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
    const Matmul &m;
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

static cublasStatus_t describe(const Matmul &m, Description *d)
{
    TRY_LIBRARY(cublasLtMatmulDescInit(&d->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    TRY_LIBRARY(set(d, CUBLASLT_MATMUL_DESC_TRANSA, (int32_t)(m.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N)));
    TRY_LIBRARY(set(d, CUBLASLT_MATMUL_DESC_TRANSB, (int32_t)(m.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N)));
    if (view_exists(m.bias)) {
        TRY_LIBRARY(set(d, CUBLASLT_MATMUL_DESC_EPILOGUE, (uint32_t)CUBLASLT_EPILOGUE_BIAS));
        TRY_LIBRARY(set(d, CUBLASLT_MATMUL_DESC_BIAS_POINTER, m.bias.data));
    }
    if (dtype_is_fp8(m.a.view.dtype)) {
        TRY_LIBRARY(set(d, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, m.b_scale));
        TRY_LIBRARY(set(d, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, m.a_scale));
    }
    TRY_LIBRARY(describe_matrix(&d->first, m.b.view));
    TRY_LIBRARY(describe_matrix(&d->second, m.a.view));
    return describe_matrix(&d->out, m.out);
}

static Key key_of(const Matmul &m, View workspace)
{
    int64_t forms = m.a.transposed | m.b.transposed << 1 | view_exists(m.bias) << 2 | m.out.add << 3 |
                    m.a.view.dtype << 8 | m.out.dtype << 16 | m.b.view.dtype << 24;
    int64_t alignments = alignment_of(m.a.view) | alignment_of(m.b.view) << 8 | alignment_of(m.out) << 16;
    return {m.out.rows,   m.out.cols, factor_cols(m.a), m.a.view.stride, m.b.view.stride,
            m.out.stride, forms,      alignments,       workspace.cols};
}

static bool is_refusal(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH;
}

/* In the library's own order, never a timed one: the same shapes must give the same bits. */
static cublasStatus_t list_candidates(Request &r, Search search, cublasLtMatmulHeuristicResult_t *candidates,
                                      int *found)
{
    cublasLtMatmulPreferenceOpaque_t preference;
    auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
        return cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof value);
    };
    TRY_LIBRARY(cublasLtMatmulPreferenceInit(&preference));
    TRY_LIBRARY(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, (uint64_t)r.workspace.cols));
    TRY_LIBRARY(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, search.reductions));
    TRY_LIBRARY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(r.m.b.view)));
    TRY_LIBRARY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(r.m.a.view)));
    TRY_LIBRARY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(r.m.out)));
    TRY_LIBRARY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(r.m.out)));
    return cublasLtMatmulAlgoGetHeuristic(r.launch.cublas->handle, &r.d.operation, &r.d.first, &r.d.second,
                                          &r.d.out, &r.d.out, &preference, search.candidates, candidates,
                                          found);
}

static bool can_run(Request &r, const cublasLtMatmulAlgo_t &algorithm)
{
    cublasLtMatmulHeuristicResult_t result;
    return cublasLtMatmulAlgoCheck(r.launch.cublas->handle, &r.d.operation, &r.d.first, &r.d.second, &r.d.out,
                                   &r.d.out, &algorithm, &result) == CUBLAS_STATUS_SUCCESS &&
           result.workspaceSize <= (size_t)r.workspace.cols;
}

/* Whether it sums every term, as it is or once it has a nearby count of splits. That keeps a thin result's
 * speed, where the next candidate may not split at all. */
static bool make_sound(Request &r, cublasLtMatmulAlgo_t *algorithm)
{
    int64_t depth = factor_cols(r.m.a);
    if (!split_loses_terms(*algorithm, depth))
        return true;
    int32_t offered = split_count(*algorithm);
    for (int32_t splits : {offered + 1, offered - 1, offered + 2})
        if (splits > 1 && split_into(algorithm, splits) && !split_loses_terms(*algorithm, depth) &&
            can_run(r, *algorithm))
            return true;
    return false;
}

static cublasStatus_t run(Request &r, const cublasLtMatmulAlgo_t &algorithm)
{
    const Matmul &m = r.m;
    float beta = !m.out.add ? 0.0f : m.out.dtype == DTYPE_F32 ? 1.0f : NEARLY_ONE;
    return cublasLtMatmul(r.launch.cublas->handle, &r.d.operation, &m.scale, m.b.view.data, &r.d.first,
                          m.a.view.data, &r.d.second, &beta, m.out.data, &r.d.out, m.out.data, &r.d.out,
                          &algorithm, r.workspace.data, r.workspace.cols, r.launch.stream);
}

/* Runs the first sound candidate that the library does not refuse. */
static cublasStatus_t run_first_candidate(Request &r, Search search, cublasLtMatmulAlgo_t *chosen)
{
    cublasLtMatmulHeuristicResult_t candidates[MAX_CANDIDATES];
    int found = 0;
    TRY_LIBRARY(list_candidates(r, search, candidates, &found));
    cublasStatus_t status = CUBLAS_STATUS_NOT_SUPPORTED;
    for (int i = 0; i < found && is_refusal(status); i++) {
        *chosen = candidates[i].algo;
        if (candidates[i].state == CUBLAS_STATUS_SUCCESS && make_sound(r, chosen))
            status = run(r, *chosen);
    }
    return status;
}

static cublasStatus_t call_library(Request &r)
{
    TRY_LIBRARY(describe(r.m, &r.d));
    Key key = key_of(r.m, r.workspace);
    uint64_t hash = 0;
    for (int64_t value : key)
        hash = random_fold(hash, value);
    Choice &choice = r.launch.cublas->choices[hash % REMEMBERED];
    cublasStatus_t status = CUBLAS_STATUS_NOT_SUPPORTED;
    if (choice.key == key)
        return choice.refused ? status : run(r, choice.algorithm);

    cublasLtMatmulAlgo_t algorithm = {};
    for (Search search : SEARCHES)
        if (is_refusal(status))
            status = run_first_candidate(r, search, &algorithm);
    if (status == CUBLAS_STATUS_SUCCESS || is_refusal(status))
        choice = {key, is_refusal(status), algorithm};
    return status;
}

bool library_takes(const Launch &launch, const Matmul &m)
{
    /* NVIDIA's bug 5104822: the bias of one row or one column may be wrong. */
    bool thin_with_bias = view_exists(m.bias) && (m.out.rows == 1 || m.out.cols == 1);
    if (thin_with_bias || launch.cublas->bypassed)
        return false;
    Dtype in = m.a.view.dtype;
    if (dtype_is_fp8(in))
        return true;
    bool bias_suits = !view_exists(m.bias) ||
                      (m.bias.dtype == in && m.out.dtype == in && alignment_of(m.out) == FAST_ALIGNMENT &&
                       (uintptr_t)m.bias.data % FAST_ALIGNMENT == 0);
    return in == m.b.view.dtype && (m.out.dtype == in || m.out.dtype == DTYPE_F32) && bias_suits &&
           (in != DTYPE_BF16 || launch.architecture >= 80) && factor_cols(m.a) > 0;
}

/* The library promises no kernel for every such shape, and the plain kernel takes little time over it. */
static bool is_odd_and_small(const Matmul &m)
{
    auto odd = [](View view) {
        return alignment_of(view) < FAST_ALIGNMENT || view.cols % (FAST_ALIGNMENT / 2);
    };
    return !dtype_is_fp8(m.a.view.dtype) && (odd(m.a.view) || odd(m.b.view) || odd(m.out)) &&
           m.out.rows * m.out.cols * factor_cols(m.a) < TRIFLING;
}

template <size_t SIZE> static void keep_first(char (&text)[SIZE], const Matmul &m, cublasStatus_t status)
{
    if (!text[0])
        snprintf(text, SIZE, "%lld x %lld x %lld: %s", (long long)m.out.rows, (long long)factor_cols(m.a),
                 (long long)m.out.cols, cublasLtGetStatusString(status));
}

bool multiply_by_library(const Launch &launch, View workspace, const Matmul &m)
{
    Request request = {launch, workspace, m};
    cublasStatus_t status = call_library(request);
    CublasUse &use = launch.cublas->use;
    if (!is_refusal(status)) {
        use.matmuls++;
        if (status != CUBLAS_STATUS_SUCCESS)
            keep_first(launch.cublas->fault, m, status);
        return true;
    }
    if (!is_odd_and_small(m)) {
        use.refusals++;
        keep_first(use.first_refusal, m, status);
    }
    return false;
}
