/* A run's values by name. They are the JSON that the commands print, so a new key needs nothing here. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/suggest.h"
#include "tools/train/dry_run.h"
#include "tools/train/library/run.h"
#include "tools/train/result/owned.h"
#include "tools/train/result/report.h"
#include "tools/train/result/summary.h"

json_t *run_values(const HeftRun *run)
{
    const Setup *setup = run->setup;
    json_t *values = setup->settings.goal.dry_run ? dry_run_summary(setup->compiled, &setup->machine)
                     : setup->loaded              ? run_summary(setup->loaded, loaded_measure(setup->loaded))
                                                  : plan_summary(setup->compiled, &setup->machine);
    json_object_set_new(values, "warnings", warnings_json(&run->reporter));
    if (run->trainer)
        json_object_update_new(values, trainer_progress(run->trainer));
    return values;
}

static Status refuse_name(const char *name, const char *key, json_t *object)
{
    Suggestion suggestion = {key};
    const char *known;
    json_t *value;
    json_object_foreach (object, known, value)
        suggest(&suggestion, known);
    return suggestion.best
               ? FAIL_USAGE("this run has no value \"%s\" now; did you mean %s?", name, suggestion.best)
               : FAIL_USAGE("this run has no value \"%s\" now", name);
}

/* Takes over `values`, and gives a new reference. */
static Status pick(json_t *values, const char *name, json_t **found)
{
    Path keys = path_format("%s", name);
    json_t *value = values;
    Status status = STATUS_OK;
    for (char *rest = *name ? keys.text : NULL; value && rest;) {
        const char *key = strsep(&rest, ".");
        json_t *object = value;
        if (!(value = json_object_get(object, key)))
            status = refuse_name(name, key, object);
    }
    *found = json_incref(value);
    json_decref(values);
    return status;
}

static Status find(const HeftRun *run, const char *name, json_t **found)
{
    *found = NULL;
    if (run->last_values)
        return pick(json_incref(run->last_values), name, found);
    if (!run->setup)
        return FAIL_USAGE("this run has no plan, and so no values; call heft_plan() first");
    /* What a loop reads after every step comes without measuring the memory. */
    if (run->trainer && *name && pick(trainer_progress(run->trainer), name, found) == STATUS_OK)
        return STATUS_OK;
    return pick(run_values(run), name, found);
}

double heft_number(HeftRun *run, const char *name)
{
    if (!run_enter(run))
        return NAN;
    json_t *value;
    Status status = find(run, name, &value);
    double number = json_is_number(value)    ? json_number_value(value)
                    : json_is_boolean(value) ? (double)json_is_true(value)
                                             : NAN;
    if (status == STATUS_OK && isnan(number))
        status = json_is_null(value) ? FAIL_USAGE("\"%s\" is unset, or is not finite", name)
                                     : FAIL_USAGE("\"%s\" is no number; read it with heft_text()", name);
    json_decref(value);
    run_leave(run, status);
    return number;
}

const char *heft_text(HeftRun *run, const char *name)
{
    if (!run_enter(run))
        return NULL;
    json_t *value;
    Status status = find(run, name, &value);
    free(run->text);
    run->text = json_is_string(value) ? text_copy(json_string_value(value))
                                      : json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_decref(value);
    run_leave(run, status);
    return run->text;
}

static Status report(HeftRun *run, const char *path)
{
    const char *out = run->planned.out;
    if (run->saved) {
        AUTO_FREE char *page = NULL;
        size_t size;
        TRY(file_read(path_join(out, owned_name(out, REPORT_FILE).text).text, GIB, &page, &size));
        return file_write(path, page, size);
    }
    if (run->last_values)
        return FAIL_USAGE("this run has failed, and has no report");
    if (run->trainer)
        return trainer_report(run->trainer, path);
    json_auto_t *values = NULL;
    TRY(find(run, "", &values));
    return report_training(run->setup->compiled, values, NULL, path);
}

HeftStatus heft_report(HeftRun *run, const char *path)
{
    return run_enter(run) ? run_leave(run, report(run, path)) : HEFT_USAGE;
}
