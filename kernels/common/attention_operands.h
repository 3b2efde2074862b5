/* Attention's queries, keys and values, whether x holds them all or kv is apart. */
#pragma once

#include "engine/call.h"

typedef struct {
    View q;  /* [tokens, queries] */
    View kv; /* [tokens, keys | values]; it has no columns if they are already in the cache */
} Qkv;

/* Among the call's values, or its gradients. */
static inline Qkv attention_operands(const Call *call, const View *slots)
{
    int kv = call->op == OP_ATTENTION ? (int)ATTENTION_KV : (int)CACHED_ATTENTION_KV;
    int64_t q_cols = (int64_t)call->attrs->attention.heads.queries * call->attrs->attention.heads.size;
    View x = slots[X];
    Qkv qkv = {view_cols(x, 0, q_cols),
               view_exists(call_optional(call, kv)) ? slots[kv] : view_cols(x, q_cols, x.cols - q_cols)};
    return qkv;
}

/* The backward kernels always write both gradients, so one that is not wanted goes into the workspace. */
static inline Qkv take_attention_gradients(Scratch *scratch, const Call *call)
{
    Qkv in = attention_operands(call, call->values), d = attention_operands(call, call->gradients);
    if (!view_exists(d.q))
        d.q = scratch_take(scratch, in.q.dtype, in.q.rows, in.q.cols);
    if (!view_exists(d.kv))
        d.kv = scratch_take(scratch, in.kv.dtype, in.kv.rows, in.kv.cols);
    return d;
}
