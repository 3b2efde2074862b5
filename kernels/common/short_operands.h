/* OP_SHORT_CONVOLUTION's operands by name, each with a column or a row for each channel. */
#pragma once

#include "engine/call.h"

/* x or its gradient. Unless the op is gated, there is only v. */
typedef struct {
    View before, after, v;
} ShortInput;

typedef struct {
    ShortInput x, dx;
    View y, dy, weight, d_weight, bias, d_bias, state;
    const int32_t *positions;
    View spans;
} ShortOperands;

static inline ShortInput short_input(View x, bool gated)
{
    int64_t channels = x.cols / 3;
    View none = view_dense(NULL, DTYPE_NONE, 0, 0);
    ShortInput plain = {none, none, x};
    ShortInput parts = {view_cols(x, 0, channels), view_cols(x, channels, channels),
                        view_cols(x, 2 * channels, channels)};
    return gated ? parts : plain;
}

static inline ShortOperands short_operands(const Call *call)
{
    const View *v = call->values, *d = call->gradients;
    bool gated = call->attrs->short_convolution.gated;
    ShortOperands s = {short_input(v[X], gated),
                       short_input(d[X], gated),
                       v[Y],
                       d[Y],
                       v[SHORT_WEIGHT],
                       d[SHORT_WEIGHT],
                       v[SHORT_BIAS],
                       d[SHORT_BIAS],
                       call_optional(call, SHORT_STATE),
                       (const int32_t *)v[SHORT_POSITIONS].data,
                       call_optional(call, SHORT_SPANS)};
    return s;
}

SCALAR bool short_trains(const ShortOperands *s)
{
    return view_exists(s->d_weight) || view_exists(s->d_bias);
}
