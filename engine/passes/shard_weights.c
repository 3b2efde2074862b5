#include <stdlib.h>

#include "engine/passes/copies.h"
#include "engine/passes/passes.h"

void shard_weights(Graph *graph, const Program *program, bool all)
{
    bool *written = find_written(graph, program);
    for (Tensor t = 1; t < graph->tensors.count; t++) {
        const TensorInfo *info = graph_tensor(graph, t);
        bool shards = info->kind == KIND_HOST ? info->gradient || (all && info->layer != NO_LAYER) : all;
        if (info->rank > 0 && shards && !written[t])
            graph_shard(graph, t);
    }
    free(written);
}

static bool is_sharded(const Graph *graph, const Node *node, int slot)
{
    return graph_tensor(graph, node->operands[slot].tensor)->share_bytes > 0;
}

/* Starts gathering for the layer of `old` that begins at node `first`, if there is one and it needs any. */
static Ticket start_gather(const Cursor *at, const Program *old, int first, Ticket ticket)
{
    Pairs pairs = {0};
    int end = first < old->nodes.count ? layer_end(old, first) : first;
    for (int n = first; n < end; n++)
        find_needs(at->graph, old->nodes.items[n], is_sharded, &pairs);
    if (pairs.count == 0)
        return NO_TICKET;
    use_copies(at->graph, old->nodes.items + first, end - first, "gathered", pairs);
    Node *node = append_bare_node(at, OP_ALL_GATHER, "gather_weights", &(Attrs){.ticket = ticket},
                                  PAIR_SLOTS * (int)pairs.count);
    for (int64_t i = 0; i < pairs.count; i++) {
        node->operands[PAIR_SLOTS * i + X] = pairs.items[i].kept;
        node->operands[PAIR_SLOTS * i + Y] = (Operand){pairs.items[i].copy.tensor, ACCESS_WRITE};
    }
    free(pairs.items);
    return ticket;
}

void gather_weights(Graph *graph, Program *program)
{
    Ticket next_ticket = first_free_ticket(program), coming = NO_TICKET;
    Program old = take_nodes(program);
    for (int first = 0, end; first < old.nodes.count; first = end) {
        end = layer_end(&old, first);
        Cursor at = {graph, program, old.nodes.items[first]->layer, old.nodes.items[first]->phase};
        if (first == 0)
            coming = start_gather(&at, &old, first, next_ticket++);
        append_wait(&at, &coming);
        coming = start_gather(&at, &old, end, next_ticket++);
        for (int n = first; n < end; n++)
            append_loose_node(program, old.nodes.items[n]);
    }
    free(old.nodes.items);
}
