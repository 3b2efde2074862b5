#include "tools/report/curve.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const Metric METRICS[METRIC_COUNT] = {
    {{"loss", "eval_loss"}, "loss"},
    {{"accuracy", "eval_accuracy"}, "accuracy", true},
    {{"token_accuracy", "eval_token_accuracy"}, "token accuracy", true},
    {{"reward_accuracy", "eval_reward_accuracy"}, "reward accuracy", true},
    {{"reward_margin", "eval_reward_margin"}, "reward margin"},
};

static CurvePoint merged(CurvePoint a, CurvePoint b)
{
    int64_t finite = a.finite + b.finite;
    double mean = finite ? a.mean + (b.mean - a.mean) * ((double)b.finite / (double)finite) : 0;
    return (CurvePoint){b.step, a.lines + b.lines, finite, a.skipped + b.skipped, mean};
}

static void halve(Curve *curve)
{
    for (int i = 0; i < CURVE_POINTS; i += 2)
        curve->points[i / 2] = merged(curve->points[i], curve->points[i + 1]);
    curve->count = CURVE_POINTS / 2;
    curve->halvings++;
}

/* The log of a resumed run comes from a checkpoint, and may hold anything. */
static int64_t count_in(const json_t *line, const char *key, int64_t least)
{
    json_int_t count = json_integer_value(json_object_get(line, key));
    return MIN(MAX(count, least), INT32_MAX);
}

/* A line that stands for many says how many in "lines", and its "skipped" is a count. */
static CurvePoint point_of(const json_t *line, const json_t *figure)
{
    int64_t lines = count_in(line, "lines", 1);
    return (CurvePoint){
        .step = count_in(line, "step", 0),
        .lines = lines,
        .finite = json_is_number(figure) ? lines : 0,
        .skipped = json_is_true(json_object_get(line, "skipped")) + count_in(line, "skipped", 0),
        .mean = json_number_value(figure),
    };
}

static void add_line(Curve *curve, const char *key, const json_t *line)
{
    const json_t *figure = json_object_get(line, key);
    if (!figure)
        return;
    int last = curve->count - 1;
    if (last >= 0 && curve->points[last].lines < (int64_t)1 << curve->halvings) {
        curve->points[last] = merged(curve->points[last], point_of(line, figure));
        return;
    }
    if (curve->count == CURVE_POINTS)
        halve(curve);
    curve->points[curve->count++] = point_of(line, figure);
}

static void add_to_all(Curves *curves, const json_t *line)
{
    for (int m = 0; m < METRIC_COUNT; m++)
        for (DataPart part = 0; part < DATA_PARTS; part++)
            add_line(&curves->of[m][part], METRICS[m].keys[part], line);
}

Curves *curves_create(const json_t *metrics)
{
    Curves *curves = host_zeroed(1, sizeof *curves);
    for (size_t i = 0; i < json_array_size(metrics); i++)
        add_to_all(curves, json_array_get(metrics, i));
    return curves;
}

static void append_lines(json_t *metrics, const Curve *curve, const char *key)
{
    for (const CurvePoint *p = curve->points; p < curve->points + curve->count; p++)
        json_array_append_new(metrics, json_pack("{s:I, s:o, s:I, s:I}", "step", (json_int_t)p->step, key,
                                                 p->finite ? json_finite(p->mean) : json_null(), "lines",
                                                 (json_int_t)p->lines, "skipped", (json_int_t)p->skipped));
}

Status report_read_metrics(const char *path, json_t **metrics)
{
    FILE *log = fopen(path, "re");
    if (!log)
        return FAIL("%s: cannot read it: %s", path, strerror(errno));
    Curves *curves = curves_create(NULL);
    char text[1024]; /* several times the longest line that heft writes */
    while (fgets(text, sizeof text, log)) {
        json_t *line = json_loads(text, 0, NULL);
        add_to_all(curves, line);
        json_decref(line);
    }
    fclose(log);
    *metrics = json_array();
    for (int m = 0; m < METRIC_COUNT; m++)
        for (DataPart part = 0; part < DATA_PARTS; part++)
            append_lines(*metrics, &curves->of[m][part], METRICS[m].keys[part]);
    free(curves);
    return STATUS_OK;
}
