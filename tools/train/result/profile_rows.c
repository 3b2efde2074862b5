#include "tools/train/result/profile_rows.h"

#include <stdlib.h>
#include <string.h>

#define HEAVIEST_SHAPES 12

/* What the nodes of a row share. In a row of a whole op, the sizes are 0. */
typedef struct {
    const char *op, *pass;
    int64_t inputs, outputs, rank; /* of the weights, side by side, and of their adapters */
    Extent extent;                 /* a mean of tokens and of examples would be no launch's rows */
    Window window;
} RowKey;

typedef struct {
    RowKey key;
    Usage usage;
} Row;

typedef ARRAY(Row) Rows;

const char *node_pass(const Node *node)
{
    static const char *const phases[] = {[PHASE_FORWARD] = "forward",
                                         [PHASE_RECOMPUTE] = "recompute",
                                         [PHASE_BACKWARD] = "backward",
                                         [PHASE_UPDATE] = "update"};
    const OpInfo *info = op_info(node->op);
    for (int slot = 0; info->gradient == GRADIENT_FUSED && slot < node->slot_count; slot++)
        if (node_gradient(node, slot)->tensor != NO_TENSOR)
            return "both";
    bool again = info->cheap && node->phase == PHASE_BACKWARD && !node->backward;
    return phases[again ? PHASE_RECOMPUTE : node->phase];
}

static RowKey with_sizes(RowKey key, const Graph *graph, const Node *node)
{
    for (int part = LINEAR_PARTS; part < node->slot_count; part += PART_SLOTS) {
        Shape weight = graph_tensor(graph, node->operands[part + PART_WEIGHT].tensor)->shape;
        key.inputs = weight.cols;
        key.outputs += weight.rows;
        key.rank = MAX(key.rank, graph_tensor(graph, node->operands[part + PART_DOWN].tensor)->shape.rows);
    }
    const Operand *result = node->backward ? node_gradient(node, Y) : &node->operands[Y];
    key.extent = graph_tensor(graph, result->tensor)->shape.extent;
    if (node->op == OP_CONVOLUTION)
        key.window = node->attrs.convolution.window;
    return key;
}

static bool same_key(const RowKey *a, const RowKey *b)
{
    return text_equal(a->op, b->op) && text_equal(a->pass, b->pass) && a->inputs == b->inputs &&
           a->outputs == b->outputs && a->rank == b->rank && a->extent == b->extent &&
           memcmp(&a->window, &b->window, sizeof a->window) == 0;
}

static void add_to_row(Rows *rows, RowKey key, Usage usage)
{
    int64_t i = 0;
    while (i < rows->count && !same_key(&rows->items[i].key, &key))
        i++;
    if (i == rows->count)
        ARRAY_PUSH(rows, (Row){key});
    usage_add(&rows->items[i].usage, usage);
}

/* Returns the sum of all. */
static Usage gather_rows(const Profile *p, Rows *ops, Rows *shapes)
{
    Usage total = {0};
    for (int i = 0; i < p->graph->program_count; i++) {
        const Program *program = &p->graph->programs[i];
        for (int n = 0; n < program->nodes.count; n++) {
            const Node *node = program->nodes.items[n];
            Usage usage = p->usage[i][n];
            if (usage.launches == 0)
                continue;
            RowKey key = {op_info(node->op)->name, node_pass(node)};
            usage_add(&total, usage);
            add_to_row(ops, key, usage);
            if (node->op == OP_LINEAR || node->op == OP_CONVOLUTION)
                add_to_row(shapes, with_sizes(key, p->graph, node), usage);
        }
    }
    return total;
}

static json_t *rate(double amount, double seconds)
{
    return amount > 0 ? json_finite(amount / seconds) : json_null();
}

/* As a mean step's. */
static void add_usage(json_t *object, const Profile *p, Usage u)
{
    double steps = (double)p->steps;
    json_t *members = json_pack("{s:f, s:o, s:f, s:f, s:f, s:o, s:o}", "seconds", u.seconds / steps, "share",
                                json_finite(u.seconds / p->seconds), "launches", u.launches / steps, "flops",
                                u.flops / steps, "bytes", u.bytes / steps, "flops_per_second",
                                rate(u.flops, u.seconds), "bytes_per_second", rate(u.bytes, u.seconds));
    json_object_update(object, members);
    json_decref(members);
}

static json_t *row_json(const Profile *p, const Row *row)
{
    const RowKey *key = &row->key;
    Window w = key->window;
    json_t *object = json_pack("{s:s, s:s?}", "op", key->op, "pass", key->pass);
    if (key->outputs > 0) {
        json_object_set_new(object, "rows", json_real(row->usage.rows / row->usage.launches));
        json_object_set_new(object, "inputs", json_integer(key->inputs));
        json_object_set_new(object, "outputs", json_integer(key->outputs));
        json_object_set_new(object, "lora_rank", json_integer(key->rank));
    }
    if (w.size > 0)
        json_object_set_new(object, "window",
                            json_pack("{s:i, s:i, s:i, s:i}", "size", w.size, "stride", w.stride, "height",
                                      w.height, "width", w.width));
    add_usage(object, p, row->usage);
    return object;
}

static int slowest_first(const void *a, const void *b)
{
    double first = ((const Row *)a)->usage.seconds, second = ((const Row *)b)->usage.seconds;
    return (first < second) - (first > second);
}

/* It releases the rows. */
static json_t *slowest_json(const Profile *p, Rows rows, int64_t most)
{
    json_t *array = json_array();
    if (rows.count > 0)
        qsort(rows.items, rows.count, sizeof *rows.items, slowest_first);
    for (int64_t i = 0; i < MIN(rows.count, most); i++)
        json_array_append_new(array, row_json(p, &rows.items[i]));
    free(rows.items);
    return array;
}

static void add_rows(json_t *object, const Profile *p)
{
    Rows ops = {0}, shapes = {0};
    Usage total = gather_rows(p, &ops, &shapes);
    add_to_row(&ops, (RowKey){"outside"}, (Usage){.seconds = p->seconds - total.seconds});
    total.seconds = p->seconds;
    add_usage(object, p, total);
    json_object_del(object, "share");
    json_object_set_new(object, "model_flops", json_real(total.model_flops / (double)p->steps));
    json_object_set_new(object, "ops", slowest_json(p, ops, ops.count));
    json_object_set_new(object, "shapes", slowest_json(p, shapes, HEAVIEST_SHAPES));
}

void profile_summarise(const Profile *p, json_t *summary)
{
    if (!p)
        return;
    json_t *object = json_pack("{s:I}", "steps", (json_int_t)p->steps);
    if (p->steps > 0)
        add_rows(object, p);
    json_object_set_new(summary, "profile", object);
}
