#include "tools/cli/measure/measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/files.h"
#include "tools/cli/measure/process.h"
#include "tools/launch/launch.h"
#include "tools/train/result/out_folder.h"
#include "tools/train/result/report.h"

typedef struct {
    const Design *design;
    const MeasureObserver *observer;
    json_t *runs;
    json_t *notes; /* those that were passed on, as keys */

    /* Of the trial in progress. */
    Path label;
    json_t *run;
    int64_t total_steps;

    bool any_started;
    int64_t refusals;      /* for the options' sake */
    const char *bad_input; /* the first error that a file or the device caused; borrowed from its run */
} Measurement;

double run_number(const json_t *run, const char *key)
{
    const json_t *value = json_object_get(run, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

double run_bytes(const json_t *run, const char *key)
{
    return run_number(json_object_get(run, "memory"), key);
}

static const char *run_error(const json_t *run)
{
    return json_string_value(json_object_get(run, "error"));
}

static void take_failure(Measurement *m, Status status, json_t *message)
{
    json_object_set(m->run, "error", message);
    m->refusals += status == STATUS_USAGE;
    if (status == STATUS_FAILED && !m->bad_input)
        m->bad_input = run_error(m->run);
}

static Status take_message(void *context, const char *key, json_t *value)
{
    Measurement *m = context;
    const char *text = json_string_value(value);
    bool warns = text_equal(key, "warning");
    if ((warns || text_equal(key, "note")) && !json_object_get(m->notes, text)) {
        json_object_set_new(m->notes, text, json_null());
        (warns ? report_warning : report_note)(m->observer->reporter, "%s", text);
    } else if (text_equal(key, "progress")) {
        report_progress(m->observer->reporter, json_string_value(json_array_get(value, 0)),
                        json_integer_value(json_array_get(value, 1)),
                        json_integer_value(json_array_get(value, 2)));
    } else if (text_equal(key, "start")) {
        m->any_started = true;
        m->total_steps = json_integer_value(value);
        json_object_set_new(m->run, "metrics", json_array());
    } else if (text_equal(key, "metric")) {
        json_array_append(json_object_get(m->run, "metrics"), value);
        m->observer->on_metric(m->label.text, value, m->total_steps);
    } else if (text_equal(key, "run")) {
        json_object_update(m->run, value);
    } else if (text_equal(key, "failure")) {
        take_failure(m, (Status)json_integer_value(json_array_get(value, 0)), json_array_get(value, 1));
    }
    return STATUS_OK;
}

static Status run_row(Measurement *m, int64_t index, Job **job)
{
    const Design *design = m->design;
    const Row *row = &design->rows.items[index];
    m->label = design->varied ? path_format("%s, %s %lld", row->method, design->varied, (long long)row->value)
                              : path_format("%s", row->method);
    m->run = json_object();
    json_array_append_new(m->runs, m->run);
    json_object_set_new(m->run, "method", json_string(row->method));
    if (design->varied)
        json_object_set_new(m->run, design->varied, json_integer(row->value));
    m->observer->on_start(m->label.text, index, design->rows.count);
    if (launch_seat().part == PART_TASK) {
        TRY(launch_gpus(&row->trial.options));
        return trial_conduct(&row->trial, take_message, m, job);
    }
    if (trial_spawn(&row->trial, take_message, m) != STATUS_OK && !run_error(m->run))
        json_object_set_new(m->run, "error", json_string(status_message()));
    return STATUS_OK;
}

/* Bad data or weights, or one refusal of several methods, is a mistake in the command. */
static Status check_for_common_fault(const Measurement *m)
{
    if (!m->any_started && m->bad_input)
        return FAIL("%s", m->bad_input);
    const char *first = run_error(json_array_get(m->runs, 0));
    int64_t count = m->design->rows.count;
    bool alike = count > m->design->rows_a_method && m->refusals == count;
    for (int64_t i = 1; i < count; i++)
        alike &= text_equal(first, run_error(json_array_get(m->runs, i)));
    return alike ? FAIL_USAGE("%s", first) : STATUS_OK;
}

/* By least squares, of one of the memory's keys against the parameters. */
static double fit_slope(const json_t *runs, int64_t first, int64_t count, const char *key)
{
    double mean = 0, covariance = 0, variance = 0;
    for (int64_t i = first; i < first + count; i++)
        mean += run_number(json_array_get(runs, i), "parameters") / (double)count;
    for (int64_t i = first; i < first + count; i++) {
        const json_t *run = json_array_get(runs, i);
        double deviation = run_number(run, "parameters") - mean;
        covariance += deviation * run_bytes(run, key);
        variance += deviation * deviation;
    }
    return covariance / variance;
}

static json_t *fit_slopes(const Design *design, const json_t *runs)
{
    json_t *slopes = json_array();
    int64_t count = design->rows_a_method;
    for (int64_t first = 0; first < design->rows.count; first += count)
        json_array_append_new(slopes,
                              json_pack("{s:s, s:o, s:o}", "method", design->rows.items[first].method,
                                        "planned", json_finite(fit_slope(runs, first, count, "predicted")),
                                        "measured", json_finite(fit_slope(runs, first, count, "measured"))));
    return slopes;
}

/* Before the runs, which may be long. */
static Status prepare_report(const Options *o)
{
    const char *folder = o->out;
    if (is_file(path_join(folder, SUMMARY_FILE).text) && !o->overwrite)
        return FAIL(
            "%s holds a training result; choose another --out, or add --overwrite to replace its report",
            folder);
    TRY(folder_check_writable(folder));
    return folder_make(folder);
}

/* They are for the report alone. */
static void drop_details(json_t *runs)
{
    json_t *run;
    size_t index;
    json_array_foreach (runs, index, run) {
        json_object_del(run, "memory_profile");
        json_object_del(run, "metrics");
    }
}

Status measure(const Design *design, const MeasureObserver *observer, json_t **result, Job **job)
{
    const Options *o = &design->common;
    *result = NULL;
    if (o->origin.out != UNSET && launch_leads())
        TRY(prepare_report(o));
    Measurement m = {design, observer, json_array(), json_object()};
    Status status = STATUS_OK;
    for (int64_t index = 0; status == STATUS_OK && index < design->rows.count; index++)
        status = run_row(&m, index, job);
    if (status == STATUS_OK)
        status = check_for_common_fault(&m);
    if (status == STATUS_OK && launch_leads()) {
        *result = json_pack("{s:O}", "runs", m.runs);
        if (o->slope)
            json_object_set_new(*result, "slopes", fit_slopes(design, m.runs));
        status = job_report_save(o, m.runs, observer->reporter);
        drop_details(m.runs);
    }
    json_decref(m.runs);
    json_decref(m.notes);
    return status;
}
