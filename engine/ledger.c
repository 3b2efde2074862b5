#include "engine/ledger.h"

#include <stdlib.h>

int64_t bytes_in(const KindBytes *bytes, Region region)
{
    int64_t sum = 0;
    for (Kind kind = 0; kind < KIND_COUNT; kind++)
        sum += region_of(kind) == region ? bytes->of[kind] : 0;
    return sum;
}

/* Whether `tensor` was placed over an input of the node that writes it, whose bytes it then takes over. */
static bool is_in_place(const Plan *plan, const Program *program, const Node *writer, Tensor tensor)
{
    const int64_t *offsets = plan->offsets[program->index];
    if (writer->slot_count <= Y)
        return false;
    Tensor inputs[] = {writer->operands[X].tensor, node_gradient(writer, Y)->tensor};
    for (int i = 0; i < COUNT_OF(inputs); i++)
        if (inputs[i] != tensor && offsets[inputs[i]] == offsets[tensor] &&
            graph_tensor(plan->graph, inputs[i])->kind == graph_tensor(plan->graph, tensor)->kind)
            return true;
    return false;
}

Lifetime *ledger_lifetimes(const Plan *plan, const Program *program)
{
    Lifetime *lifetimes = find_lifetimes(plan->graph, program);
    for (Tensor t = 1; t < plan->graph->tensors.count; t++) {
        Lifetime *life = &lifetimes[t];
        if (graph_tensor(plan->graph, t)->persistent)
            *life = (Lifetime){0, (int)program->nodes.count - 1};
        else if (life->first <= life->last)
            life->first += is_in_place(plan, program, program->nodes.items[life->first], t);
    }
    return lifetimes;
}

KindBytes *ledger_by_node(const Plan *plan, const Program *program)
{
    Lifetime *lifetimes = ledger_lifetimes(plan, program);
    /* First the changes, then their sums. */
    KindBytes *live = host_zeroed(program->nodes.count + 1, sizeof *live);
    for (Tensor t = 1; t < plan->graph->tensors.count; t++) {
        const TensorInfo *info = graph_tensor(plan->graph, t);
        if (lifetimes[t].first > lifetimes[t].last)
            continue;
        live[lifetimes[t].first].of[info->kind] += held_bytes(plan->graph, info);
        live[lifetimes[t].last + 1].of[info->kind] -= held_bytes(plan->graph, info);
    }
    for (int n = 1; n < program->nodes.count; n++)
        for (Kind kind = 0; kind < KIND_COUNT; kind++)
            live[n].of[kind] += live[n - 1].of[kind];
    free(lifetimes);
    return live;
}

Ledger ledger_of(const Plan *plan)
{
    KindBytes fullest[REGION_COUNT] = {0};
    for (int p = 0; p < plan->graph->program_count; p++) {
        const Program *program = &plan->graph->programs[p];
        KindBytes *live = ledger_by_node(plan, program);
        for (int n = 0; n < program->nodes.count; n++)
            for (Region region = 0; region < REGION_COUNT; region++)
                if (bytes_in(&live[n], region) > bytes_in(&fullest[region], region))
                    fullest[region] = live[n];
        free(live);
    }
    Ledger ledger = {0};
    for (Region region = 0; region < REGION_HOST; region++)
        ledger.planned += plan->region_bytes[region];
    ledger.padding = ledger.planned;
    ledger.bytes[KIND_HOST] = plan->region_bytes[REGION_HOST];
    ledger.bytes[KIND_DISK] = plan->region_bytes[REGION_DISK];
    for (Kind kind = 0; kind < KIND_HOST; kind++) {
        ledger.bytes[kind] = fullest[region_of(kind)].of[kind];
        ledger.padding -= ledger.bytes[kind];
    }
    return ledger;
}

const char *kind_name(Kind kind)
{
    static const char *const names[] = {"weights",     "master",    "gradients", "optimizer",
                                        "activations", "workspace", "host",      "disk"};
    return names[kind];
}
