/* A sweep as curves: each method's peak and speed, against the option that was varied. */
#include <math.h>
#include <stdlib.h>

#include "tools/report/chart.h"
#include "tools/report/sections.h"

#define TICKS 5
#define FAR_BUDGET 2 /* times the highest peak: one beyond that would squash the curves, and is left off */

typedef struct {
    const char *key;   /* under which each run has its value */
    const char *title; /* of the axis */
    const char *unit;  /* what memory grows in proportion to; null if it does not */
} Varied;

static const Varied VARIED[] = {{"seq-len", "tokens per example", "token of length"},
                                {"batch-size", "batch size", "example"},
                                {"image-size", "image size"},
                                {"layers", "layers", "layer"}};

typedef enum { PREDICTED, MEASURED, SPEED, FIGURE_COUNT } Figure;

typedef struct {
    const ReportRun *run;
    int style; /* its method's number */
    int64_t at;
    double of[FIGURE_COUNT]; /* 0 where it has none */
} Point;

typedef struct {
    FILE *to;
    const Varied *varied;
    ARRAY(Point) points; /* by method, and then by value */
    const Point *end;
    int64_t farthest, budget;
    double most[FIGURE_COUNT];
    bool by_examples, any_simulated;
} Sweep;

static int by_method_and_value(const void *left, const void *right)
{
    const Point *a = left, *b = right;
    return a->style != b->style ? a->style - b->style : (a->at > b->at) - (a->at < b->at);
}

static void add_point(Sweep *s, const ReportRun *run, int style)
{
    const json_t *examples = json_member(run->json, "examples_per_second");
    const json_t *speed = examples ? examples : json_member(run->json, "tokens_per_second");
    Point point = {run,
                   style,
                   integer_in(run->json, s->varied->key),
                   {(double)run_bytes(run, "predicted"), (double)run_bytes(run, "measured"),
                    run_is_simulated(run) ? 0 : json_number_value(speed)}};
    ARRAY_PUSH(&s->points, point);
    s->farthest = MAX(s->farthest, point.at);
    s->budget = MAX(s->budget, run_bytes(run, "budget"));
    s->by_examples |= examples != NULL;
    s->any_simulated |= run_is_simulated(run);
    for (Figure figure = 0; figure < FIGURE_COUNT; figure++)
        s->most[figure] = fmax(s->most[figure], point.of[figure]);
}

/* Release with free(sweep.points.items). */
static Sweep sweep_of(FILE *to, const Runs *runs, const Varied *varied)
{
    Sweep s = {to, varied};
    int style = 0;
    for (const ReportRun *run = runs->items; run < runs->end; run++) {
        style += run > runs->items && !text_equal(run[-1].method, run->method);
        if (integer_in(run->json, varied->key) > 0 && run_bytes(run, "predicted") > 0)
            add_point(&s, run, style);
    }
    if (s.points.count == 0)
        return s;
    qsort(s.points.items, s.points.count, sizeof(Point), by_method_and_value);
    s.end = s.points.items + s.points.count;
    return s;
}

/* The point after the last of this one's method. */
static const Point *method_end(const Sweep *s, const Point *first)
{
    const Point *end = first;
    while (end < s->end && end->style == first->style)
        end++;
    return end;
}

/* A line through one figure, and markers at another. End it with svg_close(). */
static void draw_chart(const Sweep *s, const char *title, Axis y, Figure line, Figure marked)
{
    Axis x = count_axis(s->farthest, TICKS + 1, CHART_LEFT, CHART_RIGHT);
    chart_open(s->to, title, s->varied->title, &x, &y);
    for (const Point *first = s->points.items; first != s->end; first = method_end(s, first)) {
        const Point *end = method_end(s, first);
        fprintf(s->to, "<path class='curve %s' d='", series_class(first->style).text);
        for (const Point *p = first; p < end; p++)
            if (p->of[line] > 0)
                fprintf(s->to, "%c%.2f,%.2f", p > first && p[-1].of[line] > 0 ? 'L' : 'M',
                        axis_at(&x, (double)p->at), axis_at(&y, p->of[line]));
        fputs("'/>\n", s->to);
        for (const Point *p = first; p < end; p++)
            if (p->of[marked] > 0)
                series_marker(s->to, p->style, axis_at(&x, (double)p->at), axis_at(&y, p->of[marked]));
    }
}

static void draw_peaks(const Sweep *s)
{
    int64_t most = (int64_t)fmax(s->most[PREDICTED], s->most[MEASURED]);
    bool shows_budget = s->budget > 0 && s->budget / FAR_BUDGET <= most;
    Axis y = bytes_axis(shows_budget ? MAX(most, s->budget) : most, TICKS + 1, CHART_BOTTOM, CHART_TOP);
    draw_chart(s, "Peak memory", y, PREDICTED, MEASURED);
    if (shows_budget) {
        double at = axis_at(&y, (double)s->budget);
        svg_line(s->to, "budget", CHART_LEFT, at, CHART_RIGHT, at);
        svg_text(s->to, "tick", CHART_LEFT + 6, at - 7, ANCHOR_START, "budget");
    }
    svg_close(s->to);
}

/* The slope is between the two largest runs, since small ones also fill a workspace of fixed size. */
static void put_method(const Sweep *s, const Point *first)
{
    const Point *last = method_end(s, first) - 1;
    fputs("<p>", s->to);
    series_sample(s->to, first->style);
    html_wrap(s->to, "<b class='method'>", first->run->method, "</b>");
    double growth = last > first ? last->of[PREDICTED] - last[-1].of[PREDICTED] : 0;
    if (s->varied->unit && growth > 0 && last->at > last[-1].at)
        fprintf(s->to, " <span class='detail'>%s for each %s, from %lld to %lld</span>",
                bytes_text(llround(growth / (double)(last->at - last[-1].at))).text, s->varied->unit,
                (long long)last[-1].at, (long long)last->at);
    fputs("</p>\n", s->to);
}

static void put_sweep(const Sweep *s)
{
    html_section(s->to, "sweep", "The sweep",
                 "Each line is a method's <em>predicted</em> peak. It starts at the memory that the sweep "
                 "does not change, and climbs with the part that it does.");
    fputs("<figure>\n<div class='charts'>\n", s->to);
    draw_peaks(s);
    if (s->most[SPEED] > 0) {
        draw_chart(s, s->by_examples ? "Examples per second" : "Tokens per second",
                   number_axis(0, s->most[SPEED], TICKS + 1, CHART_BOTTOM, CHART_TOP), SPEED, SPEED);
        svg_close(s->to);
    }
    fputs("</div>\n", s->to);
    for (const Point *first = s->points.items; first != s->end; first = method_end(s, first))
        put_method(s, first);
    fprintf(s->to, "<p class='note'>A marker is a %s run.</p>\n</figure>\n</section>\n",
            s->any_simulated ? "simulated" : "measured");
}

void section_sweep(FILE *to, const Runs *runs)
{
    bool is_drawn = false;
    for (const Varied *varied = VARIED; !is_drawn && varied < VARIED + COUNT_OF(VARIED); varied++) {
        Sweep s = sweep_of(to, runs, varied);
        for (const Point *first = s.points.items; first != s.end; first = method_end(&s, first))
            is_drawn |= method_end(&s, first) - first > 1;
        if (is_drawn)
            put_sweep(&s);
        free(s.points.items);
    }
}
