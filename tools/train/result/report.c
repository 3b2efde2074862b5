#include "tools/train/result/report.h"

#include <stdlib.h>
#include <string.h>

#include "tools/train/stages/settings.h"
#include "tools/train/result/profile_trace.h"
#include "tools/train/result/inputs.h"
#include "tools/train/result/out_folder.h"
#include "tools/train/result/owned.h"
#include "models/source/publishable.h"

/* As --methods spells it: "+grad-checkpoint", or "+offload=optimizer:activations". */
static void append_switch(Path *label, const char *name, const json_t *value)
{
    if (json_is_true(value))
        text_append(label->text, sizeof label->text, "+%s", name);
    if (!json_is_string(value))
        return;
    text_append(label->text, sizeof label->text, "+%s=%s", name, json_string_value(value));
    for (char *comma = strchr(label->text, ','); comma; comma = strchr(comma, ','))
        *comma = ':';
}

/* The method, and whatever makes this job's memory differ from the plain method's. */
static Path method_label(const Job *job)
{
    static const char *const switches[] = {
        "precision",       "grad-precision",   "master-weights", "rounding",        "base-bits", "optimizer",
        "grad-checkpoint", "step-in-backward", "offload",        "freeze-backbone", "zero"};
    const Options *o = &job->options;
    bool no_method = o->inference && o->origin.method == DEFAULTED;
    Path label = path_format("%s", no_method ? "inference" : o->method.text);
    Options plain = options_create();
    if (options_set_method(&plain, o->method.text) == STATUS_OK &&
        options_resolve(&plain, job->command, &job->source, &job->device->target, NULL) == STATUS_OK) {
        json_t *ours = options_json(o, job->command), *usual = options_json(&plain, job->command);
        for (int i = 0; i < COUNT_OF(switches); i++)
            if (!json_equal(json_object_get(ours, switches[i]), json_object_get(usual, switches[i])))
                append_switch(&label, switches[i], json_object_get(ours, switches[i]));
        json_decref(ours);
        json_decref(usual);
    }
    options_free(&plain);
    return label;
}

json_t *job_report_run(const Job *job, const json_t *summary, json_t *metrics)
{
    const CompiledRun *compiled = job->compiled;
    json_t *run = json_copy((json_t *)summary);
    if (!json_member(run, "method"))
        json_object_set_new(run, "method", json_string(method_label(job).text));
    const Program *program = compiled->step ? compiled->step : compiled->forward;
    json_object_set_new(run, "memory_profile", report_profile(&compiled->plan, program));
    if (metrics)
        json_object_set(run, "metrics", metrics);
    return run;
}

static bool leaves_result_alone(const Options *o)
{
    return !o->overwrite && owned_file(o->out, "", SUMMARY_FILE);
}

void job_trace_save(const Job *job)
{
    const Options *o = &job->options;
    if (o->origin.out == UNSET || leaves_result_alone(o))
        return;
    Path path = path_join(o->out, owned_name(o->out, TRACE_FILE).text);
    if (trace_write(job->profile, path.text, job->reporter))
        report_note(job->reporter, "the trace, which Perfetto opens, is in %s", path.text);
}

static Status write_page(const char *path, const Options *o, const json_t *runs)
{
    char *title = publishable_text(o->model);
    json_t *published = publishable_json(runs);
    Status status = report_write(path, title, published);
    json_decref(published);
    free(title);
    return status;
}

static bool is_report_file(const void *context, const char *name)
{
    (void)context;
    return text_equal(name, REPORT_FILE) || text_equal(name, TRACE_FILE);
}

Status job_report_save(const Options *o, const json_t *runs, const Reporter *reporter)
{
    if (o->origin.out == UNSET)
        return STATUS_OK;
    if (leaves_result_alone(o)) {
        report_note(reporter,
                    "%s holds a training result, so its " REPORT_FILE
                    " is left alone; choose another --out, or add --overwrite to replace the report",
                    o->out);
        return STATUS_OK;
    }
    Path path = path_join(o->out, owned_name(o->out, REPORT_FILE).text);
    TRY(inputs_check_spared(o, NULL, (Clearing){o->out, is_report_file}));
    TRY(folder_make(o->out));
    TRY(write_page(path.text, o, runs));
    report_note(reporter, "the report is in %s", path.text);
    return STATUS_OK;
}

Status job_report_training(const Job *job, const json_t *summary, const char *log_path, const char *path)
{
    json_t *metrics;
    TRY(report_read_metrics(log_path, &metrics));
    json_t *runs = json_pack("[o]", job_report_run(job, summary, metrics));
    json_decref(metrics);
    Status status = write_page(path, &job->options, runs);
    json_decref(runs);
    return status;
}
