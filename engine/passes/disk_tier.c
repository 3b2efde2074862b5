#include <stdlib.h>

#include "engine/disk.h"
#include "engine/passes/copies.h"
#include "engine/passes/passes.h"

/* Splits a copy at pinned twins of its tensors. The node keeps the half that touches the disk, and this
 * returns the other. */
static Pairs split_at_pinned(Graph *graph, Node *copy, Direction direction)
{
    Pairs pairs = {0};
    for (int slot = direction == TO_HOST ? X : Y; slot < copy->slot_count; slot += PAIR_SLOTS) {
        Operand *on_device = &copy->operands[slot];
        TensorInfo info = *graph_tensor(graph, on_device->tensor);
        Tensor pinned = add_twin(graph, on_device->tensor, "pinned", info.shape, KIND_HOST);
        graph_tensor(graph, pinned)->share_bytes = info.share_bytes;
        ARRAY_PUSH(&pairs, (Pair){*on_device, {pinned}});
        on_device->tensor = pinned;
    }
    return pairs;
}

static void copy_at_once(Copier *c, Direction direction, Pairs pairs)
{
    start_copy(c, direction, pairs);
    finish_copy(c, direction);
    free(pairs.items);
}

/* The disk's half of a copy, which is by far the slower, is the one that runs beside the main stream. */
static void pass_through_pinned(Graph *graph, Program *program)
{
    Copier c = copier_for(graph, program);
    Pairs *arriving = host_zeroed(c.next_ticket, sizeof *arriving); /* by Ticket */
    Program old = take_nodes(program);
    for (int n = 0; n < old.nodes.count; n++) {
        Node *node = old.nodes.items[n];
        move_beside(&c, node);
        if (node->op == OP_COPY && graph_tensor(graph, node->operands[Y].tensor)->kind == KIND_DISK)
            copy_at_once(&c, TO_HOST, split_at_pinned(graph, node, TO_HOST));
        else if (node->op == OP_COPY)
            arriving[node->attrs.ticket] = split_at_pinned(graph, node, TO_DEVICE);
        append_loose_node(program, node);
        if (node->op == OP_WAIT)
            copy_at_once(&c, TO_DEVICE, arriving[node->attrs.ticket]);
    }
    free(arriving);
    free(old.nodes.items);
}

void move_to_disk(Graph *graph, const Target *target)
{
    bool any = false;
    for (Tensor t = 1; t < graph->tensors.count; t++) {
        if (graph_tensor(graph, t)->kind == KIND_HOST) {
            graph_tensor(graph, t)->kind = KIND_DISK;
            any = true;
        }
    }
    if (!any)
        return;
    graph->disk_buffer = graph_add_persistent(
        graph, "disk_buffer", fixed_shape(DTYPE_BYTE, 1, DISK_BUFFER_BYTES), KIND_HOST, NO_LAYER);
    for (int i = 0; !target->shares_host_memory && i < graph->program_count; i++)
        pass_through_pinned(graph, &graph->programs[i]);
}
