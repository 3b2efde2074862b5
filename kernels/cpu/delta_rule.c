/* The gated delta rule. A thread takes one key head of one sequence, and goes through its chunks. */
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "kernels/cpu/delta_rule_chunk.h"

/* Backward holds the chunks of one segment at a time. Of earlier segments it keeps only the first state, and
 * computes the rest again when it gets there. */
enum { SEGMENT = 512 / DELTA_CHUNK };

typedef struct {
    View buffers, kept, states; /* a row for each thread */
    View sums;                  /* [sequences, log_rate | step_bias]: their gradients' terms */
} Workspace;

static int64_t group_size(const DeltaRuleAttrs *attrs)
{
    return attrs->value_heads / attrs->key_heads;
}

static int64_t state_floats(const DeltaRuleAttrs *attrs)
{
    return group_size(attrs) * attrs->key_size * spread_stride(attrs->value_size);
}

static View my_state(const DeltaRuleAttrs *attrs, const Workspace *w, int64_t index)
{
    View state = view_dense(my_row(w->states) + index * state_floats(attrs), DTYPE_F32,
                            group_size(attrs) * attrs->key_size, attrs->value_size);
    state.stride = spread_stride(state.cols);
    return state;
}

static Workspace take_workspace(Launch *launch, const Call *call, int64_t chunks, int64_t states)
{
    const DeltaRuleAttrs *attrs = &call->attrs->delta_rule;
    Workspace w = {take_thread_rows(launch, delta_buffer_floats(attrs, call->backward))};
    w.kept = take_thread_rows(launch, chunks * delta_kept_floats(attrs));
    w.states = take_thread_rows(launch, states * state_floats(attrs));
    return w;
}

static int64_t sequence_count(const Call *call)
{
    return call->values[DELTA_SPANS].rows;
}

/* Among the call's values, or its gradients. */
static DeltaOperands operands_of(const Call *call, const View *slots, int64_t sequence, int64_t key_head)
{
    const DeltaRuleAttrs *attrs = &call->attrs->delta_rule;
    const int32_t *span = view_at(call->values[DELTA_SPANS], sequence, 0);
    int64_t first = span[0], count = span[1] - first, heads = group_size(attrs), head = key_head * heads;
    int64_t size = attrs->key_size, keys = attrs->key_heads * size, values = heads * attrs->value_size;
    return (DeltaOperands){
        .q = view_block(slots[X], first, count, key_head * size, size),
        .k = view_block(slots[X], first, count, keys + key_head * size, size),
        .v = view_block(slots[X], first, count, 2 * keys + key_head * values, values),
        .y = view_block(slots[Y], first, count, key_head * values, values),
        .b = view_block(slots[DELTA_GATES], first, count, head, heads),
        .a = view_block(slots[DELTA_GATES], first, count, attrs->value_heads + head, heads),
        .log_rate = view_cols(slots[DELTA_LOG_RATE], head, heads),
        .step_bias = view_cols(slots[DELTA_STEP_BIAS], head, heads),
    };
}

typedef void GroupPass(const Call *call, const Workspace *w, DeltaGroup *g, int64_t sequence,
                       int64_t key_head);

/* Decays multiply up to subnormal numbers, which are slow on x86. There they become zeros meanwhile. */
static void for_each_group(const Launch *launch, const Call *call, const Workspace *w, GroupPass *pass)
{
    const DeltaRuleAttrs *attrs = &call->attrs->delta_rule;
    int64_t tasks = sequence_count(call) * attrs->key_heads;
#pragma omp parallel num_threads(threads_now(launch->threads))
    {
#ifdef __SSE__
        unsigned mode = _mm_getcsr();
        _mm_setcsr(mode | _MM_FLUSH_ZERO_ON);
#endif
#pragma omp for schedule(dynamic) nowait
        for (int64_t task = 0; task < tasks; task++) {
            int64_t sequence = task / attrs->key_heads, key_head = task % attrs->key_heads;
            DeltaGroup g = {launch->simd, attrs, operands_of(call, call->values, sequence, key_head),
                            .buffer = my_row(w->buffers)};
            pass(call, w, &g, sequence, key_head);
        }
#ifdef __SSE__
        _mm_setcsr(mode);
#endif
    }
}

static void group_forward(const Call *call, const Workspace *w, DeltaGroup *g, int64_t sequence,
                          int64_t key_head)
{
    View state = my_state(g->attrs, w, 0), stored = call_optional(call, DELTA_STATE);
    const CachedSpan *span = view_exists(stored) ? view_at(call->values[DELTA_SPANS], sequence, 0) : NULL;
    if (span)
        stored = view_rows(stored, (span->slot * g->attrs->key_heads + key_head) * state.rows, state.rows);
    DeltaChunk chunk = {.kept = my_row(w->kept)};
    if (span && span->position > 0) {
        g->simd->widen_rows(state.data, state.stride, &stored); /* in order, which memory does fastest */
        chunk.before = state;
    }
    for (; chunk.first < g->in.k.rows; chunk.first += DELTA_CHUNK, chunk.before = state) {
        chunk.after = chunk.first + DELTA_CHUNK < g->in.k.rows ? state : stored;
        delta_chunk_forward(g, &chunk);
    }
}

void cpu_delta_rule(Launch *launch, const Call *call)
{
    Workspace w = take_workspace(launch, call, 1, 1);
    if (!only_sizing(launch))
        for_each_group(launch, call, &w, group_forward);
}

/* State 0 is the gradient, those below SEGMENT lie within a segment, and the rest begin one. */
static View state_before(const DeltaGroup *g, const Workspace *w, int64_t chunk)
{
    if (chunk == 0 || chunk * DELTA_CHUNK >= g->in.k.rows)
        return (View){0};
    return my_state(g->attrs, w, chunk % SEGMENT ? chunk % SEGMENT : SEGMENT - 1 + chunk / SEGMENT);
}

static DeltaChunk chunk_at(const DeltaGroup *g, const Workspace *w, int64_t index)
{
    return (DeltaChunk){index * DELTA_CHUNK, state_before(g, w, index), state_before(g, w, index + 1),
                        my_row(w->kept) + index % SEGMENT * delta_kept_floats(g->attrs)};
}

static void compute_again(const DeltaGroup *g, const Workspace *w, int64_t first, int64_t end)
{
    for (int64_t index = first; index < end; index++) {
        DeltaChunk chunk = chunk_at(g, w, index);
        delta_chunk_forward(g, &chunk);
    }
}

static void group_backward(const Call *call, const Workspace *w, DeltaGroup *g, int64_t sequence,
                           int64_t key_head)
{
    int64_t heads = group_size(g->attrs), chunks = divide_up(g->in.k.rows, DELTA_CHUNK);
    g->in.y = (View){0};
    g->d = operands_of(call, call->gradients, sequence, key_head);
    g->d.log_rate = view_block(w->sums, sequence, 1, key_head * heads, heads);
    g->d.step_bias = view_block(w->sums, sequence, 1, g->attrs->value_heads + key_head * heads, heads);
    compute_again(g, w, 0, chunks);
    for (int64_t index = chunks - 1; index >= 0; index--) {
        DeltaChunk chunk = chunk_at(g, w, index);
        delta_chunk_backward(g, &chunk, my_state(g->attrs, w, 0));
        if (index > 0 && index % SEGMENT == 0)
            compute_again(g, w, index - SEGMENT, index);
    }
}

void cpu_delta_rule_backward(Launch *launch, const Call *call)
{
    int64_t heads = call->attrs->delta_rule.value_heads;
    int64_t chunks = divide_up(call->values[X].rows, DELTA_CHUNK), held = MIN(chunks, SEGMENT);
    Workspace w = take_workspace(launch, call, held, held + (chunks - 1) / SEGMENT);
    w.sums = scratch_take(&launch->scratch, DTYPE_F32, sequence_count(call), 2 * heads);
    if (only_sizing(launch))
        return;
    zero_view(w.sums);
    for_each_group(launch, call, &w, group_backward);
    if (view_exists(call->gradients[DELTA_LOG_RATE]))
        sum_columns(launch, call->gradients[DELTA_LOG_RATE], view_cols(w.sums, 0, heads));
    if (view_exists(call->gradients[DELTA_STEP_BIAS]))
        sum_columns(launch, call->gradients[DELTA_STEP_BIAS], view_cols(w.sums, heads, heads));
}
