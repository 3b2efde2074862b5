/* Attention's workspace (see space.h). */
#pragma once

#include "kernels/common/attention_operands.h"
#include "kernels/cuda/space.h"

/* A warp's registers hold the sums of one panel of columns, so wider heads have kernels of their own. */
enum { PANEL_COLS = 128, MAX_HEAD_SIZE = 4 * PANEL_COLS };

/* One block could sum a tile of keys' gradients over their whole group of query heads, but few key heads and
 * few tokens would then leave most of a GPU idle. So a group is dealt out in shares, whose sums are added
 * afterwards, while that makes no more than about 500 blocks. A row counts once for each of its panels. */
#define MAX_SHARES 4
#define MAX_SHARED_ROWS 32768

/* For the same reason, a lone query's keys are cut into stretches. */
#define MAX_STRETCHES 16
#define STRETCH_KEYS 128

/* What the keys' gradients need to know of one query in one head. */
typedef struct {
    float log2_sum; /* of its softmax's denominator */
    float expected; /* of its probabilities' gradients, under its softmax: y . dy */
    uint64_t dropout_key;
} QueryNote;

typedef struct {
    View notes;      /* QueryNote [query heads, tokens] */
    View share_sums; /* fp32 [shares x tokens, keys | values], if there are several shares */
    int shares;
    View stretch_sums; /* fp32 [sequences x query heads x stretches, size | highest score, denominator] */
    int stretches;     /* at most */
    Qkv gradients;     /* backward */
} AttentionSpace;

static inline AttentionSpace take_attention_space(Scratch *scratch, const Call *call)
{
    const AttentionAttrs *attrs = &call->attrs->attention;
    Heads heads = attrs->heads;
    int64_t tokens = call->backward ? call->values[X].rows : 0, key_rows = tokens * heads.keys;
    int64_t group = heads.queries / heads.keys, max_shares = MIN(group, MAX_SHARES);
    AttentionSpace space;
    space.notes = scratch_take(scratch, DTYPE_BYTE, heads.queries, tokens * (int64_t)sizeof(QueryNote));

    /* Fewer tokens can mean more shares, so this takes a bound that only grows with the tokens. */
    int64_t most_rows = MAX_SHARED_ROWS / divide_up(heads.size, PANEL_COLS);
    int64_t capacity = group > 1 ? MIN(max_shares * key_rows, most_rows) : 0;
    int64_t fitting = MAX(capacity / MAX(key_rows, 1), 1);
    space.shares = (int)divide_up(group, divide_up(group, fitting));
    space.share_sums = view_dense(scratch_take(scratch, DTYPE_F32, 2 * capacity, heads.size).data, DTYPE_F32,
                                  space.shares * tokens, (int64_t)2 * heads.keys * heads.size);

    int64_t stretches = MIN(divide_up(attrs->longest, STRETCH_KEYS), MAX_STRETCHES);
    int64_t sequences = call->op == OP_CACHED_ATTENTION ? call->values[CACHED_ATTENTION_SPANS].rows : 0;
    space.stretches = (int)stretches;
    space.stretch_sums =
        scratch_take(scratch, DTYPE_F32, sequences * heads.queries * stretches, heads.size + 2);
    space.gradients =
        call->backward ? take_attention_gradients(scratch, call) : attention_operands(call, call->gradients);
    return space;
}

static inline Status attention_rule(Sizing s)
{
    int size = s.call->attrs->attention.heads.size;
    if (size > MAX_HEAD_SIZE)
        return FAIL("attention on this GPU takes heads of at most %d, not %d; use --device cpu",
                    MAX_HEAD_SIZE, size);
    take_attention_space(s.scratch, s.call);
    return STATUS_OK;
}

static inline Status cached_attention_rule(Sizing s)
{
    return attention_rule(s);
}
