/* What engine/ops.h says, in plain double precision with no rounding: the judge of every back end. */
#pragma once

#include "engine/ops.h"
#include "kernels/check/matrix.h"

#define PROBLEM_MAX_SLOTS 512

/* One use of an op: the host's counterpart of a Call. */
typedef struct {
    Op op;
    Attrs attrs;
    int slot_count;
    Matrix values[PROBLEM_MAX_SLOTS], gradients[PROBLEM_MAX_SLOTS];
    Extent extents[PROBLEM_MAX_SLOTS]; /* what each slot's rows follow */
    bool on_host[PROBLEM_MAX_SLOTS];
} Problem;

/* Results, and the gradients that are wanted, must start as zeros. Backward needs all of forward's values,
 * and does nothing for an op that has no backward node. */
void reference_forward(const Problem *p);
void reference_backward(const Problem *p);

/* A new matrix of what dropout multiplies by, with a row for each of `keys`: ones if those are absent. */
Matrix reference_dropout_factors(Matrix keys, DropoutAttrs dropout, int64_t rows, int64_t cols);

/* The scalars in a row of bytes. */
StepScalars reference_step(Matrix bytes);

/* The ops that have a file of their own. */
void reference_norm(const Problem *p);
void reference_norm_backward(const Problem *p);
void reference_head_norm(const Problem *p);
void reference_head_norm_backward(const Problem *p);
void reference_linear(const Problem *p);
void reference_linear_backward(const Problem *p);
void reference_head_loss(const Problem *p);
void reference_class_loss(const Problem *p);
void reference_attention(const Problem *p);
void reference_attention_backward(const Problem *p);
void reference_cached_attention(const Problem *p);
void reference_convolution(const Problem *p);
void reference_convolution_backward(const Problem *p);
void reference_batch_norm(const Problem *p);
void reference_batch_norm_backward(const Problem *p);
void reference_max_pool(const Problem *p);
void reference_max_pool_backward(const Problem *p);
void reference_mean_pool(const Problem *p);
void reference_mean_pool_backward(const Problem *p);
void reference_class_token(const Problem *p);
void reference_class_token_backward(const Problem *p);

/* It leaves each 8-bit moment as a fractional place in the table, between the codes on either side. */
void reference_update(const Problem *p);
