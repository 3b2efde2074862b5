/* A program's live bytes, thinned to what a chart can show, and the largest tensors at its peak. */
#include "tools/report/profile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ASIDES 512 /* more would be narrower than a pixel */
#define MAX_GROUPS 8   /* of tensors in each list, before the rest */

static const char *const PHASE_NAMES[] = {"forward", "recompute", "backward", "update"};

typedef struct {
    Phase phase;
    int first, end;
    int spans; /* it is cut into so many, and keeps the fullest and the emptiest node of each */
} Stage;

typedef struct {
    const Program *program;
    KindBytes *live; /* by node */
    bool *kept;      /* by node */
} Profiler;

static Phase phase_at(const Profiler *p, int node)
{
    return p->program->nodes.items[node]->phase;
}

static int fullest_node(const Profiler *p, int first, int end)
{
    int fullest = first;
    for (int n = first; n < end; n++)
        if (device_bytes(&p->live[n]) > device_bytes(&p->live[fullest]))
            fullest = n;
    return fullest;
}

static int emptiest_node(const Profiler *p, int first, int end)
{
    int emptiest = first;
    for (int n = first; n < end; n++)
        if (device_bytes(&p->live[n]) < device_bytes(&p->live[emptiest]))
            emptiest = n;
    return emptiest;
}

/* The nodes that the ledger's figures come from. */
static void keep_fullest_of_regions(const Profiler *p)
{
    for (Region region = 0; region < REGION_COUNT; region++) {
        int fullest = 0;
        for (int n = 0; n < p->program->nodes.count; n++)
            if (bytes_in(&p->live[n], region) > bytes_in(&p->live[fullest], region))
                fullest = n;
        p->kept[fullest] = true;
    }
}

/* Averaging would flatten the spikes, and sampling would miss them. */
static void keep_extremes(const Profiler *p, Stage stage)
{
    int width = (int)divide_up(stage.end - stage.first, stage.spans);
    for (int first = stage.first; first < stage.end; first += width) {
        int end = MIN(first + width, stage.end);
        p->kept[fullest_node(p, first, end)] = p->kept[emptiest_node(p, first, end)] = true;
    }
    p->kept[stage.first] = p->kept[stage.end - 1] = true;
}

static json_t *points_json(const Profiler *p, Stage stage)
{
    json_t *points = json_array();
    for (int n = stage.first; n < stage.end; n++) {
        if (!p->kept[n])
            continue;
        json_t *point = json_pack("[i]", n - stage.first);
        for (Kind kind = 0; kind < KIND_COUNT; kind++)
            json_array_append_new(point, json_integer(p->live[n].of[kind]));
        json_array_append_new(points, point);
    }
    return points;
}

/* The node after the last one that shares `first`'s layer and phase: token chunks interleave phases. */
static int aside_end(const Profiler *p, int first, int limit)
{
    Node *const *nodes = p->program->nodes.items;
    int end = first + 1;
    for (int n = end; n < limit && nodes[n]->layer == nodes[first]->layer; n++)
        if (nodes[n]->phase == nodes[first]->phase)
            end = n + 1;
    return end;
}

static json_t *asides_json(const Profiler *p, Stage stage)
{
    json_t *asides = json_array();
    for (int first = stage.first, end; first < stage.end; first = end) {
        bool aside = phase_at(p, first) != stage.phase;
        end = aside ? aside_end(p, first, stage.end) : first + 1;
        if (aside)
            json_array_append_new(
                asides, json_pack("[i, i, i]", first - stage.first, end - first, phase_at(p, first)));
    }
    if (json_array_size(asides) > MAX_ASIDES)
        json_array_clear(asides);
    return asides;
}

static json_t *peak_json(const Profiler *p, int peak, int stage, int first)
{
    const Node *node = p->program->nodes.items[peak];
    return json_pack("{s:i, s:i, s:s, s:s, s:i, s:I}", "stage", stage, "node", peak - first, "name",
                     node->name, "phase", PHASE_NAMES[node->phase], "layer", node->layer, "bytes",
                     (json_int_t)device_bytes(&p->live[peak]));
}

static void add_stages(json_t *profile, const Profiler *p, int peak)
{
    int count = (int)p->program->nodes.count, backward = 0, update = count;
    while (backward < count && phase_at(p, backward) == PHASE_FORWARD)
        backward++;
    while (update > backward && phase_at(p, update - 1) == PHASE_UPDATE)
        update--;
    const Stage all[] = {{PHASE_FORWARD, 0, backward, 160},
                         {PHASE_BACKWARD, backward, update, 300},
                         {PHASE_UPDATE, update, count, 20}};
    json_t *stages = json_array();
    for (const Stage *stage = all; stage < all + COUNT_OF(all); stage++) {
        if (stage->first == stage->end)
            continue;
        if (stage->first <= peak && peak < stage->end)
            json_object_set_new(profile, "peak",
                                peak_json(p, peak, (int)json_array_size(stages), stage->first));
        keep_extremes(p, *stage);
        json_array_append_new(stages, json_pack("{s:s, s:i, s:o, s:o}", "name", PHASE_NAMES[stage->phase],
                                                "nodes", stage->end - stage->first, "points",
                                                points_json(p, *stage), "asides", asides_json(p, *stage)));
    }
    json_object_set_new(profile, "stages", stages);
}

/* Tensors of one name and shape, over all layers and chunks. */
typedef struct {
    char name[128];
    Kind kind;
    Shape shape;
    int64_t bytes; /* that a rank holds of one */
    int64_t count;
} Group;

typedef ARRAY(Group) Groups;

/* "model.layers.7.mlp.gate_up.chunk2" is one of "mlp.gate_up". */
static Group group_of(const Graph *graph, const TensorInfo *info)
{
    Group group = {.kind = info->kind, .shape = info->shape, .bytes = held_bytes(graph, info), .count = 1};
    char scope[16];
    int length = snprintf(scope, sizeof scope, ".%d.", info->layer);
    const char *found = strstr(info->name, scope), *name = found ? found + length : info->name;
    const char *chunk = strstr(name, ".chunk");
    snprintf(group.name, sizeof group.name, "%.*s", (int)(chunk ? (size_t)(chunk - name) : strlen(name)),
             name);
    return group;
}

static void count_tensor(Groups *groups, Group new)
{
    for (int64_t i = 0; i < groups->count; i++) {
        Group *old = &groups->items[i];
        if (text_equal(old->name, new.name) && old->kind == new.kind && old->bytes == new.bytes &&
            old->shape.dtype == new.shape.dtype && old->shape.rows == new.shape.rows &&
            old->shape.cols == new.shape.cols) {
            old->count++;
            return;
        }
    }
    ARRAY_PUSH(groups, new);
}

static int64_t group_bytes(const Group *group)
{
    return group->count * group->bytes;
}

static int largest_first(const void *left, const void *right)
{
    const Group *a = left, *b = right;
    if (group_bytes(a) != group_bytes(b))
        return group_bytes(a) > group_bytes(b) ? -1 : 1;
    int by_name = strcmp(a->name, b->name);
    return by_name ? by_name : (int)a->kind - (int)b->kind;
}

static json_t *group_json(const Group *g)
{
    return json_pack("{s:s, s:s, s:s, s:I, s:I, s:I, s:I, s:o*}", "name", g->name, "kind", kind_name(g->kind),
                     "dtype", dtype_name(g->shape.dtype), "rows", (json_int_t)g->shape.rows, "cols",
                     (json_int_t)g->shape.cols, "count", (json_int_t)g->count, "bytes",
                     (json_int_t)group_bytes(g), "sharded",
                     g->bytes < shape_bytes(g->shape) ? json_true() : NULL);
}

/* Releases `groups`. */
static json_t *list_json(Groups groups)
{
    json_t *list = json_array();
    if (groups.count > 0)
        qsort(groups.items, groups.count, sizeof *groups.items, largest_first);
    json_int_t count = 0, bytes = 0;
    for (int64_t i = 0; i < groups.count; i++) {
        if (i < MAX_GROUPS)
            json_array_append_new(list, group_json(&groups.items[i]));
        else
            count += groups.items[i].count, bytes += group_bytes(&groups.items[i]);
    }
    if (count > 0)
        json_array_append_new(list, json_pack("{s:I, s:I}", "count", count, "bytes", bytes));
    free(groups.items);
    return list;
}

static void add_tensors(json_t *profile, const Plan *plan, const Program *program, int node)
{
    Lifetime *lifetimes = ledger_lifetimes(plan, program);
    Groups state = {0}, activations = {0};
    for (Tensor t = 1; t < plan->graph->tensors.count; t++) {
        const TensorInfo *info = graph_tensor(plan->graph, t);
        if (lifetimes[t].first <= node && node <= lifetimes[t].last && info->kind < KIND_HOST)
            count_tensor(region_of(info->kind) == REGION_ARENA ? &activations : &state,
                         group_of(plan->graph, info));
    }
    free(lifetimes);
    json_object_set_new(profile, "state", list_json(state));
    json_object_set_new(profile, "activations", list_json(activations));
}

json_t *report_profile(const Plan *plan, const Program *program)
{
    int count = (int)program->nodes.count, layers = 0, pieces = 0;
    for (int n = 0; n < count; n++) {
        const Node *node = program->nodes.items[n];
        layers = MAX(layers, node->layer + 1);
        pieces += node->op == OP_HEAD_PIECE && !node->backward;
    }
    Profiler p = {program, ledger_by_node(plan, program), host_zeroed(count + 1, sizeof(bool))};
    int peak = fullest_node(&p, 0, count);
    json_t *profile = json_pack("{s:i, s:i}", "layers", layers, "head_pieces", pieces);
    keep_fullest_of_regions(&p);
    add_stages(profile, &p, peak);
    free(p.live);
    free(p.kept);
    add_tensors(profile, plan, program, peak);
    return profile;
}
