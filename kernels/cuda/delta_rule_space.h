/* The delta rule's workspace (see space.h). delta_rule.cuh explains the letters. */
#pragma once

#include "kernels/cuda/space.h"

enum { MAX_KEY_SIZE = 128, MAX_MEASURES = 32 };

/* So that its tiles fit in a T4's shared memory. */
#define CHUNK_TOKENS(dtype) ((dtype) == DTYPE_F32 ? 32 : 64)

/* Of one token in one head. */
typedef struct {
    float beta;
    float from_start, to_end; /* the decay within its chunk: up to and with the token, and after it */
    float coarse, fine;       /* log(from_start) is their sum. Differences of the coarse parts are exact */
} TokenNote;

typedef struct {
    float log_beta, log_decay;
} GateGradients;

/* A state is kept only where two chunks of a sequence meet. Such places are at least a chunk apart, so token
 * / chunk numbers them, however many sequences there are. Generation also keeps one where each span resumes,
 * and so adds the span's number. The matrices have x's dtype. */
typedef struct {
    View measures; /* fp32 [v and dy x heads, parts]: the largest magnitudes, if x is fp16 */
    View notes;    /* TokenNote [heads, tokens] */
    View inverses; /* T: [tokens, heads x chunk] */
    View updates;  /* U: [tokens, heads x value size] */
    View states;   /* S: [places x key size, heads x value size] */
    View d_updates, d_states, d_gates; /* backward. The last is GateGradients [heads, tokens] */
} DeltaSpace;

static inline DeltaSpace take_delta_space(Scratch *scratch, const Call *call)
{
    DeltaRuleAttrs n = call->attrs->delta_rule;
    View x = call->values[X];
    DeltaSpace space;
    int64_t heads = n.value_heads, cols = heads * n.value_size,
            places = divide_up(x.rows, CHUNK_TOKENS(x.dtype));
    if (view_exists(call_optional(call, DELTA_STATE)))
        places += call->values[DELTA_SPANS].rows;
    int64_t measured = x.dtype != DTYPE_F16 ? 0 : call->backward ? 2 : 1;
    space.measures = scratch_take(scratch, DTYPE_F32, measured * heads, MIN(places, (int64_t)MAX_MEASURES));
    space.notes = scratch_take(scratch, DTYPE_BYTE, heads, x.rows * (int64_t)sizeof(TokenNote));
    space.inverses = scratch_take(scratch, x.dtype, x.rows, heads * CHUNK_TOKENS(x.dtype));
    space.updates = scratch_take(scratch, x.dtype, x.rows, cols);
    space.states = scratch_take(scratch, x.dtype, places * n.key_size, cols);

    int64_t tokens = call->backward ? x.rows : 0;
    space.d_updates = scratch_take(scratch, x.dtype, tokens, cols);
    space.d_states = scratch_take(scratch, x.dtype, call->backward ? space.states.rows : 0, cols);
    space.d_gates = scratch_take(scratch, DTYPE_BYTE, heads, tokens * (int64_t)sizeof(GateGradients));
    return space;
}

static inline Status delta_rule_rule(Sizing s)
{
    int size = s.call->attrs->delta_rule.key_size;
    if (size > MAX_KEY_SIZE)
        return FAIL("linear attention on this GPU takes key heads of at most %d, not %d; use --device cpu",
                    MAX_KEY_SIZE, size);
    take_delta_space(s.scratch, s.call);
    return STATUS_OK;
}
