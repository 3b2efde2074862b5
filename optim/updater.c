#include "optim/updater.h"

#include <stdlib.h>

#include "engine/base/random.h"

/* Offloaded weights and state are copied in pieces, two of which are on the device at once. */
#define MIN_PIECES 16
#define USUAL_PIECE (8 * MIB) /* elements */
#define MAX_PIECES 1024       /* since the time to plan grows with their square */

typedef struct {
    const Trained *of;
    int64_t first, count;
} Slice;

typedef ARRAY(Slice) Slices;

typedef enum { TAKE_WHOLE, TAKE_SHARE, TAKE_SHARE_AND_REST } Take;

static const TensorInfo *weight_of(const Graph *graph, const Trained *trained)
{
    return graph_tensor(graph, trained->slots[UPDATE_WEIGHT]);
}

static Slices slices_of(const Graph *graph, TrainedList members, Take take)
{
    Slices slices = {0};
    for (const Trained *trained = members.items; trained < members.items + members.count; trained++) {
        Shape shape = weight_of(graph, trained)->shape;
        int64_t share = take == TAKE_WHOLE ? 0 : share_elements(shape, graph->ranks);
        int64_t sharded_end = share * graph->ranks.count;
        if (share > 0)
            ARRAY_PUSH(&slices, (Slice){trained, share * graph->ranks.own, share});
        if (take != TAKE_SHARE && sharded_end < shape_elements(shape))
            ARRAY_PUSH(&slices, (Slice){trained, sharded_end, shape_elements(shape) - sharded_end});
    }
    return slices;
}

static Slices updated_slices(const Graph *graph, TrainedList members, const Optimizer *optimizer)
{
    return slices_of(graph, members, optimizer->zero >= ZERO_STATE ? TAKE_SHARE_AND_REST : TAKE_WHOLE);
}

/* When updating in backward, a piece is a whole layer, so that it is copied while the next layer runs. */
static int64_t piece_elements(const Graph *graph, Slices all, const Optimizer *optimizer)
{
    int64_t total = 0, in_layer = 0, largest_layer = 0;
    bool offloaded = optimizer->offloaded;
    for (int64_t i = 0; i < all.count; i++) {
        int layer = weight_of(graph, all.items[i].of)->layer;
        int64_t elements = round_up(all.items[i].count, SLICE_GRANULE);
        bool same_layer = i > 0 && layer == weight_of(graph, all.items[i - 1].of)->layer;
        in_layer = layer == NO_LAYER ? 0 : elements + (same_layer ? in_layer : 0);
        largest_layer = MAX(largest_layer, in_layer);
        total += elements;
        offloaded |= weight_of(graph, all.items[i].of)->kind == KIND_HOST;
    }
    if (!offloaded)
        return total;
    if (optimizer->in_backward && largest_layer > 0)
        return largest_layer;
    int64_t piece = MIN(MAX(USUAL_PIECE, divide_up(total, MAX_PIECES)), divide_up(total, MIN_PIECES));
    return round_up(piece, SLICE_GRANULE);
}

Updater updater_create(Graph *graph, TrainedList all, Tensor scalars, const Optimizer *optimizer)
{
    Updater u = {optimizer, scalars};
    u.squared_norm = graph_add_persistent(graph, "gradient_norm", fixed_shape(DTYPE_F32, 1, 1),
                                          KIND_ACTIVATIONS, NO_LAYER);
    Slices slices = updated_slices(graph, all, optimizer);
    u.piece = piece_elements(graph, slices, optimizer);
    free(slices.items);
    return u;
}

static Operand slice_operand(Slice slice, int slot)
{
    Tensor tensor = slot == UPDATE_GRADIENT ? slice.of->summed : slice.of->slots[slot];
    Operand operand = {tensor, op_slot(OP_UPDATE, UPDATE_SLICES + slot)->access};
    int64_t block = MAX(slice.of->type->state[slot].block, 1);
    if (operand.tensor != NO_TENSOR)
        operand.first = slice.first / block, operand.count = divide_up(slice.count, block);
    return operand;
}

void append_accumulation(const Cursor *at, TrainedList members)
{
    Slices slices = slices_of(at->graph, members, TAKE_SHARE_AND_REST);
    Node *node = append_bare_node(at, OP_ACCUMULATE, "keep_gradients", NULL, PAIR_SLOTS * (int)slices.count);
    for (int64_t i = 0; i < slices.count; i++) {
        Operand *pair = node->operands + PAIR_SLOTS * i;
        pair[X] = pair[Y] = slice_operand(slices.items[i], UPDATE_GRADIENT);
        pair[X].tensor = slices.items[i].of->slots[UPDATE_GRADIENT];
        pair[Y].access = ACCESS_ACCUMULATE;
    }
    free(slices.items);
}

void append_squared_norm(Updater *u, const Cursor *at, TrainedList members)
{
    Ranks ranks = at->graph->ranks;
    Take take = ranks.count == 1 ? TAKE_WHOLE : ranks.own == 0 ? TAKE_SHARE_AND_REST : TAKE_SHARE;
    Slices slices = slices_of(at->graph, members, take);
    Node *node =
        append_bare_node(at, OP_SQUARED_NORM, "gradient_norm", NULL, SQUARED_NORM_SLICES + (int)slices.count);
    node->operands[SQUARED_NORM_TOTAL] =
        u->norm_started ? (Operand){u->squared_norm, ACCESS_ACCUMULATE, .later_writer = true}
                        : (Operand){u->squared_norm, ACCESS_WRITE};
    for (int64_t i = 0; i < slices.count; i++)
        node->operands[SQUARED_NORM_SLICES + i] = slice_operand(slices.items[i], UPDATE_GRADIENT);
    u->norm_started = true;
    free(slices.items);
}

/* What keys each slice's stochastic rounding, if there is any. */
static Tensor add_origins(Graph *graph, const Optimizer *optimizer, Slices slices)
{
    if (!optimizer->stochastic)
        return NO_TENSOR;
    uint64_t *origins = host_zeroed(2 * slices.count, sizeof *origins);
    for (int64_t i = 0; i < slices.count; i++) {
        origins[2 * i] = random_fold_text(random_fold_text(optimizer->seed, "rounding"),
                                          weight_of(graph, slices.items[i].of)->name);
        origins[2 * i + 1] = slices.items[i].first;
    }
    Tensor constant =
        graph_add_constant(graph, "update.origins", fixed_shape(DTYPE_U64, slices.count, 2), origins);
    free(origins);
    return constant;
}

static bool takes_whole_tensors(const Updater *u)
{
    return u->optimizer->type->op != OP_UPDATE;
}

/* Appends one node for the slices, if there are any, and empties the list. */
static void flush(const Updater *u, const Cursor *at, Slices *slices, bool matrices)
{
    if (slices->count == 0)
        return;
    Attrs attrs = {.update = u->optimizer->attrs};
    attrs.update.rule = u->optimizer->type->rule;
    attrs.update.rate_factor = weight_of(at->graph, slices->items[0].of)->rate_factor;
    if (!matrices)
        attrs.update.weight_decay = 0;
    Op op = u->optimizer->type->op;
    int slots = op_info(op)->group_size;
    Node *node = append_bare_node(at, op, matrices ? "update.matrices" : "update.vectors", &attrs,
                                  UPDATE_SLICES + (int)slices->count * slots);
    node->operands[UPDATE_STEP].tensor = u->scalars;
    node->operands[UPDATE_SQUARED_NORM].tensor = u->squared_norm;
    node->operands[UPDATE_ORIGINS].tensor = add_origins(at->graph, u->optimizer, *slices);
    for (int i = 0; i < slices->count * slots; i++) {
        Operand operand = slice_operand(slices->items[i / slots], i % slots);
        node->operands[UPDATE_SLICES + i] =
            takes_whole_tensors(u) ? (Operand){operand.tensor, operand.access} : operand;
    }
    slices->count = 0;
}

static void update_in_pieces(const Updater *u, const Cursor *at, Slices all, bool matrices)
{
    Slices piece = {0};
    int64_t left = u->piece;
    for (const Slice *slice = all.items; slice < all.items + all.count; slice++) {
        if ((weight_of(at->graph, slice->of)->rank >= 2) != matrices)
            continue;
        bool other_rate = piece.count && weight_of(at->graph, piece.items[0].of)->rate_factor !=
                                             weight_of(at->graph, slice->of)->rate_factor;
        if (other_rate || (takes_whole_tensors(u) && slice->count > left)) {
            flush(u, at, &piece, matrices);
            left = u->piece;
        }
        for (int64_t done = 0, count; done < slice->count; done += count) {
            count = takes_whole_tensors(u) ? slice->count : MIN(left, slice->count - done);
            ARRAY_PUSH(&piece, (Slice){slice->of, slice->first + done, count});
            if ((left -= round_up(count, SLICE_GRANULE)) <= 0) {
                flush(u, at, &piece, matrices);
                left = u->piece;
            }
        }
    }
    flush(u, at, &piece, matrices);
    free(piece.items);
}

void append_updates(const Updater *u, const Cursor *at, TrainedList members)
{
    Slices slices = updated_slices(at->graph, members, u->optimizer);
    update_in_pieces(u, at, slices, true);
    update_in_pieces(u, at, slices, false);
    free(slices.items);
}
