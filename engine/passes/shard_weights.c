#include "engine/passes/passes.h"

#include <stdlib.h>

typedef struct {
    Tensor sharded, whole;
} Pair;

typedef ARRAY(Pair) Pairs;

void shard_weights(Graph *graph, const Program *program)
{
    bool *written = find_written(graph, program);
    for (Tensor t = 1; t < graph->tensors.count; t++)
        if (graph_tensor(graph, t)->rank > 0 && graph_tensor(graph, t)->kind == KIND_WEIGHTS && !written[t])
            graph_shard(graph, t);
    free(written);
}

/* The sharded tensors that some nodes read, in the graph's order. */
static Pairs find_sharded(const Graph *graph, Node *const *nodes, int count)
{
    Pairs pairs = {0};
    for (int n = 0; n < count; n++) {
        for (int slot = 0; slot < nodes[n]->slot_count; slot++) {
            Tensor *tensor = &nodes[n]->operands[slot].tensor;
            if (!graph_tensor(graph, *tensor)->share_bytes)
                continue;
            if (nodes[n]->backward && op_slot(nodes[n]->op, slot)->keep == KEEP_NEVER) {
                *tensor = NO_TENSOR; /* a table's gradient does not need the table */
                continue;
            }
            int64_t at = 0;
            while (at < pairs.count && pairs.items[at].sharded < *tensor)
                at++;
            if (at < pairs.count && pairs.items[at].sharded == *tensor)
                continue;
            ARRAY_PUSH(&pairs, (Pair){0});
            for (int64_t i = pairs.count - 1; i > at; i--)
                pairs.items[i] = pairs.items[i - 1];
            pairs.items[at] = (Pair){*tensor};
        }
    }
    return pairs;
}

/* The copies lie end to end, as the parameters would have, so that a back end joins the same matmuls. */
static Pairs read_whole_copies(Graph *graph, Node *const *nodes, int count)
{
    Pairs pairs = find_sharded(graph, nodes, count);
    for (Pair *pair = pairs.items; pair < pairs.items + pairs.count; pair++) {
        TensorInfo info = *graph_tensor(graph, pair->sharded);
        char *name = text_format("%s.gathered", info.name);
        pair->whole = graph_add_transient(graph, name, info.shape, KIND_WEIGHTS, info.layer);
        free(name);
        graph_tensor(graph, pair->whole)->follows = pair > pairs.items ? pair[-1].whole : NO_TENSOR;
        for (int n = 0; n < count; n++)
            for (int slot = 0; slot < nodes[n]->slot_count; slot++)
                if (nodes[n]->operands[slot].tensor == pair->sharded)
                    nodes[n]->operands[slot].tensor = pair->whole;
    }
    return pairs;
}

/* Starts gathering for the layer of `old` that begins at node `first`, if there is one and it needs any. */
static Ticket start_gather(const Cursor *at, const Program *old, int first, Ticket ticket)
{
    if (first == old->nodes.count)
        return NO_TICKET;
    Pairs pairs = read_whole_copies(at->graph, old->nodes.items + first, layer_end(old, first) - first);
    if (pairs.count == 0)
        return NO_TICKET;
    Node *node = append_bare_node(at, OP_ALL_GATHER, "gather_weights", &(Attrs){.ticket = ticket},
                                  PAIR_SLOTS * (int)pairs.count);
    for (int64_t i = 0; i < pairs.count; i++) {
        node->operands[PAIR_SLOTS * i + X] = (Operand){pairs.items[i].sharded, ACCESS_READ};
        node->operands[PAIR_SLOTS * i + Y] = (Operand){pairs.items[i].whole, ACCESS_WRITE};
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
