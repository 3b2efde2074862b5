#include "optim/groups.h"

#include <stdlib.h>

Groups find_groups(const Graph *graph, const Program *program, TrainedList all, int64_t min_bytes)
{
    Lifetime *lifetimes = find_lifetimes(graph, program);
    Groups groups = {0};
    Group group = {0};
    for (int first = 0, done = -1; first < program->nodes.count; first = group.end) {
        group.end = layer_end(program, first);
        group.layer = program->nodes.items[first]->layer;
        bool last = group.end == program->nodes.count;
        if (program->nodes.items[first]->phase == PHASE_FORWARD && !last)
            continue;
        int64_t bytes = 0;
        group.members.count = 0;
        for (const Trained *trained = all.items; trained < all.items + all.count; trained++) {
            Tensor gradient = trained->slots[UPDATE_GRADIENT];
            int last_use = MAX(lifetimes[trained->slots[UPDATE_WEIGHT]].last, lifetimes[gradient].last);
            if (done <= last_use && last_use < group.end) {
                ARRAY_PUSH(&group.members, *trained);
                bytes += shape_bytes(graph_tensor(graph, gradient)->shape);
            }
        }
        if (bytes == 0 || (bytes < min_bytes && !last))
            continue;
        ARRAY_PUSH(&groups, group);
        group.members = (TrainedList){0};
        done = group.end;
    }
    free(group.members.items);
    free(lifetimes);
    return groups;
}

void groups_free(Groups groups)
{
    for (int64_t i = 0; i < groups.count; i++)
        free(groups.items[i].members.items);
    free(groups.items);
}

/* A group's stay end to end, as they would have lain, so that a back end joins the same matmuls. One that
 * nothing writes stays as the zeros that it starts as. */
void make_gradients_transient(Graph *graph, const Program *program, Groups groups)
{
    bool *written = find_written(graph, program);
    for (const Group *group = groups.items; group < groups.items + groups.count; group++) {
        Tensor previous = NO_TENSOR;
        for (int64_t i = 0; i < group->members.count; i++) {
            Tensor gradient = group->members.items[i].slots[UPDATE_GRADIENT];
            if (!written[gradient])
                continue;
            graph_tensor(graph, gradient)->persistent = false;
            graph_tensor(graph, gradient)->follows = previous;
            previous = gradient;
        }
    }
    free(written);
}

void after_each_group(Graph *graph, Program *program, Groups groups,
                      void (*visit)(void *context, const Cursor *at, const Group *group), void *context)
{
    Program old = take_nodes(program);
    for (int n = 0, next = 0; n < old.nodes.count; n++) {
        append_loose_node(program, old.nodes.items[n]);
        if (next == groups.count || groups.items[next].end != n + 1)
            continue;
        const Group *group = &groups.items[next++];
        visit(context, &(Cursor){graph, program, group->layer, PHASE_UPDATE}, group);
    }
    free(old.nodes.items);
}
