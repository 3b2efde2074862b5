/* OP_LINEAR's arithmetic, which the head also runs on each chunk of its rows, and convolution on patches. */
#pragma once

#include "kernels/common/linear_operands.h"
#include "kernels/cpu/matmul.h"

typedef struct {
    LinearOperands of;
    const Scattered *patches;   /* optional: x's elements, of which of.x then gives only the shape */
    int64_t longest_other_side; /* of the caller's own matmuls, if it has any for the same tiles */
    bool dy_may_round;          /* from fp32 to x's bf16 */

    /* Workspace, besides its fp32 d_low */
    Tiles tiles;
    View dropped; /* fp32 [rows, in]: one adapter's input, or its input's gradient, through its dropout */
    View dx_drop; /* fp32 [rows, in]: the sum of those gradients */
    struct {
        View x, weights, dy;
    } rounded; /* under FP8, those that the pass multiplies */
} Linear;

void linear_take_workspace(Launch *launch, Linear *linear, bool backward);

void linear_forward(const Launch *launch, const Linear *linear);
void linear_backward(const Launch *launch, const Linear *linear);

/* FP8 as a GPU computes it: each operand is rounded into a bf16 copy, which holds any FP8 number times its
 * scale exactly, and the usual matmuls read the copies. This fills `to` with `count` bf16 matrices, one under
 * another, rounded to `format` with one scale. Every `step`-th view of `from` is one of them. */
void fp8_round(const Launch *launch, View to, Dtype format, const View *from, int count, int step);
