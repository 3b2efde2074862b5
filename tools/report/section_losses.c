/* Training and held-out loss and accuracy by step, all runs together, and how each run ended. */
#include <math.h>
#include <stdlib.h>

#include "tools/report/curve.h"
#include "tools/report/sections.h"

#define WIDTH 1100
#define HEIGHT 400
#define MARGIN 78
#define TOP 48
#define BOTTOM 340
#define COLOURS 6      /* .series0 and on, in style.c */
#define MAX_MARKERS 12 /* on a line */
#define HIGHEST_LOSS 1e30
#define ACCURACY_FLOOR 0.95 /* its axis starts here or lower, and ends at 1 */

typedef struct {
    const ReportRun *run;
    Curves *curves;
    int index;
} Series;

typedef struct {
    FILE *to;
    ARRAY(Series) series;
    double low, high; /* of the losses */
    double least_accuracy;
    int64_t steps;
    bool any_held_out, any_accuracy, any_gap, any_skipped, averaged;
    bool by_examples; /* speeds are in examples per second, not tokens */
} Losses;

typedef enum { TRAINING = 1, HELD_OUT = 2, ACCURACY = 4 } Shown;

static double drawn_value(const CurvePoint *point)
{
    return fmax(fmin(point->mean, HIGHEST_LOSS), -HIGHEST_LOSS);
}

static void include_losses(Losses *l, const Curve *curve)
{
    for (const CurvePoint *p = curve->points; p < curve->points + curve->count; p++) {
        l->steps = MAX(l->steps, p->step);
        l->any_gap |= p->finite < p->lines;
        l->any_skipped |= p->skipped > 0;
        if (p->finite)
            l->low = fmin(l->low, drawn_value(p)), l->high = fmax(l->high, drawn_value(p));
    }
}

static void include_accuracy(Losses *l, const Curve *curve)
{
    l->any_accuracy |= curve->count > 0;
    for (const CurvePoint *p = curve->points; p < curve->points + curve->count; p++)
        l->least_accuracy = fmin(l->least_accuracy, fmax(p->mean, 0));
}

static Losses losses_of(FILE *to, const Runs *runs)
{
    Losses l = {to, .low = INFINITY, .high = -INFINITY, .least_accuracy = ACCURACY_FLOOR};
    for (const ReportRun *run = runs->items; run < runs->end; run++) {
        const json_t *metrics = json_member(run->json, "metrics");
        if (json_array_size(metrics) == 0)
            continue;
        Series series = {run, curves_create(metrics), (int)l.series.count};
        ARRAY_PUSH(&l.series, series);
        include_losses(&l, &series.curves->training);
        include_losses(&l, &series.curves->held_out);
        l.any_held_out |= series.curves->held_out.count > 0;
        include_accuracy(&l, &series.curves->accuracy);
        l.by_examples |= json_object_get(run->json, "examples_per_second") != NULL;
        l.averaged |= series.curves->training.points[0].lines > 1;
    }
    if (l.low > l.high)
        l.low = 0, l.high = 1;
    return l;
}

/* Colours and shapes cycle at different rates, so that pairs of them repeat only after many runs. */
static ShortText style_class(int style)
{
    return short_text("series%d", style % COLOURS);
}

/* The line breaks where there is no loss, and a point that stands alone gets a marker. */
static void draw_curve(FILE *to, const Curve *curve, int style, const Axis *x, const Axis *y)
{
    const CurvePoint *points = curve->points;
    fprintf(to, "<path class='curve %s' d='", style_class(style).text);
    for (int i = 0; i < curve->count; i++)
        if (points[i].finite)
            fprintf(to, "%c%.2f,%.2f", i > 0 && points[i - 1].finite ? 'L' : 'M',
                    axis_at(x, (double)points[i].step), axis_at(y, drawn_value(&points[i])));
    fputs("'/>\n", to);
    int every = (int)divide_up(curve->count, MAX_MARKERS);
    for (int i = 0; i < curve->count; i++) {
        double at = axis_at(x, (double)points[i].step);
        bool alone = (i == 0 || !points[i - 1].finite) && (i + 1 == curve->count || !points[i + 1].finite);
        if (points[i].finite && (alone || (i + style) % every == 0))
            svg_marker(to, style_class(style).text, style, at, axis_at(y, drawn_value(&points[i])));
        if (points[i].finite < points[i].lines)
            fprintf(to, "<path class='gap %s' d='M%.2f,%dm-4,-4l8,8m0,-8l-8,8'/>\n", style_class(style).text,
                    at, TOP - 10);
        if (points[i].skipped)
            fprintf(to, "<path class='skip %s' d='M%.2f,%dv-12'/>\n", style_class(style).text, at, BOTTOM);
    }
}

/* One run has both its curves in one chart, and there the held-out one needs a style of its own. */
static int held_out_style(const Losses *l, const Series *series)
{
    return l->series.count == 1 ? 1 : series->index;
}

/* The chart at `place` in a row of `charts`. */
static void draw_chart(const Losses *l, Shown shown, const char *title, int place, int charts)
{
    double width = (double)WIDTH / charts, left = place * width;
    Axis x = count_axis(l->steps, 10 / charts, left + MARGIN, left + width - 36);
    Axis y = shown == ACCURACY ? percent_axis(l->least_accuracy, 7, BOTTOM, TOP)
                               : number_axis(l->low, l->high, 7, BOTTOM, TOP);
    svg_text(l->to, "title", left + MARGIN, 18, ANCHOR_START, "%s", title);
    svg_y_axis(l->to, &y, x.from, x.to);
    svg_x_grid(l->to, &x, TOP, BOTTOM + 5);
    svg_x_labels(l->to, &x, BOTTOM + 24);
    svg_text(l->to, "label", (x.from + x.to) / 2, BOTTOM + 50, ANCHOR_MIDDLE, "step");
    for (const Series *s = l->series.items; s < l->series.items + l->series.count; s++) {
        if (shown & TRAINING && s->curves->training.count > 0)
            draw_curve(l->to, &s->curves->training, s->index, &x, &y);
        if (shown & HELD_OUT && s->curves->held_out.count > 0)
            draw_curve(l->to, &s->curves->held_out, held_out_style(l, s), &x, &y);
        if (shown & ACCURACY && s->curves->accuracy.count > 0)
            draw_curve(l->to, &s->curves->accuracy, held_out_style(l, s), &x, &y);
    }
}

static void put_line_sample(FILE *to, int style)
{
    fputs("<span class='sample'>", to);
    svg_open(to, 40, 16, "its line");
    fprintf(to, "<path class='curve %s' d='M0,8h40'/>", style_class(style).text);
    svg_marker(to, style_class(style).text, style, 20, 8);
    svg_close(to);
    fputs("</span>", to);
}

static void put_legend(const Losses *l)
{
    fputs("<p class='legend'>", l->to);
    for (int style = 0; style < 2 && l->series.count == 1 && l->any_held_out; style++) {
        fputs("<span class='key'>", l->to);
        put_line_sample(l->to, style);
        fprintf(l->to, "%s</span> ", style ? "held-out" : "training");
    }
    if (l->any_gap)
        fputs("<span class='key'>" TIMES " at the top: a loss that is not finite</span> ", l->to);
    if (l->any_skipped)
        fputs("<span class='key'>| at the bottom: an update skipped, since fp16 overflowed</span> ", l->to);
    if (l->averaged)
        fputs("<span class='key'>Each point is the mean of the steps since the one before.</span>", l->to);
    fputs("</p>\n", l->to);
}

static void put_number(FILE *to, const ReportRun *run, const char *key, int decimals)
{
    const json_t *value = json_member(run->json, key);
    if (json_is_number(value))
        fprintf(to, fabs(json_number_value(value)) < 1e9 ? "<td>%.*f</td>" : "<td>%.*e</td>", decimals,
                json_number_value(value));
    else
        fputs("<td>" DASH "</td>", to);
}

static void put_accuracy(FILE *to, const ReportRun *run)
{
    const json_t *value = json_member(run->json, "eval_accuracy");
    if (json_is_number(value))
        fprintf(to, "<td>%.2f%%</td>", 100 * json_number_value(value));
    else
        fputs("<td>" DASH "</td>", to);
}

static void put_results(const Losses *l, const Runs *runs)
{
    fprintf(l->to,
            "<div class='scroll'><table class='results'>\n"
            "<thead><tr><th class='wide'></th><th>Steps</th><th>Last loss</th>%s%s<th>%s per second</th>"
            "</tr></thead>\n<tbody>\n",
            l->any_held_out ? "<th>Held-out loss</th>" : "",
            l->any_accuracy ? "<th>Held-out accuracy</th>" : "", l->by_examples ? "Examples" : "Tokens");
    for (const Series *s = l->series.items; s < l->series.items + l->series.count; s++) {
        fputs("<tr><td class='wide'>", l->to);
        if (l->series.count > 1)
            put_line_sample(l->to, s->index);
        html_run_label(l->to, runs, s->run);
        fputs("</td>", l->to);
        put_number(l->to, s->run, "steps", 0);
        put_number(l->to, s->run, "loss", 4);
        if (l->any_held_out)
            put_number(l->to, s->run, "eval_loss", 4);
        if (l->any_accuracy)
            put_accuracy(l->to, s->run);
        if (run_is_simulated(s->run))
            fputs("<td>simulated</td>", l->to);
        else
            put_number(l->to, s->run, l->by_examples ? "examples_per_second" : "tokens_per_second", 1);
        fputs("</tr>\n", l->to);
    }
    fputs("</tbody></table></div>\n", l->to);
}

/* Of a run of `train`: where it ended, and which step its held-out figures are of. */
static void put_outcome(FILE *to, const ReportRun *run)
{
    long long steps = integer_in(run->json, "steps"), planned = integer_in(run->json, "planned_steps");
    long long best = integer_in(run->json, "best_step");
    const json_t *before = json_member(run->json, "eval_loss_before");
    fputs("<p class='legend'>", to);
    if (planned > 0)
        fprintf(to, "<span class='key'>The run stopped after step %lld of %lld.</span> ", steps, planned);
    if (best > 0 && text_equal(json_string_value(json_member(run->options, "keep")), "best"))
        fprintf(to, "<span class='key'>The held-out figures are of step %lld, the best.</span> ", best);
    if (json_is_number(before))
        fprintf(to, "<span class='key'>Before training, the held-out loss was %.4f.</span>",
                json_number_value(before));
    fputs("</p>\n", to);
}

static const char *lesson_for(const Losses *l)
{
    if (!json_member(l->series.items[0].run->options, "data"))
        return "These losses are <em>measured</em>, but on synthetic data, where there is nothing to learn. "
               "They show only that real steps ran. Give <code>--data</code> to compare how well the methods "
               "train.";
    if (l->series.count > 1)
        return "The <em>measured</em> loss of each run; lower is better. Where runs share their batches, the "
               "curves move together, and any gap comes from the methods and their options, such as the "
               "learning rate. A memory saving costs no quality if its curve matches the one without it.";
    return "The <em>measured</em> loss; lower is better. The training loss is of each step's own batch, so "
           "it is noisy: read its trend. If it goes on falling while the loss on held-out data rises, the "
           "model is overfitting.";
}

static void put_losses(const Losses *l, const Runs *runs)
{
    html_section(l->to, "losses", l->any_accuracy ? "Loss and accuracy" : "Loss", lesson_for(l));
    fputs("<figure>\n", l->to);
    svg_open(l->to, WIDTH, HEIGHT, "loss by step");
    bool apart = l->series.count > 1 && l->any_held_out;
    int charts = 1 + apart + l->any_accuracy;
    if (apart) {
        draw_chart(l, TRAINING, "Training loss", 0, charts);
        draw_chart(l, HELD_OUT, "Held-out loss", 1, charts);
    } else {
        draw_chart(l, TRAINING | HELD_OUT, l->any_held_out ? "Training and held-out loss" : "Training loss",
                   0, charts);
    }
    if (l->any_accuracy)
        draw_chart(l, ACCURACY, "Held-out accuracy", charts - 1, charts);
    svg_close(l->to);
    put_legend(l);
    put_results(l, runs);
    if (l->series.count == 1)
        put_outcome(l->to, l->series.items[0].run);
    fputs("</figure>\n</section>\n", l->to);
}

void section_losses(FILE *to, const Runs *runs)
{
    Losses l = losses_of(to, runs);
    if (l.series.count > 0)
        put_losses(&l, runs);
    for (int64_t i = 0; i < l.series.count; i++)
        free(l.series.items[i].curves);
    free(l.series.items);
}
