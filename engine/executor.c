#include <assert.h>
#include <stdlib.h>

#include "engine/collectives.h"
#include "engine/executor_state.h"
#include "engine/passes/workspaces.h"

static Status allocate_regions(Executor *e)
{
    for (Region region = 0; region < REGION_COUNT; region++) {
        int64_t bytes = e->plan->region_bytes[region];
        void *memory = NULL;
        const DeviceTable *table = e->device->table;
        Status status = bytes == 0 ? STATUS_OK
                                   : (region == REGION_HOST ? table->allocate_host
                                                            : table->allocate)(e->device, bytes, &memory);
        if (status != STATUS_OK) {
            status_describe("cannot allocate %.1f MiB for the %s region: %s", (double)bytes / MIB,
                            region_name(region), status_message());
            return status;
        }
        e->regions[region] = memory;
    }
    return STATUS_OK;
}

static Status prepare_for_nodes(Executor *e)
{
    const Graph *graph = e->plan->graph;
    int max_operands = 0, max_collectives = 0;
    for (const Program *program = graph->programs; program < graph->programs + graph->program_count;
         program++) {
        for (int n = 0; n < program->nodes.count; n++) {
            const Node *node = program->nodes.items[n];
            max_operands = MAX(max_operands, node_operand_count(node));
            if (op_is_collective(node->op))
                max_collectives = MAX(max_collectives, COLLECTIVES_PER_SLOT * node->slot_count);
            if (node->op == OP_WAIT)
                e->ticket_count = MAX(e->ticket_count, node->attrs.ticket + 1);
        }
    }
    e->views = host_zeroed(max_operands, sizeof *e->views);
    e->collectives = host_zeroed(max_collectives, sizeof *e->collectives);
    e->tickets = host_zeroed(e->ticket_count, sizeof *e->tickets);
    for (int i = 0; i < e->ticket_count; i++) {
        TRY(e->device->table->event_create(e->device, &e->tickets[i].ready));
        TRY(e->device->table->event_create(e->device, &e->tickets[i].done));
    }
    return STATUS_OK;
}

Status executor_open(const Plan *plan, Device *device, Executor **executor)
{
    Executor *e = *executor = host_zeroed(1, sizeof *e);
    e->plan = plan;
    e->device = device;
    TRY(allocate_regions(e));
    TRY(prepare_for_nodes(e));
    for (Tensor t = 1; t < plan->graph->tensors.count; t++) {
        const TensorInfo *info = graph_tensor(plan->graph, t);
        if (info->contents)
            executor_upload(e, t, 0, shape_elements(info->shape), info->contents);
    }
    return STATUS_OK;
}

void executor_join(Executor *e, Communicator *communicator)
{
    Ranks planned = e->plan->graph->ranks, found = communicator ? communicator->ranks : ONE_RANK;
    assert(planned.own == found.own && planned.count == found.count);
    e->communicator = communicator;
}

void executor_profile(Executor *e, Profile *profile)
{
    e->profile = profile;
}

void executor_close(Executor *e)
{
    if (!e)
        return;
    const DeviceTable *table = e->device->table;
    for (int i = 0; i < e->ticket_count; i++) {
        table->event_destroy(e->device, e->tickets[i].ready);
        table->event_destroy(e->device, e->tickets[i].done);
    }
    for (Region region = 0; region < REGION_COUNT; region++)
        if (e->regions[region])
            (region == REGION_HOST ? table->release_host : table->release)(e->device, e->regions[region],
                                                                           e->plan->region_bytes[region]);
    free(e->tickets);
    free(e->collectives);
    free(e->views);
    free(e);
}

void *executor_address(const Executor *e, const Program *program, Tensor tensor)
{
    int64_t offset = e->plan->offsets[program->index][tensor];
    assert(offset != UNPLACED);
    return e->regions[region_of(graph_tensor(e->plan->graph, tensor)->kind)] + offset;
}

static Call bind_call(Executor *e, const Program *program, const Node *node, const Run *run)
{
    Call call = describe_call(e->plan->graph, node, run->counts, e->views);
    for (int i = 0; i < node_operand_count(node); i++) {
        const Operand *operand = &node->operands[i];
        View *view = &e->views[i];
        if (operand->tensor == NO_TENSOR)
            continue;
        view->data = (char *)executor_address(e, program, operand->tensor) +
                     operand_offset(e->plan->graph, node, operand);
        bool holds_earlier_runs =
            run->accumulate && graph_tensor(e->plan->graph, operand->tensor)->persistent;
        view->add = operand->access == ACCESS_ACCUMULATE && (operand->later_writer || holds_earlier_runs);
    }
    call.workspace = e->views[2 * node->slot_count];
    return call;
}

static void start_aside(Executor *e, const Call *call)
{
    Device *device = e->device;
    TicketState *ticket = &e->tickets[call->attrs->ticket];
    ticket->collective = op_is_collective(call->op);
    if (ticket->collective) {
        int count = list_collectives(call, e->communicator->ranks, e->collectives);
        ticket->started = e->communicator->table->start(e->communicator, e->collectives, count);
        return;
    }
    device->table->event_record(device, ticket->ready, STREAM_MAIN);
    device->table->event_wait(device, ticket->ready, STREAM_SIDE);
    device->table->launch(device, call);
    device->table->event_record(device, ticket->done, STREAM_SIDE);
}

static void wait_for(Executor *e, const TicketState *ticket)
{
    if (ticket->collective)
        e->communicator->table->wait(e->communicator, ticket->started);
    else
        e->device->table->event_wait(e->device, ticket->done, STREAM_MAIN);
}

static void run_node(Executor *e, const Program *program, int n, const Run *run)
{
    const Node *node = program->nodes.items[n];
    if (node->op != OP_WAIT && node->chunk.first > 0 && node->chunk.first >= run->counts[EXTENT_TOKENS])
        return; /* the first chunk runs even when it is empty, since it starts the gradients */
    Call call = bind_call(e, program, node, run);
    bool profiled = e->profile && e->profile->recording;
    double start = profiled ? profile_clock(e->profile) : 0;
    if (node->op == OP_WAIT)
        wait_for(e, &e->tickets[node->attrs.ticket]);
    else if (call.stream == STREAM_MAIN)
        e->device->table->launch(e->device, &call);
    else
        start_aside(e, &call);
    if (profiled)
        profile_record(e->profile, program, n, &call, start);
}

void executor_run(Executor *e, const Program *program, const Run *run)
{
    for (Extent extent = EXTENT_TOKENS; extent < EXTENT_COUNT; extent++)
        assert(run->counts[extent] >= 0 && run->counts[extent] <= e->plan->graph->capacity[extent]);
    for (int n = 0; n < program->nodes.count; n++) {
        run_node(e, program, n, run);
        if (run->after_node)
            run->after_node(run->context, program, n);
    }
}

int64_t executor_measure(const Executor *e, Region region)
{
    int64_t bytes = e->plan->region_bytes[region];
    return bytes ? e->device->table->used_bytes(e->device, e->regions[region], bytes) : 0;
}
