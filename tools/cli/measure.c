#include <math.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/cli.h"
#include "tools/cli/measure/measure.h"

#define LEAST_WIDTH 6 /* of a column */
#define GAP 2

typedef enum {
    ALWAYS,
    IF_ANY, /* run has a figure other than 0 */
    IN_SWEEPS,
    WITH_RANKS,
    FOR_LANGUAGE,
    FOR_CLASSES,
    IF_PRESENT
} Showing;

typedef struct {
    const char *group, *title; /* a group's name is on its first column */
    double (*value)(const json_t *run, const char *key);
    const char *key, *format;
    Showing showing;
} Column;

static double bytes_of(const json_t *run, const char *key)
{
    if (text_equal(key, "arena"))
        return run_bytes(run, "activations") + run_bytes(run, "workspace") + run_bytes(run, "padding");
    return text_equal(key, "state") ? run_bytes(run, "planned") - bytes_of(run, "arena")
                                    : run_bytes(run, key);
}

static double per_parameter(const json_t *run, const char *key)
{
    return bytes_of(run, key) / run_number(run, "parameters");
}

static double mebibytes(const json_t *run, const char *key)
{
    return bytes_of(run, key) / MIB;
}

static double percent_off_measured(const json_t *run, const char *key)
{
    return 100 * (run_bytes(run, key) / run_bytes(run, "measured") - 1);
}

static double percent_gained(const json_t *run, const char *key)
{
    return 100 * (1 - run_number(run, key) / run_number(run, "eval_loss_before"));
}

static double percent(const json_t *run, const char *key)
{
    return 100 * run_number(run, key);
}

static double run_mebibytes(const json_t *run, const char *key)
{
    return run_number(run, key) / MIB;
}

static const Column COLUMNS[] = {
    {NULL, "ranks", run_number, "ranks", "%.0f", WITH_RANKS},
    {"planned bytes a parameter", "weights", per_parameter, "weights", "%.2f"},
    {NULL, "master", per_parameter, "master", "%.2f"},
    {NULL, "grads", per_parameter, "gradients", "%.2f"},
    {NULL, "optim", per_parameter, "optimizer", "%.2f"},
    {NULL, "state", per_parameter, "state", "%.2f"},
    {NULL, "arena", per_parameter, "arena", "%.2f"},
    {NULL, "host", per_parameter, "host", "%.2f", IF_ANY},
    {"planned MiB", "state", mebibytes, "state", "%.1f", IN_SWEEPS},
    {NULL, "arena", mebibytes, "arena", "%.1f", IN_SWEEPS},
    {"peak MiB", "predicted", mebibytes, "predicted", "%.1f"},
    {NULL, "measured", mebibytes, "measured", "%.1f"},
    {NULL, "off by", percent_off_measured, "predicted", "%+.1f%%"},
    {NULL, "sent MiB", run_mebibytes, "exchanged_bytes", "%.1f", WITH_RANKS},
    {NULL, "tokens/s", run_number, "tokens_per_second", "%.1f", FOR_LANGUAGE},
    {NULL, "examples/s", run_number, "examples_per_second", "%.1f", FOR_CLASSES},
    {NULL, "loss", run_number, "loss", "%.4f"},
    {"held-out loss", "before", run_number, "eval_loss_before", "%.4f", IF_ANY},
    {NULL, "after", run_number, "eval_loss", "%.4f", IF_ANY},
    {NULL, "gain", percent_gained, "eval_loss", "%.2f%%", IF_ANY},
    {"accuracy", "before", percent, "eval_accuracy_before", "%.2f%%", IF_PRESENT},
    {NULL, "after", percent, "eval_accuracy", "%.2f%%", IF_PRESENT},
};

typedef struct {
    FILE *to;
    const Design *design;
    const json_t *runs;
    int method_width, varied_width;
    int widths[COUNT_OF(COLUMNS)]; /* with the gap before; 0 for a column that is not shown */
} Table;

static Path figure(const char *format, double value)
{
    return isfinite(value) ? path_format(format, value) : path_format("-");
}

static bool has_ranks(const json_t *runs)
{
    for (size_t i = 0; i < json_array_size(runs); i++)
        if (run_number(json_array_get(runs, i), "ranks") > 1)
            return true;
    return false;
}

static int column_width(const Table *table, const Column *column)
{
    bool shown = column->showing == ALWAYS || (column->showing == WITH_RANKS && has_ranks(table->runs)) ||
                 (column->showing == IN_SWEEPS && table->design->common.origin.sweep != UNSET) ||
                 column->showing == (table->design->task == TASK_LANGUAGE ? FOR_LANGUAGE : FOR_CLASSES);
    size_t width = MAX(strlen(column->title), LEAST_WIDTH);
    for (size_t i = 0; i < json_array_size(table->runs); i++) {
        double value = column->value(json_array_get(table->runs, i), column->key);
        width = MAX(width, strlen(figure(column->format, value).text));
        shown |= column->showing == IF_ANY && fabs(value) > 0;
        shown |= column->showing == IF_PRESENT && isfinite(value);
    }
    return shown ? GAP + (int)width : 0;
}

static Table lay_out(const Design *design, const json_t *runs)
{
    Table table = {design->common.json ? stderr : stdout, design, runs, (int)strlen("method"),
                   design->varied ? GAP + (int)strlen(design->varied) : 0};
    for (int64_t i = 0; i < design->rows.count; i++)
        table.method_width = MAX(table.method_width, (int)strlen(design->rows.items[i].method));
    for (int i = 0; i < COUNT_OF(COLUMNS); i++)
        table.widths[i] = column_width(&table, &COLUMNS[i]);
    return table;
}

/* The value of an option or of a run's key, if all the runs that have one agree; or null. */
static const json_t *shared_value(const json_t *runs, const char *key)
{
    const json_t *shared = NULL;
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i), *value = json_member(run, key);
        if (!value)
            value = json_member(json_member(run, "options"), key);
        if (shared && value && !json_equal(shared, value))
            return NULL;
        shared = value ? value : shared;
    }
    return shared;
}

static const json_t *first_planned(const json_t *runs)
{
    size_t index = 0;
    while (index < json_array_size(runs) && !json_member(json_array_get(runs, index), "options"))
        index++;
    return json_array_get(runs, index);
}

static void print_setting(const Table *table)
{
    const Options *o = &table->design->common;
    const json_t *runs = table->runs, *random = shared_value(runs, "random_weights"),
                 *device = shared_value(runs, "device"), *batch = shared_value(runs, "batch-size"),
                 *steps = shared_value(runs, "steps");
    const json_t *size =
        shared_value(runs, table->design->task == TASK_IMAGE_CLASSES ? "image_shape" : "seq-len");
    const json_t *planned = first_planned(runs);
    fputs("model    ", table->to);
    print_plain(table->to, o->model);
    fprintf(table->to, "%s\ndata     ", json_is_true(random) ? ", with random weights" : "");
    print_plain(table->to, o->origin.data == UNSET ? "made up" : o->data.name);
    if (batch && size && planned)
        fprintf(table->to, ", %s%s",
                o->origin.data != UNSET && table->design->task != TASK_IMAGE_CLASSES ? "at most " : "",
                batch_text(planned, json_number_value(batch)).text);
    if (steps)
        fprintf(table->to, ", %lld step%s", json_integer_value(steps),
                json_integer_value(steps) == 1 ? "" : "s");
    if (device)
        fprintf(table->to, "\ndevice   %s", json_string_value(device));
    fputs("\n\n", table->to);
}

static void print_titles(const Table *table)
{
    int at = 0, edge = table->method_width + table->varied_width;
    for (int i = 0; i < COUNT_OF(COLUMNS); edge += table->widths[i++]) {
        int start = edge + table->widths[i] - (int)strlen(COLUMNS[i].title);
        if (COLUMNS[i].group && table->widths[i])
            at += fprintf(table->to, "%*s%s", MAX(start - at, GAP), "", COLUMNS[i].group);
    }
    fprintf(table->to, "\n%-*s%*s", table->method_width, "method", table->varied_width,
            table->design->varied ? table->design->varied : "");
    for (int i = 0; i < COUNT_OF(COLUMNS); i++)
        if (table->widths[i])
            fprintf(table->to, "%*s", table->widths[i], COLUMNS[i].title);
    fputc('\n', table->to);
}

static void print_method(const Table *table, const char *method)
{
    print_plain(table->to, method);
    fprintf(table->to, "%*s", MAX(table->method_width - (int)strlen(method), 0), "");
}

/* A run that did not finish shows what was planned, and then the reason. */
static void print_run(const Table *table, const Row *row, const json_t *run)
{
    const char *error = json_string_value(json_member(run, "error"));
    print_method(table, row->method);
    if (table->design->varied)
        fprintf(table->to, "%*lld", table->varied_width, (long long)row->value);
    for (int i = 0; i < COUNT_OF(COLUMNS); i++) {
        double value = COLUMNS[i].value(run, COLUMNS[i].key);
        if (error && !isfinite(value))
            break;
        if (table->widths[i])
            fprintf(table->to, "%*s", table->widths[i], figure(COLUMNS[i].format, value).text);
    }
    fputs(error ? "  " : "", table->to);
    print_prose(table->to, error ? error : "");
    fputc('\n', table->to);
}

static void print_slopes(const Table *table, const json_t *slopes)
{
    fprintf(table->to, "\nThe peak's slope against the parameters, in bytes a parameter:\n\n%-*s%10s%10s\n",
            table->method_width, "method", "planned", "measured");
    for (size_t i = 0; i < json_array_size(slopes); i++) {
        const json_t *slope = json_array_get(slopes, i);
        print_method(table, json_string_value(json_member(slope, "method")));
        fprintf(table->to, "%10s%10s\n", figure("%.3f", run_number(slope, "planned")).text,
                figure("%.3f", run_number(slope, "measured")).text);
    }
}

static void print_profiles(const Table *table)
{
    const Design *design = table->design;
    for (int64_t i = 0; i < design->rows.count; i++) {
        const json_t *run = json_array_get(table->runs, i);
        if (!json_member(run, "profile"))
            continue;
        fputc('\n', table->to);
        print_plain(table->to, design->rows.items[i].method);
        if (design->varied)
            fprintf(table->to, ", %s %lld", design->varied, (long long)design->rows.items[i].value);
        fputc('\n', table->to);
        print_profile(table->to, run, "step");
    }
}

static void print_result(const Design *design, const json_t *result)
{
    Table table = lay_out(design, json_member(result, "runs"));
    clear_status();
    print_setting(&table);
    print_titles(&table);
    for (int64_t i = 0; i < design->rows.count; i++)
        print_run(&table, &design->rows.items[i], json_array_get(table.runs, i));
    fputs(
        "\nThe state is weights, master, gradients and optimizer; the arena is activations and workspace.\n",
        table.to);
    if (has_ranks(table.runs))
        fputs("Batches, sizes and what is sent a step (as planned) are one rank's.\nThe measured peak is the "
              "largest rank's, and the speed is that of them all.\n",
              table.to);
    if (design->common.slope)
        print_slopes(&table, json_member(result, "slopes"));
    print_profiles(&table);
    if (design->common.json)
        print_json(result);
}

static void show_start(const char *label, int64_t index, int64_t count)
{
    show_status(true, "run %lld/%lld  %s", (long long)index + 1, (long long)count, label);
}

static void show_metric(const char *label, const json_t *metric, int64_t total_steps)
{
    bool held_out = json_object_get(metric, "eval_loss") != NULL;
    show_status(false, "%s  step %.0f/%lld  %sloss %.4f", label, run_number(metric, "step"),
                (long long)total_steps, held_out ? "held-out " : "",
                run_number(metric, held_out ? "eval_loss" : "loss"));
}

/* There is nothing to save, and the run in progress dies with this process. */
static void stop(int number)
{
    _exit(number == SIGINT ? STATUS_INTERRUPTED : STATUS_TERMINATED);
}

Status command_measure(const Options *options, Job **job)
{
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    Design design;
    json_t *result = NULL;
    Status status = design_create(options, &CONSOLE, &design);
    if (status == STATUS_OK)
        status = measure(&design, &(MeasureObserver){&CONSOLE, show_start, show_metric}, &result, job);
    if (result)
        print_result(&design, result);
    json_decref(result);
    design_free(&design);
    return status;
}
