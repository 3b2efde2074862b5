#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "tools/cli/commands.h"
#include "tools/cli/measure/trials.h"

typedef enum {
    ALWAYS,
    IF_NONZERO, /* in any run */
    IF_PRESENT, /* the key, in any run */
    IN_SWEEPS,
    WITH_RANKS
} Showing;

typedef enum { AS_IS, PERCENT, MEBIBYTES, PER_PARAMETER } Unit;

typedef struct {
    const char *group, *title; /* a group's name is on its first column */
    const char *key;           /* for run_value() */
    const char *format;
    Unit unit;
    Showing showing;
} Column;

static const Column COLUMNS[] = {
    {NULL, "ranks", "ranks", "%.0f", AS_IS, WITH_RANKS},
    {"planned bytes per parameter", "weights", "weights", "%.2f", PER_PARAMETER},
    {NULL, "master", "master", "%.2f", PER_PARAMETER},
    {NULL, "grads", "gradients", "%.2f", PER_PARAMETER},
    {NULL, "optim", "optimizer", "%.2f", PER_PARAMETER},
    {NULL, "state", "state", "%.2f", PER_PARAMETER},
    {NULL, "arena", "arena", "%.2f", PER_PARAMETER},
    {NULL, "host", "host", "%.2f", PER_PARAMETER, IF_NONZERO},
    {NULL, "disk", "disk", "%.2f", PER_PARAMETER, IF_NONZERO},
    {"planned MiB", "state", "state", "%.1f", MEBIBYTES, IN_SWEEPS},
    {NULL, "arena", "arena", "%.1f", MEBIBYTES, IN_SWEEPS},
    {"peak MiB", "predicted", "predicted", "%.1f", MEBIBYTES},
    {NULL, "measured", "measured", "%.1f", MEBIBYTES},
    {NULL, "off by", "off by", "%+.1f%%", PERCENT},
    {NULL, "sent MiB", "exchanged_bytes", "%.1f", MEBIBYTES, WITH_RANKS},
    {NULL, "tokens/s", "tokens_per_second", "%.1f", AS_IS, IF_PRESENT},
    {NULL, "examples/s", "examples_per_second", "%.1f", AS_IS, IF_PRESENT},
    {NULL, "loss", "loss", "%.4f", AS_IS},
    {"held-out loss", "before", "eval_loss_before", "%.4f", AS_IS, IF_NONZERO},
    {NULL, "after", "eval_loss", "%.4f", AS_IS, IF_NONZERO},
    {NULL, "gain", "gain", "%.2f%%", PERCENT, IF_NONZERO},
    {"accuracy", "before", "eval_accuracy_before", "%.2f%%", PERCENT, IF_PRESENT},
    {NULL, "after", "eval_accuracy", "%.2f%%", PERCENT, IF_PRESENT},
    {"reward", "accuracy", "eval_reward_accuracy", "%.2f%%", PERCENT, IF_PRESENT},
};

/* A number of the run or of its "memory", or one that follows from them; NAN if it has none. */
static double run_value(const json_t *run, const char *key)
{
    if (text_equal(key, "arena"))
        return run_value(run, "activations") + run_value(run, "workspace") + run_value(run, "padding");
    if (text_equal(key, "state"))
        return run_value(run, "planned") - run_value(run, "arena");
    if (text_equal(key, "off by"))
        return run_value(run, "predicted") / run_value(run, "measured") - 1;
    if (text_equal(key, "gain"))
        return 1 - run_value(run, "eval_loss") / run_value(run, "eval_loss_before");
    return number_in(json_member(run, key) ? run : json_member(run, "memory"), key);
}

static double column_value(const Column *column, const json_t *run)
{
    double divisors[] = {
        [AS_IS] = 1, [PERCENT] = 0.01, [MEBIBYTES] = MIB, [PER_PARAMETER] = number_in(run, "parameters")};
    return run_value(run, column->key) / divisors[column->unit];
}

static bool has_ranks(const json_t *runs)
{
    for (size_t i = 0; i < json_array_size(runs); i++)
        if (number_in(json_array_get(runs, i), "ranks") > 1)
            return true;
    return false;
}

static bool is_shown(const Column *column, const Options *o, const json_t *runs)
{
    const json_t *run;
    size_t i;
    json_array_foreach (runs, i, run)
        if ((column->showing == IF_NONZERO && fabs(column_value(column, run)) > 0) ||
            (column->showing == IF_PRESENT && json_object_get(run, column->key)))
            return true;
    return column->showing == ALWAYS || (column->showing == WITH_RANKS && has_ranks(runs)) ||
           (column->showing == IN_SWEEPS && o->sweep);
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

static void print_heading(FILE *to, const Options *o, const json_t *runs)
{
    const json_t *planned = NULL, *device = shared_value(runs, "device"),
                 *batch = shared_value(runs, "batch-size");
    for (size_t i = 0; i < json_array_size(runs) && !json_member(planned, "options"); i++)
        planned = json_array_get(runs, i);
    bool has_data = o->origin.data != UNSET, images = json_member(planned, "image_shape");
    json_int_t steps = json_integer_value(shared_value(runs, "steps"));
    Path data = path_format("%s", has_data ? o->data.name : "synthetic");
    if (batch && shared_value(runs, images ? "image_shape" : "seq-len"))
        ADD_TEXT(data, ", %s%s", has_data && !images ? "at most " : "",
                 batch_text(planned, json_number_value(batch)).text);
    if (steps)
        ADD_TEXT(data, ", %lld step%s", steps, plural(steps));
    print_line(to, "model    %s%s", o->model,
               json_is_true(shared_value(runs, "random_weights")) ? ", with random weights" : "");
    print_line(to, "data     %s", data.text);
    if (device)
        print_line(to, "device   %s", json_string_value(device));
    fputc('\n', to);
}

/* A run that did not finish shows what was planned, and then the reason. */
static void add_run(Table *table, const Trials *trials, const json_t *run, const bool *shown)
{
    const char *error = text_in(run, "error");
    table_row(table, text_in(run, "method"));
    if (trials->varied)
        table_cell(table, RIGHT, path_format("%.0f", number_in(run, trials->varied)).text);
    for (int i = 0; i < COUNT_OF(COLUMNS); i++) {
        double value = column_value(&COLUMNS[i], run);
        if (error && !isfinite(value))
            break;
        if (shown[i])
            table_cell(table, RIGHT, isfinite(value) ? path_format(COLUMNS[i].format, value).text : "-");
    }
    if (error)
        table_cell(table, OVERFLOW, error);
}

static void print_runs(FILE *to, const Trials *trials, const json_t *runs)
{
    bool shown[COUNT_OF(COLUMNS)];
    Table table = {0};
    table_row(&table, "");
    if (trials->varied)
        table_cell(&table, RIGHT, "");
    for (int i = 0; i < COUNT_OF(COLUMNS); i++) {
        shown[i] = is_shown(&COLUMNS[i], &trials->common, runs);
        if (shown[i])
            table_cell(&table, OVERFLOW, COLUMNS[i].group ? COLUMNS[i].group : "");
    }
    table_row(&table, "method");
    if (trials->varied)
        table_cell(&table, RIGHT, trials->varied);
    for (int i = 0; i < COUNT_OF(COLUMNS); i++)
        if (shown[i])
            table_cell(&table, RIGHT, COLUMNS[i].title);
    for (size_t i = 0; i < json_array_size(runs); i++)
        add_run(&table, trials, json_array_get(runs, i), shown);
    table_print(&table, to, 0);
}

static void print_slopes(FILE *to, const json_t *slopes)
{
    fputs("\nThe peak's slope against the parameters, in bytes per parameter:\n\n", to);
    Table table = {0};
    table_row(&table, "method");
    table_titles(&table, "planned|measured");
    for (size_t i = 0; i < json_array_size(slopes); i++) {
        const json_t *slope = json_array_get(slopes, i);
        table_row(&table, text_in(slope, "method"));
        table_figure(&table, number_in(slope, "planned"), 3);
        table_figure(&table, number_in(slope, "measured"), 3);
    }
    table_print(&table, to, 0);
}

static void print_result(const Trials *trials, const json_t *result)
{
    const Options *o = &trials->common;
    const json_t *runs = json_member(result, "runs");
    FILE *to = text_stream(o);
    print_heading(to, o, runs);
    print_runs(to, trials, runs);
    fputs(
        "\nThe state is weights, master, gradients and optimizer; the arena is activations and workspace.\n",
        to);
    if (is_shown(&(Column){.key = "host", .showing = IF_NONZERO}, o, runs))
        fputs("What is offloaded is in neither: it is in host RAM, or on disk under --offload-dir.\n", to);
    if (has_ranks(runs))
        fputs("Batches, sizes and the planned traffic of a step are per rank.\nThe measured peak is the "
              "largest rank's, and the speed is the total.\n",
              to);
    if (o->slope)
        print_slopes(to, json_member(result, "slopes"));
    for (int64_t i = 0; i < trials->rows.count; i++) {
        if (!json_member(json_array_get(runs, i), "profile"))
            continue;
        fputc('\n', to);
        print_plain(to, trial_label(trials, i).text);
        print_profile(to, json_array_get(runs, i), "step");
    }
    if (o->json)
        print_json(result);
}

/* There is nothing to save, and the run in progress dies with this process. */
static void stop(int number)
{
    _exit(number == SIGINT ? STATUS_INTERRUPTED : STATUS_TERMINATED);
}

Status command_measure(const Options *options, Setup **setup)
{
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    Trials trials;
    json_t *result = NULL;
    Status status = trials_list(options, &trials);
    if (status == STATUS_OK)
        status = trials_run(&trials, &result, setup);
    if (result)
        print_result(&trials, result);
    json_decref(result);
    trials_free(&trials);
    return status;
}
