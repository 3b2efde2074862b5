/* Live memory through one step, whole and magnified; and then the largest tensors at its peak. */
#include <stdlib.h>

#include "tools/report/caption.h"
#include "tools/report/sections.h"

#define WIDTH 1100
#define HEIGHT 350
#define TOP 58
#define BOTTOM 296
#define WHOLE_LEFT 78
#define WHOLE_RIGHT 270
#define CHANGE_LEFT 376
#define CHANGE_RIGHT (WIDTH - 4)
#define UPDATE_SHARE 0.09 /* of the width, since an update may be three nodes or most of the program */
#define BAR_WIDTH 520
#define BAR_HEIGHT 7

typedef struct {
    double from; /* a share of the width; it holds until the next one */
    KindBytes bytes;
} Sample;

typedef struct {
    FILE *to;
    const ReportRun *run;
    const json_t *stages, *peak;
    ARRAY(Sample) samples;
    KindBytes least, most;
} Step;

typedef struct {
    double left, right;
    Axis y;
    Kind first, end;  /* the kinds that it stacks */
    KindBytes hidden; /* what it leaves out of each */
} Chart;

static bool is_update(const json_t *stage)
{
    return text_equal(run_text(stage, "name"), "update");
}

/* Where a node of a stage starts, as a share of the width. */
static double place_of(const Step *s, int64_t stage, int64_t node)
{
    double before = 0, total = 0, width = 1;
    for (size_t i = 0; i < json_array_size(s->stages); i++) {
        const json_t *other = json_array_get(s->stages, i);
        double nodes = is_update(other) ? 0 : (double)integer_in(other, "nodes");
        width -= is_update(other) ? UPDATE_SHARE : 0;
        before += (int64_t)i < stage ? nodes : 0;
        total += nodes;
    }
    const json_t *own = json_array_get(s->stages, stage);
    if (is_update(own))
        return width + UPDATE_SHARE * (double)node / (double)MAX(integer_in(own, "nodes"), 1);
    return width * (before + (double)node) / MAX(total, 1);
}

static void add_sample(Step *s, Sample sample)
{
    bool first = s->samples.count == 0;
    for (Kind kind = 0; kind < KIND_COUNT; kind++) {
        s->least.of[kind] = first ? sample.bytes.of[kind] : MIN(s->least.of[kind], sample.bytes.of[kind]);
        s->most.of[kind] = MAX(s->most.of[kind], sample.bytes.of[kind]);
    }
    ARRAY_PUSH(&s->samples, sample);
}

/* Release with free(step.samples.items). */
static Step step_of(FILE *to, const ReportRun *run)
{
    Step s = {to, run, json_member(run->profile, "stages"), run->peak};
    for (int stage = 0; stage < (int)json_array_size(s.stages); stage++) {
        const json_t *points = json_member(json_array_get(s.stages, stage), "points");
        for (size_t i = 0; i < json_array_size(points); i++) {
            const json_t *point = json_array_get(points, i);
            add_sample(&s, (Sample){place_of(&s, stage, integer_at(point, 0)), point_bytes(point)});
        }
    }
    return s;
}

static double x_at(const Chart *chart, double share)
{
    return chart->left + share * (chart->right - chart->left);
}

/* The area under a kind and all those below it. Corners that would not show are left out. */
static void draw_area(const Step *s, const Chart *chart, Kind top)
{
    fprintf(s->to, "<path class='%s' d='M%g,%g", kind_name(top), chart->left, chart->y.from);
    double drawn = -1;
    for (int64_t i = 0; i < s->samples.count; i++) {
        const Sample *sample = &s->samples.items[i];
        int64_t bytes = 0;
        for (Kind kind = chart->first; kind <= top; kind++)
            bytes += sample->bytes.of[kind] - chart->hidden.of[kind];
        double y = axis_at(&chart->y, (double)bytes);
        if (y - drawn > 0.1 || drawn - y > 0.1)
            fprintf(s->to, "H%.1fV%.1f", x_at(chart, sample->from), drawn = y);
    }
    fprintf(s->to, "H%gV%gz'/>\n", chart->right, chart->y.from);
}

static void draw_chart(const Step *s, const Chart *chart, const char *class)
{
    fprintf(s->to, "<g class='%s'>\n", class);
    svg_y_axis(s->to, &chart->y, chart->left, chart->right);
    for (int stage = 1; stage < (int)json_array_size(s->stages); stage++) {
        double x = x_at(chart, place_of(s, stage, 0));
        svg_line(s->to, "divider", x, chart->y.to, x, chart->y.from);
    }
    /* From the top down, so that each area covers the foot of the last. */
    for (int kind = (int)chart->end - 1; kind >= (int)chart->first; kind--)
        if (s->most.of[kind] > chart->hidden.of[kind])
            draw_area(s, chart, kind);
    fputs("</g>\n", s->to);
}

static void draw_stages(const Step *s, const Chart *chart)
{
    for (int i = 0; i < (int)json_array_size(s->stages); i++) {
        const json_t *stage = json_array_get(s->stages, i), *asides = json_member(stage, "asides");
        double left = x_at(chart, place_of(s, i, 0)),
               right = x_at(chart, place_of(s, i, integer_in(stage, "nodes")));
        svg_rect(s->to, "stage", left + 1, BOTTOM + 5, right - left - 2, 12);
        svg_text(s->to, "label", (left + right) / 2, BOTTOM + 44, ANCHOR_MIDDLE, "%s",
                 is_update(stage) ? "update"
                 : i              ? "backward"
                                  : "forward");
        for (size_t a = 0; a < json_array_size(asides); a++) {
            const json_t *aside = json_array_get(asides, a);
            double from = x_at(chart, place_of(s, i, integer_at(aside, 0))),
                   to = x_at(chart, place_of(s, i, integer_at(aside, 0) + integer_at(aside, 1)));
            bool updating = integer_at(aside, 2) == PHASE_UPDATE;
            svg_rect(s->to, updating ? "updating" : "recomputing", from, BOTTOM + (updating ? 11 : 5),
                     MAX(to - from, 1), updating ? 12 : 6);
        }
    }
}

static void draw_peak(const Step *s, const Chart *chart)
{
    int64_t stage = integer_in(s->peak, "stage"), node = integer_in(s->peak, "node"),
            bytes = integer_in(s->peak, "bytes");
    double x = x_at(chart, (place_of(s, stage, node) + place_of(s, stage, node + 1)) / 2);
    double y = axis_at(&chart->y, (double)(bytes - device_bytes(&chart->hidden)));
    bool leftwards = x > chart->right - 200;
    svg_line(s->to, "pointer", x, TOP - 24, x, y);
    svg_marker(s->to, "peak", 0, x, y);
    svg_text(s->to, "label", x + (leftwards ? -7 : 7), TOP - 11, leftwards ? ANCHOR_END : ANCHOR_START,
             "peak: %s in total", bytes_text(bytes).text);
}

static void draw_whole(const Step *s, int64_t scale)
{
    int64_t offloaded = s->most.of[KIND_HOST] + s->most.of[KIND_DISK];
    double bottom = offloaded ? TOP + 130 : BOTTOM;
    svg_text(s->to, "title", 0, 18, ANCHOR_START, "Everything");
    draw_chart(s, &(Chart){WHOLE_LEFT, WHOLE_RIGHT, bytes_axis(scale, 5, bottom, TOP), 0, KIND_HOST},
               "whole");
    if (!offloaded)
        return;
    svg_text(s->to, "title", 0, bottom + 42, ANCHOR_START, "Offloaded to %s",
             s->most.of[KIND_DISK] ? "disk" : "the host");
    Axis y = bytes_axis(offloaded, 3, BOTTOM + 30, bottom + 64);
    draw_chart(s, &(Chart){WHOLE_LEFT, WHOLE_RIGHT, y, KIND_HOST, KIND_COUNT}, "offloaded");
}

static void draw_change(const Step *s)
{
    int64_t constant = device_bytes(&s->least);
    Axis y = bytes_axis(integer_in(s->peak, "bytes") - constant, 6, BOTTOM, TOP);
    Chart chart = {CHANGE_LEFT, CHANGE_RIGHT, y, 0, KIND_HOST, s->least};
    svg_text(s->to, "title", CHANGE_LEFT - WHOLE_LEFT, 18, ANCHOR_START,
             "The part that changes, on top of %s that does not", bytes_text(constant).text);
    draw_chart(s, &chart, "change");
    draw_stages(s, &chart);
    draw_peak(s, &chart);
}

static void put_legend(const Step *s)
{
    fputs("<p class='legend'>", s->to);
    for (Kind kind = 0; kind < KIND_COUNT; kind++)
        if (s->most.of[kind] > 0)
            html_kind(s->to, kind_name(kind));
    if (run_has(s->run, "grad-checkpoint"))
        fputs("<span class='key'><i class='recomputing'></i>a layer is recomputed</span> ", s->to);
    if (run_has(s->run, "step-in-backward"))
        fputs("<span class='key'><i class='updating'></i>a layer is updated</span>", s->to);
    else if (s->run->ranks > 1 && s->most.of[KIND_GRADIENTS] > 0)
        fputs("<span class='key'><i class='updating'></i>a bucket of gradients is reduced</span>", s->to);
    fputs("</p>\n", s->to);
}

static void open_figure(FILE *to, const Runs *runs, const ReportRun *run)
{
    fputs("<figure>\n<h3>", to);
    html_run_label(to, runs, run);
    fputs("</h3>\n", to);
}

static void put_step(FILE *to, const Runs *runs, const ReportRun *run, int64_t scale)
{
    Step s = step_of(to, run);
    open_figure(to, runs, run);
    fputs("<div class='scroll panorama'>", to);
    svg_open(to, WIDTH, HEIGHT, "planned live memory at each operation");
    draw_whole(&s, scale);
    draw_change(&s);
    svg_close(to);
    fputs("</div>\n", to);
    put_legend(&s);
    put_caption(to, run, &s.least, &s.most);
    fputs("</figure>\n", to);
    free(s.samples.items);
}

void section_step(FILE *to, const Runs *runs)
{
    if (runs->detailed == 0)
        return;
    if (runs->inference)
        html_section(
            to, "step", "Memory through one forward pass",
            "The <em>planned</em> bytes that are live at each operation, in the order in which they run. No "
            "backward pass follows, so each layer frees what it made and nothing climbs. The KV cache is "
            "reserved whole from the start.");
    else
        html_section(to, "step", "Memory through one step",
                     "The <em>planned</em> bytes that are live at each operation, in the order in which they "
                     "run (not to the scale of time). Forward climbs, because each layer keeps results that "
                     "its gradients will need; backward falls, as it uses them up from the last layer to the "
                     "first. The small chart shows everything, and the large one magnifies what changes.");
    int64_t scale = 0;
    for (const ReportRun *run = runs->items; run < runs->end; run++)
        if (run->detailed)
            scale = MAX(scale, integer_in(run->peak, "bytes"));
    if (runs->detailed > 1)
        fputs("<p class='note'>The small charts of the device share one scale. Each large one has its "
              "own.</p>\n",
              to);
    if (runs->detailed < runs->profiled)
        fprintf(to,
                "<p class='note'>This section and the next show %d of the %d runs: the largest of each "
                "method.</p>\n",
                runs->detailed, runs->profiled);
    for (const ReportRun *run = runs->items; run < runs->end; run++)
        if (run->detailed)
            put_step(to, runs, run, scale);
    fputs("</section>\n", to);
}

static void put_name(FILE *to, const json_t *group)
{
    long long count = integer_in(group, "count");
    if (!run_text(group, "name")) {
        fprintf(to, "<span>%lld smaller %s</span>", count, count == 1 ? "tensor" : "tensors");
        return;
    }
    html_wrap(to, "<span><code>", run_text(group, "name"), "</code>");
    if (count > 1)
        fprintf(to, " <b>" TIMES "&#160;%lld</b>", count);
    fputs("<small>", to);
    if (!text_equal(run_text(group, "kind"), kind_name(KIND_WORKSPACE))) {
        fprintf(to, "%s[%lld, %lld] ", json_is_true(json_member(group, "sharded")) ? "a shard of " : "",
                (long long)integer_in(group, "rows"), (long long)integer_in(group, "cols"));
        html_text(to, run_text(group, "dtype"));
        fputs(", ", to);
    }
    html_text(to, run_text(group, "kind"));
    fputs("</small></span>", to);
}

static void put_list(FILE *to, const char *title, const json_t *groups)
{
    int64_t total = 0, largest = 1;
    for (size_t i = 0; i < json_array_size(groups); i++) {
        total += integer_in(json_array_get(groups, i), "bytes");
        largest = MAX(largest, integer_in(json_array_get(groups, i), "bytes"));
    }
    fprintf(to, "<div><h4><span>%s</span><span>%s</span></h4>\n<ol>\n", title, bytes_text(total).text);
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const json_t *group = json_array_get(groups, i);
        int64_t bytes = integer_in(group, "bytes");
        fputs("<li>", to);
        put_name(to, group);
        fprintf(to, "<span class='size'>%s</span>", bytes_text(bytes).text);
        svg_open(to, BAR_WIDTH, BAR_HEIGHT, "its size beside the others");
        svg_rect(to, run_text(group, "kind") ? run_text(group, "kind") : "rest", 0, 0,
                 MAX(BAR_WIDTH * (double)bytes / (double)largest, 1), BAR_HEIGHT);
        svg_close(to);
        fputs("</li>\n", to);
    }
    fputs("</ol></div>\n", to);
}

static void put_tensors(FILE *to, const Runs *runs, const ReportRun *run)
{
    open_figure(to, runs, run);
    fprintf(to, "<p class='note'>The peak of %s is at <code>",
            bytes_text(integer_in(run->peak, "bytes")).text);
    html_text(to, run_text(run->peak, "name"));
    html_wrap(to, "</code>, in the ", run_text(run->peak, "phase"), " phase.</p>\n<div class='lists'>\n");
    put_list(to, "Activations and workspace", json_member(run->profile, "activations"));
    put_list(to, "State", json_member(run->profile, "state"));
    fputs("</div>\n</figure>\n", to);
}

void section_tensors(FILE *to, const Runs *runs)
{
    if (runs->detailed == 0)
        return;
    html_section(
        to, "tensors", "The largest tensors at the peak",
        "The tensors that the <em>plan</em> has live on the device at its peak. Those of one name and shape "
        "are counted together: there is one for each layer, or several where long batches go through in "
        "chunks. Most activations have a row for each token or pixel, so a smaller batch shrinks the first "
        "list; the state has the shapes of the model, and shrinks only with the method or by offloading.");
    for (const ReportRun *run = runs->items; run < runs->end; run++)
        if (run->detailed)
            put_tensors(to, runs, run);
    fputs("</section>\n", to);
}
