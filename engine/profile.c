#include "engine/profile.h"

#include <stdlib.h>

void usage_add(Usage *sum, Usage term)
{
    sum->launches += term.launches;
    sum->seconds += term.seconds;
    sum->flops += term.flops;
    sum->model_flops += term.model_flops;
    sum->bytes += term.bytes;
    sum->rows += term.rows;
}

Profile *profile_create(const Graph *graph, Device *device)
{
    Profile *p = host_zeroed(1, sizeof *p);
    p->graph = graph;
    p->device = device;
    for (int i = 0; i < graph->program_count; i++)
        p->usage[i] = host_zeroed(graph->programs[i].nodes.count, sizeof(Usage));
    p->launches = host_zeroed(TRACED_LAUNCHES, sizeof *p->launches);
    p->spans = host_zeroed(2 * graph->capacity[EXTENT_SEQUENCES], sizeof *p->spans);
    return p;
}

void profile_free(Profile *p)
{
    if (!p)
        return;
    for (int i = 0; i < GRAPH_MAX_PROGRAMS; i++)
        free(p->usage[i]);
    free(p->launches);
    free(p->spans);
    free(p);
}

void profile_begin_step(Profile *p, int64_t number)
{
    if (!p)
        return;
    p->recording = p->warm;
    p->current = (TracedStep){number, seconds_now(), .first = p->current.first + p->current.count};
}

void profile_end_step(Profile *p)
{
    if (!p)
        return;
    p->warm = true;
    if (!p->recording)
        return;
    p->recording = false;
    p->current.end = seconds_now();
    p->seconds += p->current.end - p->current.start;
    if (p->steps++ == 0 || (p->traced_count < TRACED_STEPS && !p->current.cut))
        p->traced[p->traced_count++] = p->current;
}

/* A device remembers a failure, so here and below it is left for the step's own download to report. */
double profile_clock(const Profile *p)
{
    (void)p->device->table->synchronize(p->device);
    return seconds_now();
}

/* The first elements of an operand, in the profile's own memory. */
static const int32_t *read_back(const Profile *p, View view, int64_t count)
{
    (void)p->device->table->download(p->device, p->spans, view.data, dtype_bytes(view.dtype, count));
    return p->spans;
}

static Attended attended_by(const Profile *p, const Call *call)
{
    if (!op_attends(call->op) || call->values[X].rows == 0)
        return (Attended){0};
    const AttentionAttrs *attrs = &call->attrs->attention;
    if (call->op == OP_CACHED_ATTENTION)
        return attended_in_cache(attrs, *read_back(p, call->values[CACHED_ATTENTION_POSITIONS], 1),
                                 call->values[X].rows);
    View spans = call->values[ATTENTION_SPANS];
    return attended_in_spans(attrs, read_back(p, spans, 2 * spans.rows), spans.rows);
}

static void trace(Profile *p, Launch launch)
{
    TracedStep *step = &p->current;
    if (p->traced_count == TRACED_STEPS || step->first + step->count == TRACED_LAUNCHES)
        step->cut = true;
    else
        p->launches[step->first + step->count++] = launch;
}

void profile_record(Profile *p, const Program *program, int node, const Call *call, double start)
{
    double end = profile_clock(p);
    const Node *ran = program->nodes.items[node];
    /* Of work on another stream only the start is timed, so a rate would mean nothing. */
    Cost cost =
        call->stream == STREAM_MAIN ? call_cost(p->graph, ran, call, attended_by(p, call)) : (Cost){0};
    double bytes = cost.bytes + cost.host_bytes;
    usage_add(&p->usage[program->index][node],
              (Usage){1, end - start, cost.flops, cost.model_flops, bytes, (double)matmul_rows(call)});
    trace(p, (Launch){ran, start, end, (float)cost.flops, (float)bytes});
}
