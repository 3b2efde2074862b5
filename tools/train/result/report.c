#include "tools/train/result/report.h"

#include <stdlib.h>
#include <string.h>

#include "models/source/publishable.h"
#include "tools/train/result/inputs.h"
#include "tools/train/result/profile.h"

/* As --methods spells it: "+grad-checkpoint", "+offload-layers=8", or "+offload=optimizer:activations". */
static void append_switch(Path *label, const char *name, const json_t *value)
{
    if (json_is_true(value))
        text_append(label->text, sizeof label->text, "+%s", name);
    if (json_is_integer(value))
        text_append(label->text, sizeof label->text, "+%s=%lld", name, json_integer_value(value));
    if (!json_is_string(value))
        return;
    text_append(label->text, sizeof label->text, "+%s=%s", name, json_string_value(value));
    for (char *comma = strchr(label->text, ','); comma; comma = strchr(comma, ','))
        *comma = ':';
}

/* The method, and whatever makes this run's memory differ from that of training with the plain method. */
static Path method_label(const Settings *settings)
{
    const Options *o = &settings->options;
    Path method = option_text(o, option_named("method"));
    Path label = o->inference && o->origin.method == DEFAULTED ? path_format("inference") : method;
    Options plain = options_create(o->sets);
    plain.model = o->model;
    Settings usual = *settings;
    if (o->inference)
        usual.goal.mode = MODE_TRAIN;
    if (options_set_method(&plain, method.text) == STATUS_OK &&
        settings_resolve(&usual, &plain, false, &usual) == STATUS_OK) {
        json_t *ours = options_json(o), *theirs = options_json(&usual.options);
        EACH_OPTION (info) {
            const json_t *value = json_object_get(ours, info->name);
            if (info->flags & IN_LABEL && !json_equal(value, json_object_get(theirs, info->name)))
                append_switch(&label, info->name, value);
        }
        json_decref(ours);
        json_decref(theirs);
    }
    options_free(&plain);
    return label;
}

json_t *report_entry(const CompiledRun *compiled, const json_t *summary, json_t *metrics)
{
    json_t *run = json_copy((json_t *)summary);
    if (!json_member(run, "method"))
        json_object_set_new(run, "method", json_string(method_label(compiled->settings).text));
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

void report_save_trace(const LoadedRun *loaded)
{
    const Options *o = &loaded->settings->options;
    const Reporter *reporter = loaded->settings->reporter;
    if (o->origin.out == UNSET || leaves_result_alone(o))
        return;
    Path path = path_join(o->out, owned_name(o->out, TRACE_FILE).text);
    if (profile_write_trace(loaded->profile, path.text, reporter))
        report_note(reporter, "the trace, which Perfetto opens, is in %s", path.text);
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

Status report_save(const Options *o, const json_t *runs, const Reporter *reporter)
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
    TRY(inputs_check_spared(&(OutFolder){path_format("%s", o->out), {REPORT_FILE}}, o, NULL));
    TRY(inputs_check_spared(&(OutFolder){path_format("%s", o->out), {TRACE_FILE}}, o, NULL));
    TRY(folder_make(o->out));
    TRY(write_page(path.text, o, runs));
    report_note(reporter, "the report is in %s", path.text);
    return STATUS_OK;
}

Status report_training(const CompiledRun *compiled, const json_t *summary, const char *log_path,
                       const char *path)
{
    json_t *metrics = NULL;
    if (log_path)
        TRY(report_read_metrics(log_path, &metrics));
    json_t *runs = json_pack("[o]", report_entry(compiled, summary, metrics));
    json_decref(metrics);
    Status status = write_page(path, &compiled->settings->options, runs);
    json_decref(runs);
    return status;
}
