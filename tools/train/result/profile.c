#include "tools/train/result/profile.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/files.h"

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

static const char *node_pass(const Node *node)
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
static json_t *slowest_json(const Profile *p, Rows rows, int64_t limit)
{
    json_t *array = json_array();
    if (rows.count > 0)
        qsort(rows.items, rows.count, sizeof *rows.items, slowest_first);
    for (int64_t i = 0; i < MIN(rows.count, limit); i++)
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

/* The trace. */

/* Events are written one at a time, since all of them together would take tens of MiB as JSON values. */
typedef struct {
    FILE *file;
    double origin;
    const char *separator;
} Writer;

/* In eighths, which add up exactly in binary, so that no reader sees an event outlast the one around it. */
static double microseconds(const Writer *w, double time)
{
    return round((time - w->origin) * 8e6) / 8;
}

/* Releases `event`. */
static void put_event(Writer *w, json_t *event)
{
    json_object_set_new(event, "pid", json_integer(1));
    json_object_set_new(event, "tid", json_integer(1));
    fputs(w->separator, w->file);
    json_dumpf(event, w->file, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(event);
    w->separator = ",\n";
}

/* Releases `args`, which may be null. */
static void put_span(Writer *w, const char *name, const char *category, double start, double end,
                     json_t *args)
{
    double from = microseconds(w, start);
    put_event(w, json_pack("{s:o, s:s, s:s, s:f, s:f, s:o*}", "name", json_text(name), "cat", category, "ph",
                           "X", "ts", from, "dur", microseconds(w, end) - from, "args", args));
}

static void put_launch(Writer *w, const Launch *launch)
{
    const Node *node = launch->node;
    put_span(w, op_info(node->op)->name, "op", launch->start, launch->end,
             json_pack("{s:o, s:s, s:f, s:f}", "node", json_text(node->name), "pass", node_pass(node),
                       "flops", (double)launch->flops, "bytes", (double)launch->bytes));
}

/* What is computed again lies within the backward pass. */
static const char *direction(const Node *node)
{
    return node->phase == PHASE_FORWARD ? "forward" : node->phase == PHASE_UPDATE ? "update" : "backward";
}

/* Launches in a row that share a layer and a direction lie under one span. */
static void put_launches(Writer *w, const Launch *first, const Launch *end)
{
    for (const Launch *next = first; first < end;) {
        const Node *node = first->node;
        while (next < end && next->node->layer == node->layer &&
               text_equal(direction(next->node), direction(node)))
            next++;
        Path name = node->layer == NO_LAYER ? path_format("%s", direction(node))
                                            : path_format("layer %d %s", node->layer, direction(node));
        put_span(w, name.text, "layer", first->start, next[-1].end, NULL);
        while (first < next)
            put_launch(w, first++);
    }
}

static void put_trace(Writer *w, const Profile *p)
{
    fputs("{\"traceEvents\":[\n", w->file);
    put_event(w, json_pack("{s:s, s:s, s:{s:s}}", "name", "process_name", "ph", "M", "args", "name", "heft"));
    put_event(w, json_pack("{s:s, s:s, s:{s:o}}", "name", "thread_name", "ph", "M", "args", "name",
                           json_text(p->device->description)));
    for (const TracedStep *step = p->traced; step < p->traced + p->traced_count; step++) {
        Path name = path_format("step %lld%s", (long long)step->number, step->cut ? ", in part" : "");
        put_span(w, name.text, "step", step->start, step->end, NULL);
        put_launches(w, p->launches + step->first, p->launches + step->first + step->count);
    }
    fputs("\n]}\n", w->file);
}

bool profile_write_trace(const Profile *p, const char *path, const Reporter *reporter)
{
    if (!p || p->traced_count == 0)
        return false;
    unlink(path); /* it may be a link to another file */
    FILE *file = fopen(path, "we");
    if (file) {
        put_trace(&(Writer){file, p->traced[0].start, ""}, p);
        bool sound = !ferror(file);
        if (fclose(file) == 0 && sound)
            return true;
    }
    report_note(reporter, "%s: cannot write the trace: %s", path, strerror(errno));
    if (file)
        remove(path);
    return false;
}
