#include "engine/plan.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Bytes that one tensor takes, or a chain of tensors that each overwrite or follow the one before. */
typedef struct {
    Tensor owner; /* the first of them */
    int64_t bytes, offset;
    Lifetime life;
} Block;

typedef struct {
    Plan *plan;
    const Program *program;
    Reuse reuse;
    Lifetime *lifetimes; /* by Tensor; an owner's grows to cover its chain */
    Tensor *owners;      /* by Tensor */
    int64_t *within;     /* by Tensor: its offset in its owner's block */
    int64_t *sizes;      /* by owner: of its block */
} Planner;

static int64_t aligned_bytes(const Plan *plan, Tensor tensor)
{
    return round_up(held_bytes(plan->graph, graph_tensor(plan->graph, tensor)), plan->alignment);
}

/* Lets each result take over the input that its op may overwrite, where that input dies there. */
static void chain_in_place(Planner *p, int n)
{
    const Graph *graph = p->plan->graph;
    const Node *node = p->program->nodes.items[n];
    if (node->slot_count <= Y)
        return;
    const Operand *result = node->backward ? node_gradient(node, X) : &node->operands[Y];
    const Operand *inputs[] = {&node->operands[X], node_gradient(node, Y)};
    for (int i = 0; i < COUNT_OF(inputs); i++) {
        const TensorInfo *from = graph_tensor(graph, inputs[i]->tensor),
                         *to = graph_tensor(graph, result->tensor);
        Tensor owner = p->owners[inputs[i]->tensor];
        if (from->persistent || to->persistent || from->kind != to->kind || p->lifetimes[owner].last != n ||
            !node_may_overwrite(graph, node, result, inputs[i]))
            continue;
        p->owners[result->tensor] = owner;
        p->lifetimes[owner].last = p->lifetimes[result->tensor].last;
        return;
    }
}

/* Puts a tensor at the end of the block of the one that it follows, which is an earlier one. */
static void chain_in_line(Planner *p, Tensor tensor)
{
    Tensor owner = p->owners[tensor] = p->owners[graph_tensor(p->plan->graph, tensor)->follows];
    Lifetime *life = &p->lifetimes[owner], own = p->lifetimes[tensor];
    *life = (Lifetime){MIN(life->first, own.first), MAX(life->last, own.last)};
    p->within[tensor] = p->sizes[owner];
    p->sizes[owner] += p->sizes[tensor];
}

/* Blocks of one size need the fewest places when they are taken in the order in which they begin. */
static int largest_first(const void *left, const void *right)
{
    const Block *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? 1 : -1;
    return a->life.first != b->life.first ? a->life.first - b->life.first : a->owner - b->owner;
}

/* The start of the smallest gap that holds `block` among the placed blocks that live with it, or else their
 * end. `placed` is in order of offset. */
static int64_t best_gap(const Block *placed, int64_t count, const Block *block, Reuse reuse)
{
    int64_t end = 0, best = UNPLACED, best_bytes = INT64_MAX;
    for (int64_t i = 0; i < count; i++) {
        const Block *other = &placed[i];
        bool apart = other->life.last < block->life.first || block->life.last < other->life.first;
        if (apart && reuse == PLAN_REUSE)
            continue;
        int64_t gap = other->offset - end;
        if (gap >= block->bytes && gap < best_bytes)
            best = end, best_bytes = gap;
        end = MAX(end, other->offset + other->bytes);
    }
    return best == UNPLACED ? end : best;
}

/* A program is cut into this many periods, so that a block is compared only with those of its own. */
#define PERIODS 64

typedef ARRAY(Block) Blocks;

static void insert_by_offset(Blocks *blocks, Block block)
{
    int64_t at = 0;
    for (int64_t end = blocks->count; at < end;) {
        int64_t middle = (at + end) / 2;
        if (blocks->items[middle].offset > block.offset)
            end = middle;
        else
            at = middle + 1;
    }
    ARRAY_RESERVE(blocks, blocks->count + 1);
    memmove(blocks->items + at + 1, blocks->items + at, (blocks->count++ - at) * sizeof block);
    blocks->items[at] = block;
}

/* Places the blocks from offset 0, and returns the bytes that they span. */
static int64_t place_blocks(Block *blocks, int64_t count, Reuse reuse)
{
    int64_t span = 0;
    int nodes = 0;
    for (int64_t i = 0; i < count; i++)
        nodes = MAX(nodes, blocks[i].life.last);
    int length = reuse == PLAN_REUSE ? nodes / PERIODS + 1 : nodes + 1;
    Blocks periods[PERIODS] = {0}, all = {0}; /* what is placed and lives in each, in order of offset */
    qsort(blocks, count, sizeof *blocks, largest_first);
    for (Block *block = blocks; block < blocks + count; block++) {
        int first = block->life.first / length, last = block->life.last / length;
        const Blocks *near = first == last ? &periods[first] : &all;
        block->offset = best_gap(near->items, near->count, block, reuse);
        span = MAX(span, block->offset + block->bytes);
        insert_by_offset(&all, *block);
        for (int period = first; period <= last; period++)
            insert_by_offset(&periods[period], *block);
    }
    for (int period = 0; period < PERIODS; period++)
        free(periods[period].items);
    free(all.items);
    return span;
}

static bool is_transient_here(const Planner *p, Tensor tensor, Region region)
{
    const TensorInfo *info = graph_tensor(p->plan->graph, tensor);
    return !info->persistent && region_of(info->kind) == region && p->lifetimes[tensor].last >= 0;
}

/* Places the program's transient tensors of one region after `start`, and returns their end. */
static int64_t place_region(Planner *p, Region region, int64_t start)
{
    Tensor tensor_count = (Tensor)p->plan->graph->tensors.count;
    int64_t *offsets = p->plan->offsets[p->program->index];
    Block *blocks = host_zeroed(tensor_count, sizeof *blocks);
    int64_t count = 0;
    for (Tensor t = 1; t < tensor_count; t++)
        if (is_transient_here(p, t, region) && p->owners[t] == t)
            blocks[count++] = (Block){t, p->sizes[t], UNPLACED, p->lifetimes[t]};

    int64_t span = place_blocks(blocks, count, p->reuse);
    for (int64_t i = 0; i < count; i++)
        offsets[blocks[i].owner] = start + blocks[i].offset;
    for (Tensor t = 1; t < tensor_count; t++)
        if (is_transient_here(p, t, region))
            offsets[t] = offsets[p->owners[t]] + p->within[t];
    free(blocks);
    return start + span;
}

static void place_program(Plan *plan, const Program *program, Reuse reuse)
{
    const Graph *graph = plan->graph;
    Planner p = {plan, program, reuse, find_lifetimes(graph, program),
                 host_zeroed(graph->tensors.count, sizeof(Tensor))};
    p.within = host_zeroed(graph->tensors.count, sizeof *p.within);
    p.sizes = host_zeroed(graph->tensors.count, sizeof *p.sizes);
    int64_t *offsets = plan->offsets[program->index] = host_zeroed(graph->tensors.count, sizeof *offsets);
    int64_t persistent_end[REGION_COUNT] = {0};
    for (Tensor t = 0; t < graph->tensors.count; t++) {
        p.owners[t] = t;
        p.sizes[t] = aligned_bytes(plan, t);
        offsets[t] = UNPLACED;
        if (graph_tensor(graph, t)->follows != NO_TENSOR)
            chain_in_line(&p, t);
        if (graph_tensor(graph, t)->persistent) {
            Region region = region_of(graph_tensor(graph, t)->kind);
            offsets[t] = persistent_end[region];
            persistent_end[region] += p.sizes[t];
        }
    }
    for (int n = 0; reuse == PLAN_REUSE && n < program->nodes.count; n++)
        chain_in_place(&p, n);
    for (Region region = 0; region < REGION_COUNT; region++) {
        int64_t end = place_region(&p, region, persistent_end[region]);
        plan->region_bytes[region] = MAX(plan->region_bytes[region], end);
    }
    free(p.lifetimes);
    free(p.owners);
    free(p.within);
    free(p.sizes);
}

bool target_supports_fp8(const Target *target)
{
    enum { SLOTS = LINEAR_PARTS + PART_SLOTS };
    View matrix = view_dense(NULL, DTYPE_BF16, 16, 16), gradients[SLOTS] = {0};
    View values[SLOTS] = {[X] = matrix, [Y] = matrix, [LINEAR_PARTS + PART_WEIGHT] = matrix};
    Call call = {OP_LINEAR, false, &(Attrs){.linear.fp8 = true}, SLOTS, values, gradients};
    return target->supports(target, &call) == STATUS_OK;
}

/* Asks the target whether it can run the node, and adds any workspace that it needs for that node alone. */
static Status add_workspace(Graph *graph, Node *node, const Target *target)
{
    View *views = host_zeroed(node_operand_count(node), sizeof *views);
    Call call = describe_call(graph, node, graph->capacity, views);
    Status status = target->supports(target, &call);
    int64_t bytes = status == STATUS_OK ? target->workspace_bytes(target, &call) : 0;
    free(views);

    *node_workspace(node) = (Operand){NO_TENSOR, ACCESS_WRITE};
    if (bytes > 0) {
        char *name = text_format("%s.workspace", node->name);
        node_workspace(node)->tensor =
            graph_add_transient(graph, name, fixed_shape(DTYPE_BYTE, 1, bytes), KIND_WORKSPACE, node->layer);
        free(name);
    }
    return status;
}

Status plan_place(Graph *graph, const Target *target, Reuse reuse, Plan *plan)
{
    assert(graph->program_count > 0);
    *plan = (Plan){.graph = graph, .alignment = target->alignment};
    for (const Program *program = graph->programs; program < graph->programs + graph->program_count;
         program++)
        for (int n = 0; n < program->nodes.count; n++)
            if (program->nodes.items[n]->op < KERNEL_OPS)
                TRY(add_workspace(graph, program->nodes.items[n], target));
    for (int i = 0; i < graph->program_count; i++)
        place_program(plan, &graph->programs[i], reuse);
    return STATUS_OK;
}

Status plan_create(Graph *graph, const Target *target, Reuse reuse, Plan *plan)
{
    TRY(plan_place(graph, target, reuse, plan));
    return verify_plan(plan);
}

void plan_free(Plan *plan)
{
    for (int i = 0; i < GRAPH_MAX_PROGRAMS; i++)
        free(plan->offsets[i]);
    *plan = (Plan){0};
}

const char *region_name(Region region)
{
    static const char *const names[] = {"weights", "master", "gradients", "optimizer",
                                        "arena",   "host",   "disk"};
    return names[region];
}
