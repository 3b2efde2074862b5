#include "tools/cli/measure/trials.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "data/hub/dataset.h"
#include "models/families/families.h"
#include "tools/cli/console/console.h"
#include "tools/launch/launch.h"
#include "tools/train/result/out_folder.h"
#include "tools/train/result/report.h"

#define DEFAULT_STEPS "3"
#define DEFAULT_METHODS "fp32,mixed,adam8,lora,qlora"
#define SLOPE_METHODS "fp32,mixed,adam8,adam8+step-in-backward,lora,qlora"

static const int32_t SLOPE_DEPTHS[] = {2, 4, 6};

/* A default of this command's, which takes the place of train's. */
static void prefer(Options *options, const char *name, const char *value)
{
    const OptionInfo *info = option_named(name);
    if (option_origin(options, info) < CONFIGURED)
        option_set(options, info, value, CONFIGURED);
}

static Status prepare_slope(Options *o, const Source *source)
{
    if (source_has_adapter(source))
        return FAIL_USAGE("--slope changes the model's depth, which an adapter cannot follow; give only "
                          "its base, --model %s",
                          source->name.text);
    if (source->config.convolutional || source->config.uneven_layers)
        return FAIL_USAGE("--slope needs layers that are all alike, and a %s's differ; measure two sizes of "
                          "it, or leave out --slope",
                          source->config.family->model_type);
    prefer(o, "batch-size", "1");
    prefer(o, "lora-rank", "1");
    if (!source->config.takes_images)
        prefer(o, "seq-len", "8");
    return STATUS_OK;
}

static Status check_data_file(const Paths *paths)
{
    for (int64_t i = 0; i < paths->list.count; i++) {
        const char *path = paths->list.items[i];
        struct stat file;
        if (names_hub_dataset(path))
            continue;
        if (stat(path, &file) != 0)
            return FAIL("%s: cannot open it: %s; check the path", path, strerror(errno));
        if (!S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode))
            return FAIL("%s: each run reads the data again, so it must be a plain file or a folder", path);
    }
    return STATUS_OK;
}

static Status check_data(const Options *o)
{
    if (o->origin.data == UNSET && (o->origin.eval_data != UNSET || o->eval_split > 0))
        return FAIL_USAGE("a held-out loss says nothing after steps on synthetic batches; add --data FILE");
    if ((o->eval_every > 0 || (o->eval_every && o->origin.eval_every == GIVEN)) &&
        o->origin.eval_data == UNSET && o->origin.eval_split == UNSET)
        return FAIL_USAGE("heft measure uses the data's held-out part only if asked; add --eval-data %s",
                          o->data.name);
    TRY(check_data_file(&o->data));
    return check_data_file(&o->eval_data);
}

/* A model that cannot be found is reported once, and not by every trial. */
static Status suit_model(Options *o)
{
    Source source = {0};
    Status status = source_open(o->model, o->revision, o->adapter, &CONSOLE, &source);
    if (status == STATUS_OK && o->slope)
        status = prepare_slope(o, &source);
    source_close(&source);
    return status;
}

/* An entry may name any option of train's, and some of those would do nothing here. */
static Status check_entry(const char *entry, const Options *o, const Options *common)
{
    EACH_OPTION (info) {
        bool changed = option_origin(o, info) == GIVEN &&
                       !text_equal(option_text(o, info).text, option_text(common, info).text);
        bool of_all_runs =
            info->flags & UNRECORDED || text_equal(info->name, "out") || text_equal(info->name, "overwrite");
        if (changed && (of_all_runs || !(info->sets & FOR_MEASURE)))
            return FAIL_USAGE("--methods %s: %s does nothing in one run of heft measure; leave it out", entry,
                              info->name);
    }
    return check_data(o);
}

static Status add_row(Trials *trials, const char *entry, Row **added)
{
    ARRAY_PUSH(&trials->rows, (Row){text_copy(entry), .trial = {trials->common}});
    *added = &trials->rows.items[trials->rows.count - 1];
    Options *o = &(*added)->trial.options;
    CLEAR(o, methods);
    CLEAR(o, sweep);
    TRY(options_set_method(o, entry));
    if (o->origin.epochs == UNSET)
        prefer(o, "steps", DEFAULT_STEPS);
    return check_entry(entry, o, &trials->common);
}

static Status add_swept_rows(Trials *trials, const char *entry)
{
    const char *sweep = trials->common.sweep;
    Path copy = path_format("%s", sweep);
    char *values = copy.text;
    const char *name = strsep(&values, "=");
    if (!values ||
        !(text_equal(name, "seq-len") || text_equal(name, "batch-size") || text_equal(name, "image-size")))
        return FAIL_USAGE(
            "--sweep takes seq-len=A,B,..., batch-size=A,B,... or image-size=A,B,..., not \"%s\"", sweep);
    const OptionInfo *info = option_named(name);
    trials->varied = info->name;
    while (values) {
        Row *row;
        TRY(add_row(trials, entry, &row));
        if (option_set(&row->trial.options, info, strsep(&values, ","), GIVEN) != STATUS_OK)
            return FAIL_USAGE("--sweep %s: %s", sweep, status_message());
        row->value = strtoll(option_text(&row->trial.options, info).text, NULL, 10);
    }
    return STATUS_OK;
}

static Status add_method(Trials *trials, const char *entry)
{
    Row *row;
    if (trials->common.origin.sweep != UNSET)
        return add_swept_rows(trials, entry);
    if (!trials->common.slope)
        return add_row(trials, entry, &row);
    trials->varied = "layers";
    for (int i = 0; i < COUNT_OF(SLOPE_DEPTHS); i++) {
        TRY(add_row(trials, entry, &row));
        row->value = row->trial.layers = SLOPE_DEPTHS[i];
    }
    return STATUS_OK;
}

static Path list_methods(const Options *o)
{
    if (o->origin.method > o->origin.methods)
        return option_text(o, option_named("method"));
    return path_format("%s", o->methods ? o->methods : o->slope ? SLOPE_METHODS : DEFAULT_METHODS);
}

/* A peak is a process's own, and a task can join its launcher only once. */
static Status check_launcher(const Trials *trials)
{
    if (launch_role() != LAUNCHED || trials->rows.count == 1)
        return STATUS_OK;
    return FAIL_USAGE(
        "under a launcher, heft measure makes one run, and this asks for %lld. Start each on its own, "
        "with no --sweep or --slope, as in: mpirun -n %d heft measure --model %s --methods %s",
        (long long)trials->rows.count, launch_process().world.count, trials->common.model,
        trials->rows.items[0].method);
}

Status trials_list(const Options *options, Trials *trials)
{
    *trials = (Trials){*options};
    Options *o = &trials->common;
    if (o->origin.method == GIVEN && o->origin.methods == GIVEN)
        return FAIL_USAGE("--method and --methods both say what to run; give one");
    if (o->slope && o->origin.sweep != UNSET)
        return FAIL_USAGE("--slope varies the depth, and nothing else; leave out --sweep");
    if (o->slope)
        prefer(o, "model", REFERENCE_PRESET);
    TRY(options_require(o, "model"));
    TRY(options_check(o));
    TRY(suit_model(o));
    Path entries = list_methods(o);
    for (char *rest = entries.text; rest;) {
        int64_t before = trials->rows.count;
        TRY(add_method(trials, strsep(&rest, ",")));
        trials->rows_per_method = trials->rows.count - before;
    }
    return check_launcher(trials);
}

void trials_free(Trials *trials)
{
    for (int64_t i = 0; i < trials->rows.count; i++)
        free(trials->rows.items[i].method);
    free(trials->rows.items);
}

Path trial_label(const Trials *trials, int64_t index)
{
    const Row *row = &trials->rows.items[index];
    return trials->varied ? path_format("%s, %s %lld", row->method, trials->varied, (long long)row->value)
                          : path_format("%s", row->method);
}

typedef struct {
    const Trials *trials;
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

static void take_failure(Measurement *m, Status status, json_t *message)
{
    json_object_set(m->run, "error", message);
    m->refusals += status == STATUS_USAGE;
    if (status == STATUS_FAILED && !m->bad_input)
        m->bad_input = text_in(m->run, "error");
}

static Status take_message(void *context, const char *key, json_t *value)
{
    Measurement *m = context;
    const char *text = json_string_value(value);
    bool warns = text_equal(key, "warning");
    if ((warns || text_equal(key, "note")) && !json_object_get(m->notes, text)) {
        json_object_set_new(m->notes, text, json_null());
        (warns ? report_warning : report_note)(&CONSOLE, "%s", text);
    } else if (text_equal(key, "progress")) {
        report_progress(&CONSOLE, json_string_value(json_array_get(value, 0)),
                        json_integer_value(json_array_get(value, 1)),
                        json_integer_value(json_array_get(value, 2)));
    } else if (text_equal(key, "start")) {
        m->any_started = true;
        m->total_steps = json_integer_value(value);
        json_object_set_new(m->run, "metrics", json_array());
    } else if (text_equal(key, "metric")) {
        json_array_append(json_object_get(m->run, "metrics"), value);
        bool held_out = json_object_get(value, "eval_loss");
        show_status(false, "%s  step %.0f/%lld  %sloss %.4f", m->label.text, number_in(value, "step"),
                    (long long)m->total_steps, held_out ? "held-out " : "",
                    number_in(value, held_out ? "eval_loss" : "loss"));
    } else if (text_equal(key, "run")) {
        json_object_update(m->run, value);
    } else if (text_equal(key, "failure")) {
        take_failure(m, (Status)json_integer_value(json_array_get(value, 0)), json_array_get(value, 1));
    }
    return STATUS_OK;
}

static Status run_row(Measurement *m, int64_t index, Setup **setup)
{
    const Trials *trials = m->trials;
    const Row *row = &trials->rows.items[index];
    m->label = trial_label(trials, index);
    m->run = json_pack("{s:s}", "method", row->method);
    json_array_append_new(m->runs, m->run);
    if (trials->varied)
        json_object_set_new(m->run, trials->varied, json_integer(row->value));
    show_status(true, "run %lld/%lld  %s", (long long)index + 1, (long long)trials->rows.count,
                m->label.text);
    TrialListener listener = {take_message, m};
    if (launch_role() == LAUNCHED)
        return trial_run_here(&row->trial, listener, setup);
    if (trial_spawn(&row->trial, listener) != STATUS_OK && !text_in(m->run, "error"))
        json_object_set_new(m->run, "error", json_string(status_message()));
    return STATUS_OK;
}

/* Bad data or weights, or one refusal of several methods, is a mistake in the command. */
static Status check_for_common_fault(const Measurement *m)
{
    if (!m->any_started && m->bad_input)
        return FAIL("%s", m->bad_input);
    const char *first = text_in(json_array_get(m->runs, 0), "error");
    int64_t count = m->trials->rows.count;
    bool alike = count > m->trials->rows_per_method && m->refusals == count;
    for (int64_t i = 1; i < count; i++)
        alike &= text_equal(first, text_in(json_array_get(m->runs, i), "error"));
    return alike ? FAIL_USAGE("%s", first) : STATUS_OK;
}

/* By least squares, of one of the memory's keys against the parameters. */
static double fit_slope(const json_t *runs, int64_t first, int64_t count, const char *key)
{
    double mean = 0, covariance = 0, variance = 0;
    for (int64_t i = first; i < first + count; i++)
        mean += number_in(json_array_get(runs, i), "parameters") / (double)count;
    for (int64_t i = first; i < first + count; i++) {
        const json_t *run = json_array_get(runs, i);
        double deviation = number_in(run, "parameters") - mean;
        covariance += deviation * number_in(json_member(run, "memory"), key);
        variance += deviation * deviation;
    }
    return covariance / variance;
}

static json_t *fit_slopes(const Trials *trials, const json_t *runs)
{
    json_t *slopes = json_array();
    int64_t count = trials->rows_per_method;
    for (int64_t first = 0; first < trials->rows.count; first += count)
        json_array_append_new(slopes,
                              json_pack("{s:s, s:o, s:o}", "method", trials->rows.items[first].method,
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

Status trials_run(const Trials *trials, json_t **result, Setup **setup)
{
    const Options *o = &trials->common;
    if (o->origin.out != UNSET && launch_is_rank_0())
        TRY(prepare_report(o));
    Measurement m = {trials, json_array(), json_object()};
    Status status = STATUS_OK;
    for (int64_t index = 0; status == STATUS_OK && index < trials->rows.count; index++)
        status = run_row(&m, index, setup);
    if (status == STATUS_OK)
        status = check_for_common_fault(&m);
    if (status == STATUS_OK && launch_is_rank_0()) {
        *result = json_pack("{s:O}", "runs", m.runs);
        if (o->slope)
            json_object_set_new(*result, "slopes", fit_slopes(trials, m.runs));
        status = report_save(o, m.runs, &CONSOLE);
        for (size_t i = 0; i < json_array_size(m.runs); i++) { /* these are for the report alone */
            json_object_del(json_array_get(m.runs, i), "memory_profile");
            json_object_del(json_array_get(m.runs, i), "metrics");
        }
    }
    json_decref(m.runs);
    json_decref(m.notes);
    return status;
}
