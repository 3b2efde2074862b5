/* One head's attention on one thread, by tiles of queries and keys with a running softmax: tokens x tokens
 * never exists. Backward computes each tile's probabilities again, from their saved log denominator. */
#pragma once

#include "kernels/cpu/launch.h"

/* The queries that share one widening of the keys and values. */
enum { QUERY_TILE = 288 };

typedef struct {
    int64_t first, end;
} Range;

/* One query head of one sequence. Its rows count from the sequence's start, but q's from `first_query`. */
typedef struct {
    const AttentionAttrs *attrs;
    int64_t first_query;
    bool is_one_token;        /* forward: q's rows are that query in heads which share their keys */
    View q, k, v, y, log_sum; /* log_sum is optional forward */
    View dy, dq, dk, dv;      /* dk and dv are fp32 sums, which no other thread adds to */
    const uint64_t *keys;
    uint64_t site;
} Head;

/* The floats in a thread's `buffer`, for heads of this size. */
int64_t head_buffer_floats(int64_t size, bool backward);

/* Each takes the tile of queries that starts at `row`. */
void head_forward(const Simd *simd, const Head *head, int64_t row, float *buffer);
void head_backward(const Simd *simd, const Head *head, int64_t row, float *buffer);
