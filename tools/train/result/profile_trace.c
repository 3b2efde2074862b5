#include "tools/train/result/profile_trace.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "data/files.h"
#include "tools/train/result/profile_rows.h"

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

bool trace_write(const Profile *p, const char *path, const Reporter *reporter)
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
