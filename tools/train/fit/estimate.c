#include "tools/train/fit/estimate.h"

#include <stdlib.h>

#include "engine/collectives.h"
#include "engine/graph.h"

#define FP8_SPEED_UP 2 /* a GPU's peak over its 16-bit one */

static NodeWork node_work(const Graph *graph, const Node *node, const int64_t counts[EXTENT_COUNT])
{
    if (op_is_collective(node->op))
        return (NodeWork){node->op, node->attrs.ticket, .sent_bytes = node_sent_bytes(graph, node)};
    View *views = host_zeroed(node_operand_count(node), sizeof *views);
    Call call = describe_call(graph, node, counts, views);
    Cost cost = call_cost(graph, node, &call, NULL);
    free(views);
    return (NodeWork){node->op, node->op == OP_COPY || node->op == OP_WAIT ? node->attrs.ticket : 0, cost,
                      .fp8 = cost.fp8};
}

static ProgramWork program_work(const Graph *graph, const Program *program,
                                const int64_t counts[EXTENT_COUNT])
{
    ProgramWork work = {0};
    for (int n = 0; program && n < program->nodes.count; n++)
        ARRAY_PUSH(&work, node_work(graph, program->nodes.items[n], counts));
    return work;
}

Work work_of(const CompiledRun *run, int64_t micro_batches, const Target *target)
{
    static const int64_t one_token[EXTENT_COUNT] = {1, 1, 1, 1};
    bool generates = run->settings->goal.mode == MODE_GENERATE;
    const int64_t *counts = generates ? one_token : run->graph->capacity;
    const Program *earlier = run->step ? run->accumulate : run->forward;
    Dtype dtype = run->model.recipe.dtype;
    return (Work){
        .earlier = program_work(run->graph, micro_batches > 1 ? earlier : NULL, counts),
        .last = program_work(run->graph, run->step ? run->step : run->forward, counts),
        .micro_batches = micro_batches,
        .tokens = run->capacity.tokens,
        .on_tensor_cores = dtype == DTYPE_F16 || (dtype == DTYPE_BF16 && !target->slow_bf16),
    };
}

void work_free(Work *work)
{
    free(work->earlier.items);
    free(work->last.items);
}

static double program_seconds(const ProgramWork *program, double flops_per_second, Rates rates)
{
    double now = 0, link_free = 0, peers_free = 0;
    double *arrivals = host_zeroed(program->count + 1, sizeof *arrivals); /* by Ticket */
    for (int64_t n = 0; n < program->count; n++) {
        const NodeWork *node = &program->items[n];
        double crossing = node->cost.host_bytes / (rates.link_gigabytes * 1e9);
        double moving = node->cost.bytes / (rates.memory_gigabytes * 1e9);
        double multiplying = node->cost.flops / (flops_per_second * (node->fp8 ? FP8_SPEED_UP : 1));
        if (node->op == OP_COPY)
            arrivals[node->ticket] = link_free = MAX(link_free, now) + crossing;
        else if (op_is_collective(node->op))
            arrivals[node->ticket] = peers_free =
                MAX(peers_free, now) + (double)node->sent_bytes / (rates.peer_gigabytes * 1e9);
        else if (node->op == OP_WAIT)
            now = MAX(now, arrivals[node->ticket]);
        else
            now += MAX(multiplying, MAX(moving, crossing));
    }
    free(arrivals);
    return now;
}

double work_seconds(const Work *work, Rates rates)
{
    double flops_per_second = (work->on_tensor_cores ? rates.tensor_teraflops : rates.fp32_teraflops) * 1e12;
    return (double)(work->micro_batches - 1) * program_seconds(&work->earlier, flops_per_second, rates) +
           program_seconds(&work->last, flops_per_second, rates);
}

int64_t work_sent_bytes(const Work *work)
{
    int64_t bytes = 0;
    for (int64_t n = 0; n < work->earlier.count; n++)
        bytes += (work->micro_batches - 1) * work->earlier.items[n].sent_bytes;
    for (int64_t n = 0; n < work->last.count; n++)
        bytes += work->last.items[n].sent_bytes;
    return bytes;
}

double work_model_flops(const Work *work)
{
    double flops = 0; /* a step's micro-batches have the same matmuls */
    for (int64_t n = 0; n < work->last.count; n++)
        flops += work->last.items[n].cost.model_flops;
    return flops * (double)work->micro_batches;
}
