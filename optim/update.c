/* Where in a step the parameters are updated: at its end, or during the backward pass. With several ranks,
 * gradients are reduced in buckets as backward finishes them, each while the next is computed. */
#include <assert.h>
#include <stdlib.h>

#include "optim/updater.h"

/* Trained parameters that a backward pass finishes with together. */
typedef struct {
    TrainedList members; /* in the graph's order */
    int end;             /* no node from this one on uses their weights or their gradients */
    int layer;
} Group;

typedef ARRAY(Group) Groups;

/* Each group is whole layers, with gradients of at least `min_bytes` unless it is the last. */
static Groups find_groups(const Graph *graph, const Program *program, TrainedList all, int64_t min_bytes)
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

static void groups_free(Groups groups)
{
    for (int64_t i = 0; i < groups.count; i++)
        free(groups.items[i].members.items);
    free(groups.items);
}

/* Lets the groups' gradients share their region by lifetime. A group's stay adjacent, so that a back end
 * joins the same matmuls as without this. A gradient that nothing writes stays persistent, and zero. */
static void make_gradients_transient(Graph *graph, const Program *program, Groups groups)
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

/* Rebuilds a program, and calls `visit` at the end of each group with a cursor there. */
static void after_each_group(Graph *graph, Program *program, Groups groups,
                             void (*visit)(void *context, const Cursor *at, const Group *group),
                             void *context)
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

/* A bucket is large enough to hide a collective's latency, but even an adapter gets a few, since only the
 * last one's time is not hidden. */
#define USUAL_BUCKET (25 * MIB)
#define MIN_BUCKETS 8

typedef ARRAY(Tensor) Tensors;

typedef struct {
    Updater *updater;
    Ticket next_ticket;
    Ticket reducing, gathering;
    TrainedList bucket; /* the one that is being reduced */
} Reducer;

/* Starts a collective in place, unless there are no tensors, and frees their list. */
static Ticket start(Reducer *r, const Cursor *at, Op op, const char *name, Tensors tensors)
{
    if (tensors.count == 0)
        return NO_TICKET;
    int group = op_info(op)->group_size;
    Node *node =
        append_bare_node(at, op, name, &(Attrs){.ticket = r->next_ticket}, group * (int)tensors.count);
    for (int64_t i = 0; i < tensors.count; i++)
        node->operands[group * (i + 1) - 1] = (Operand){tensors.items[i], ACCESS_UPDATE};
    free(tensors.items);
    return r->next_ticket++;
}

static void run(Reducer *r, const Cursor *at, Op op, const char *name, Tensors tensors)
{
    Ticket ticket = start(r, at, op, name, tensors);
    append_wait(at, &ticket);
}

/* Where the state is sharded and the weights are not, each rank has updated only its share of them. */
static void update_and_gather(Reducer *r, const Cursor *at, TrainedList members)
{
    append_updates(r->updater, at, members);
    Zero zero = r->updater->optimizer->zero;
    Tensors weights = {0};
    for (int64_t i = 0; (zero == ZERO_STATE || zero == ZERO_GRADIENTS) && i < members.count; i++) {
        Tensor weight = members.items[i].slots[UPDATE_WEIGHT];
        const TensorInfo *info = graph_tensor(at->graph, weight);
        if (!info->share_bytes && share_bytes(info->shape, at->graph->ranks) > 0)
            ARRAY_PUSH(&weights, weight);
    }
    append_wait(at, &r->gathering);
    r->gathering = start(r, at, OP_ALL_GATHER, "gather_updates", weights);
}

static void finish_bucket(Reducer *r, const Cursor *at)
{
    if (r->reducing == NO_TICKET)
        return;
    append_wait(at, &r->reducing);
    const Optimizer *optimizer = r->updater->optimizer;
    if (optimizer->in_backward) {
        append_squared_norm(r->updater, at, r->bucket);
        update_and_gather(r, at, r->bucket);
    } else if (optimizer->zero >= ZERO_GRADIENTS) {
        append_accumulation(at, r->bucket);
    }
}

static void next_bucket(void *context, const Cursor *at, const Group *group)
{
    Reducer *r = context;
    finish_bucket(r, at);
    r->bucket = group->members;
    Tensors gradients = {0};
    for (int64_t i = 0; i < r->bucket.count; i++)
        ARRAY_PUSH(&gradients, r->bucket.items[i].slots[UPDATE_GRADIENT]);
    Op op = r->updater->optimizer->zero >= ZERO_STATE ? OP_REDUCE_SCATTER : OP_ALL_REDUCE;
    r->reducing = start(r, at, op, "reduce_gradients", gradients);
}

static Reducer reduce_in_buckets(const Cursor *end, Updater *updater, Groups buckets)
{
    Reducer r = {updater, first_free_ticket(end->program), NO_TICKET, NO_TICKET};
    after_each_group(end->graph, end->program, buckets, next_bucket, &r);
    finish_bucket(&r, end);
    return r;
}

static int64_t bucket_bytes(const Graph *graph, TrainedList all)
{
    int64_t total = 0;
    for (int64_t i = 0; i < all.count; i++)
        total += shape_bytes(graph_tensor(graph, all.items[i].slots[UPDATE_GRADIENT])->shape);
    return MIN(USUAL_BUCKET, total / MIN_BUCKETS);
}

/* BatchNorm's. Each rank normalises by its own images, and all keep rank 0's running statistics. */
static Tensors running_statistics(const Graph *graph, const Program *program)
{
    bool *written = find_written(graph, program);
    Tensors tensors = {0};
    for (Tensor t = 1; t < graph->tensors.count; t++)
        if (written[t] && graph_tensor(graph, t)->rank > 0 && graph_tensor(graph, t)->gradient == NO_TENSOR)
            ARRAY_PUSH(&tensors, t);
    free(written);
    return tensors;
}

static void add_reduced_updates(Graph *graph, Training training, Updater *updater, TrainedList all)
{
    const Optimizer *optimizer = updater->optimizer;
    Groups buckets = find_groups(graph, training.step, all, bucket_bytes(graph, all));
    if (optimizer->in_backward || optimizer->zero >= ZERO_GRADIENTS)
        make_gradients_transient(graph, training.step, buckets);
    if (training.accumulate && optimizer->zero >= ZERO_GRADIENTS)
        reduce_in_buckets(&(Cursor){graph, training.accumulate, NO_LAYER, PHASE_UPDATE}, updater, buckets);

    Cursor end = {graph, training.step, NO_LAYER, PHASE_UPDATE};
    Reducer r = reduce_in_buckets(&end, updater, buckets);
    if (!optimizer->in_backward)
        append_squared_norm(updater, &end, all);
    Tensors totals = {0};
    ARRAY_PUSH(&totals, training.loss);
    ARRAY_PUSH(&totals, updater->squared_norm);
    run(&r, &end, OP_ALL_REDUCE, "sum_totals", totals);
    if (!optimizer->in_backward)
        update_and_gather(&r, &end, all);
    append_wait(&end, &r.gathering);
    run(&r, &end, OP_BROADCAST, "share_statistics", running_statistics(graph, training.step));
    groups_free(buckets);
}

static void update_group(void *updater, const Cursor *at, const Group *group)
{
    append_squared_norm(updater, at, group->members);
    append_updates(updater, at, group->members);
}

/* After each layer's backward pass, updates the parameters that nothing after it uses. */
static void update_in_backward(Graph *graph, Program *program, Updater *updater, TrainedList all)
{
    Groups layers = find_groups(graph, program, all, 0);
    make_gradients_transient(graph, program, layers);
    after_each_group(graph, program, layers, update_group, updater);
    groups_free(layers);
}

Tensor add_updates(Graph *graph, Training training, const Optimizer *optimizer)
{
    assert(graph->ranks.count > 1 || optimizer->zero == ZERO_OFF);
    TrainedList all = {0};
    for (Tensor t = 1; t < graph->tensors.count; t++)
        if (graph_tensor(graph, t)->gradient != NO_TENSOR)
            ARRAY_PUSH(&all, declare_state(graph, t, optimizer));
    Updater updater = updater_create(graph, all, training.scalars, optimizer);
    if (graph->ranks.count > 1)
        add_reduced_updates(graph, training, &updater, all);
    else if (optimizer->in_backward)
        update_in_backward(graph, training.step, &updater, all);
    else
        update_group(&updater, &(Cursor){graph, training.step, NO_LAYER, PHASE_UPDATE}, &(Group){all});
    free(all.items);
    return updater.squared_norm;
}
