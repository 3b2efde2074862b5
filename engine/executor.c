#include "engine/executor.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/collectives.h"

typedef struct {
    Event *ready;    /* the main stream has reached the start */
    Event *done;     /* the side stream has finished it */
    bool collective; /* it was last started on the communicator instead, which numbered it `started` */
    int64_t started;
} TicketState;

struct Executor {
    const Plan *plan;
    Device *device;
    Communicator *communicator;
    Profile *profile;
    char *regions[REGION_COUNT];
    View *views;             /* room for the operands of the largest node */
    Collective *collectives; /* and for the collectives of any one node */
    TicketState *tickets;
    int ticket_count;
};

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

/* The rest moves persistent tensors between the host and the device, or the ranks that shard them. */

#define MAX_REQUEST_BYTES MIB
#define MIN_PAGE_BYTES (4 * KIB)
#define EVERY_RANK (-1)

/* Bytes of the whole tensor. Rank 0 sends this to ask for them, with no tensor once it has finished. */
typedef struct {
    int64_t tensor, offset, size;
} Span;

static const TensorInfo *info_of(const Executor *e, Span span)
{
    return graph_tensor(e->plan->graph, (Tensor)span.tensor);
}

static int holder_of(const Executor *e, Span span)
{
    int64_t share = info_of(e, span)->share_bytes;
    return share && span.offset / share < e->plan->graph->ranks.count ? (int)(span.offset / share)
                                                                      : EVERY_RANK;
}

static bool is_held(const Executor *e, Span span)
{
    return holder_of(e, span) == EVERY_RANK || holder_of(e, span) == e->plan->graph->ranks.own;
}

/* The span's start, as far as it has one holder. */
static Span first_piece(const Executor *e, Span span)
{
    int holder = holder_of(e, span);
    if (holder != EVERY_RANK)
        span.size = MIN(span.size, (holder + 1) * info_of(e, span)->share_bytes - span.offset);
    return span;
}

static char *address_of(const Executor *e, Span held)
{
    const Graph *graph = e->plan->graph;
    const TensorInfo *info = info_of(e, held);
    assert(info->persistent && held.offset + held.size <= shape_bytes(info->shape));
    return (char *)executor_address(e, &graph->programs[0], (Tensor)held.tensor) +
           held_offset(graph, info, held.offset);
}

static void upload_held(Executor *e, Span span, const void *bytes)
{
    if (info_of(e, span)->kind != KIND_HOST)
        e->device->table->upload(e->device, address_of(e, span), bytes, span.size);
    else if (e->device->table->synchronize(e->device) == STATUS_OK) /* a failure shows at the next download */
        memcpy(address_of(e, span), bytes, span.size);
}

static Status download_held(Executor *e, Span span, void *bytes)
{
    if (e->communicator) /* the device would wait for ever behind a collective that failed */
        TRY(e->communicator->table->synchronize(e->communicator, INFINITY));
    if (info_of(e, span)->kind != KIND_HOST)
        return e->device->table->download(e->device, bytes, address_of(e, span), span.size);
    TRY(e->device->table->synchronize(e->device));
    memcpy(bytes, address_of(e, span), span.size);
    return STATUS_OK;
}

static int64_t bytes_of(const Executor *e, Tensor tensor, int64_t elements)
{
    Dtype dtype = graph_tensor(e->plan->graph, tensor)->shape.dtype;
    assert(!dtype_is_quantised(dtype));
    return dtype_bytes(dtype, elements);
}

void executor_upload_bytes(Executor *e, Tensor tensor, int64_t offset, int64_t size, const void *bytes)
{
    for (int64_t done = 0; done < size;) {
        Span piece = first_piece(e, (Span){tensor, offset + done, size - done});
        if (is_held(e, piece))
            upload_held(e, piece, (const char *)bytes + done);
        done += piece.size;
    }
}

void executor_upload(Executor *e, Tensor tensor, int64_t first, int64_t count, const void *elements)
{
    executor_upload_bytes(e, tensor, bytes_of(e, tensor, first), bytes_of(e, tensor, count), elements);
}

void executor_page_in(Executor *e, Tensor tensor)
{
    if (tensor == NO_TENSOR || !e->device->target.shares_host_memory)
        return;
    int64_t size = shape_bytes(graph_tensor(e->plan->graph, tensor)->shape);
    for (int64_t offset = 0; offset < size; offset += MIN_PAGE_BYTES) {
        Span byte = {tensor, offset, 1};
        if (is_held(e, byte))
            *address_of(e, byte) = 0;
    }
}

void executor_reserve_upload(Executor *e, Tensor tensor)
{
    if (e->device->table->reserve_upload)
        e->device->table->reserve_upload(e->device, shape_bytes(graph_tensor(e->plan->graph, tensor)->shape));
}

static Status request(Executor *e, Span span, void *bytes)
{
    assert(e->communicator && e->communicator->ranks.own == 0);
    TRY(communicator_broadcast(e->communicator, 0, &span, sizeof span));
    return communicator_broadcast(e->communicator, holder_of(e, span), bytes, span.size);
}

Status executor_download(Executor *e, Tensor tensor, int64_t first, int64_t count, void *elements)
{
    int64_t offset = bytes_of(e, tensor, first), size = bytes_of(e, tensor, count), done = 0;
    do {
        Span piece = first_piece(e, (Span){tensor, offset + done, size - done});
        if (!is_held(e, piece))
            piece.size = MIN(piece.size, MAX_REQUEST_BYTES);
        TRY((is_held(e, piece) ? download_held : request)(e, piece, (char *)elements + done));
        done += piece.size;
    } while (done < size);
    return STATUS_OK;
}

static Status serve_requests(Executor *e, void *buffer)
{
    for (;;) {
        Span span = {0};
        TRY(communicator_broadcast(e->communicator, 0, &span, sizeof span));
        if (span.tensor == NO_TENSOR)
            return STATUS_OK;
        if (is_held(e, span))
            TRY(download_held(e, span, buffer));
        TRY(communicator_broadcast(e->communicator, holder_of(e, span), buffer, span.size));
    }
}

Status executor_serve_downloads(Executor *e)
{
    void *buffer = host_resize(NULL, MAX_REQUEST_BYTES, 1);
    Status status = serve_requests(e, buffer);
    free(buffer);
    return status;
}

Status executor_end_downloads(Executor *e)
{
    return communicator_broadcast(e->communicator, 0, &(Span){NO_TENSOR}, sizeof(Span));
}
