#include "engine/cost.h"

static double triangle(int64_t side)
{
    return side > 0 ? (double)side * (double)(side + 1) / 2 : 0;
}

static double pairs_within(const AttentionAttrs *a, int64_t length)
{
    double all = a->causal ? triangle(length) : (double)length * (double)length;
    return all - (a->window ? triangle(length - a->window) : 0);
}

Attended attended_in_spans(const AttentionAttrs *a, const int32_t *spans, int64_t sequences)
{
    Attended attended = {0};
    for (int64_t i = 0; i < sequences; i++)
        attended.pairs += pairs_within(a, spans[2 * i + 1] - spans[2 * i]);
    return attended;
}

Attended attended_in_cache(const AttentionAttrs *a, int64_t first, int64_t count)
{
    int64_t unseen = a->window ? MAX(first + 1 - a->window, 0) : 0;
    return (Attended){pairs_within(a, first + count) - pairs_within(a, first), first + count - unseen};
}

Attended attended_at_most(const Call *call)
{
    if (!op_attends(call->op))
        return (Attended){0};
    const AttentionAttrs *a = &call->attrs->attention;
    int64_t tokens = call->values[X].rows;
    return call->op == OP_CACHED_ATTENTION
               ? attended_in_cache(a, a->longest - tokens, tokens)
               : (Attended){pairs_within(a, a->longest) * (double)tokens / a->longest};
}

int64_t matmul_rows(const Call *call)
{
    if (call->op == OP_LINEAR || call->op == OP_CONVOLUTION)
        return (call->backward ? call->gradients : call->values)[Y].rows;
    return call->op == OP_HEAD_LOSS ? call->values[HEAD_LOSS_IDS].rows : 0;
}

/* Of the parts from slot `first` on. Each matrix makes a matmul forward, one for its input's gradient and
 * one for its own. */
static double linear_flops(const Call *call, int first)
{
    static const int matrices[] = {PART_WEIGHT, PART_DOWN, PART_UP};
    double multiplies = 0;
    for (int part = first; part < call->slot_count; part += PART_SLOTS) {
        bool to_x = view_exists(call->gradients[X]),
             adapting = view_exists(call->gradients[part + PART_DOWN]);
        for (int i = 0; i < COUNT_OF(matrices); i++) {
            int slot = part + matrices[i];
            int matmuls = !call->backward + (to_x || (adapting && matrices[i] == PART_UP)) +
                          view_exists(call->gradients[slot]);
            multiplies += (double)(matmuls * call->values[slot].rows * call->values[slot].cols);
        }
    }
    return 2 * multiplies * (double)matmul_rows(call);
}

/* Attention has two matmuls forward. Backward has four, and the scores again. */
static Cost flops_of(const Call *call, Attended attended)
{
    if (op_attends(call->op)) {
        Heads heads = call->attrs->attention.heads;
        double matmul = 2 * attended.pairs * heads.queries * heads.size;
        return call->backward ? (Cost){5 * matmul, 4 * matmul} : (Cost){2 * matmul, 2 * matmul};
    }
    if (matmul_rows(call) == 0)
        return (Cost){0};
    double flops = linear_flops(call, call->op == OP_HEAD_LOSS ? HEAD_LOSS_PART : LINEAR_PARTS);
    return (Cost){flops, flops};
}

/* Of a table or a cache, a call touches only some rows. */
static double operand_bytes(const Call *call, int operand, Attended attended)
{
    int slot = operand % call->slot_count;
    View view = (operand == slot ? call->values : call->gradients)[slot];
    if (call->op == OP_GATHER && slot == GATHER_TABLE)
        view.rows = MIN(view.rows, call->values[X].rows);
    if (call->op == OP_CACHED_ATTENTION && operand == CACHED_ATTENTION_CACHE)
        view.rows = attended.cache_rows;
    return (double)dtype_bytes(view.dtype, view.rows * view.cols);
}

Cost call_cost(const Graph *graph, const Node *node, const Call *call, Attended attended)
{
    Cost cost = flops_of(call, attended);
    if (node->phase == PHASE_RECOMPUTE)
        cost.model_flops = 0;
    for (int i = 0; i < 2 * node->slot_count; i++) {
        const Operand *operand = &node->operands[i];
        double bytes = operand_bytes(call, i, attended);
        if (graph_tensor(graph, operand->tensor)->kind == KIND_HOST)
            cost.host_bytes += bytes;
        else
            cost.bytes += bytes * (node->op == OP_UPDATE && operand->access == ACCESS_UPDATE ? 2 : 1);
    }
    return cost;
}
