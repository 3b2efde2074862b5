/* The work in a call, which follows from its op and its views. A plan's least times, a model's FLOPs and the
 * profile all count by these rules. */
#pragma once

#include "engine/call.h"
#include "engine/graph.h"

/* Only matmuls have FLOPs, two to a multiply-add. */
typedef struct {
    double flops;
    double model_flops; /* those that are not a second computation of something */
    double bytes;       /* of the operands in device memory, each once; what an update rewrites, twice */
    double host_bytes;  /* of those in host memory */
} Cost;

/* What an attention call looks at, which its views do not tell. */
typedef struct {
    double pairs;       /* of a query and a key that it sees, in one head */
    int64_t cache_rows; /* of OP_CACHED_ATTENTION */
} Attended;

static inline bool op_attends(Op op)
{
    return op == OP_ATTENTION || op == OP_CACHED_ATTENTION;
}

/* By the sequences of `spans`: [sequences, 2]. */
Attended attended_in_spans(const AttentionAttrs *attrs, const int32_t *spans, int64_t sequences);

/* By `count` tokens of a cached sequence, from position `first`. */
Attended attended_in_cache(const AttentionAttrs *attrs, int64_t first, int64_t count);

/* If every sequence is of the longest length, or the tokens fill the cache. Nothing for another op. */
Attended attended_at_most(const Call *call);

/* The rows that an OP_LINEAR, an OP_CONVOLUTION or an OP_HEAD_LOSS multiplies by its weights; else 0. */
int64_t matmul_rows(const Call *call);

/* `call` is the node's. */
Cost call_cost(const Graph *graph, const Node *node, const Call *call, Attended attended);
