#include "engine/collectives.h"

#include <stdlib.h>

typedef struct {
    Collective *items;
    int count;
} List;

static bool continues(const Collective *last, const Collective *next)
{
    bool has_shares = next->kind == COLLECTIVE_REDUCE_SCATTER || next->kind == COLLECTIVE_ALL_GATHER;
    if (has_shares || !last->to || last->kind != next->kind || last->dtype != next->dtype)
        return false;
    int64_t bytes = dtype_bytes(last->dtype, last->count);
    return (const char *)last->from + bytes == next->from && (char *)last->to + bytes == next->to;
}

static void add(List *list, CollectiveKind kind, View from, View to, int64_t bytes)
{
    Collective collective = {kind, to.dtype, dtype_elements(to.dtype, bytes), from.data, to.data};
    if (list->count > 0 && continues(&list->items[list->count - 1], &collective))
        list->items[list->count - 1].count += collective.count;
    else if (bytes > 0)
        list->items[list->count++] = collective;
}

static Shape shape_of(View view)
{
    return fixed_shape(view.dtype, view.rows, view.cols);
}

/* Only its address and dtype still mean anything. */
static View from_byte(View view, int64_t byte)
{
    view.data = view.data ? (char *)view.data + byte : NULL;
    return view;
}

static void add_reduce_scatter(List *list, View whole, Ranks ranks)
{
    int64_t share = share_bytes(shape_of(whole), ranks), sharded_end = share * ranks.count;
    View rest = from_byte(whole, sharded_end);
    add(list, COLLECTIVE_REDUCE_SCATTER, whole, from_byte(whole, ranks.own * share), share);
    add(list, COLLECTIVE_ALL_REDUCE, rest, rest, shape_bytes(shape_of(whole)) - sharded_end);
}

static void add_all_gather(List *list, View sharded, View whole, Ranks ranks)
{
    int64_t share = share_bytes(shape_of(whole), ranks), sharded_end = share * ranks.count;
    int64_t rest = shape_bytes(shape_of(whole)) - sharded_end;
    whole.dtype = DTYPE_BYTE;
    if (!view_exists(sharded)) {
        add(list, COLLECTIVE_ALL_GATHER, from_byte(whole, ranks.own * share), whole, share);
        return;
    }
    add(list, COLLECTIVE_ALL_GATHER, sharded, whole, share);
    /* Every rank has the remainder already, but this copies it on the right stream. */
    add(list, COLLECTIVE_BROADCAST, from_byte(sharded, share), from_byte(whole, sharded_end), rest);
}

int list_collectives(const Call *call, Ranks ranks, Collective *collectives)
{
    List list = {collectives};
    for (int slot = 0; slot < call->slot_count; slot += op_info(call->op)->group_size) {
        View view = call->values[slot];
        int64_t bytes = view_exists(view) ? shape_bytes(shape_of(view)) : 0;
        if (call->op == OP_ALL_REDUCE) {
            add(&list, COLLECTIVE_ALL_REDUCE, view, view, bytes);
        } else if (call->op == OP_REDUCE_SCATTER) {
            add_reduce_scatter(&list, view, ranks);
        } else if (call->op == OP_ALL_GATHER) {
            add_all_gather(&list, view, call->values[slot + Y], ranks);
        } else {
            view.dtype = DTYPE_BYTE;
            add(&list, COLLECTIVE_BROADCAST, view, view, bytes);
        }
    }
    return list.count;
}

static int64_t sent_bytes(const Collective *collective, int ranks)
{
    int64_t bytes = dtype_bytes(collective->dtype, collective->count);
    if (collective->kind == COLLECTIVE_ALL_REDUCE)
        return 2 * bytes * (ranks - 1) / ranks;
    return collective->kind == COLLECTIVE_BROADCAST ? bytes : bytes * (ranks - 1);
}

int64_t node_sent_bytes(const Graph *graph, const Node *node)
{
    if (!op_is_collective(node->op))
        return 0;
    View *views = host_zeroed(node_operand_count(node), sizeof *views);
    Collective *collectives =
        host_zeroed((size_t)COLLECTIVES_PER_SLOT * node->slot_count, sizeof *collectives);
    Call call = describe_call(graph, node, graph->capacity, views);
    int64_t bytes = 0;
    for (int i = list_collectives(&call, graph->ranks, collectives) - 1; i >= 0; i--)
        bytes += sent_bytes(&collectives[i], graph->ranks.count);
    free(collectives);
    free(views);
    return bytes;
}
