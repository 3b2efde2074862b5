#include <math.h>
#include <poll.h>

#include "tools/cli/cli.h"
#include "tools/cli/relay.h"
#include "tools/cli/signals.h"
#include "tools/train/checkpoint/shelf.h"
#include "tools/train/result/profile_trace.h"
#include "tools/train/result/owned.h"
#include "data/size_text.h"
#include "tools/train/trainer.h"
#include "tools/report/report.h"

typedef struct {
    const Job *job;
    Timing timed;
    int64_t steps;
    bool warm; /* the first step, which also paged the memory in, has been left out */
} Progress;

static void print_start(void *context, DatasetCounts data, int64_t total_steps)
{
    const Progress *progress = context;
    FILE *to = table_stream(progress->job);
    poll(&(struct pollfd){fileno(to), POLLOUT}, 1, -1); /* while a signal can still end the wait */
    defer_signals();
    print_data_size(to, data, progress->job->source.classes);
    fprintf(to, "; %lld step%s\n", (long long)total_steps, total_steps == 1 ? "" : "s");
    print_lost_targets(to, progress->job);
    clear_status();
    relay_start();
}

static void print_step(void *context, const StepResult *step)
{
    Progress *p = context;
    if (p->steps == 1 && !p->warm)
        *p = (Progress){p->job, .warm = true};
    timing_add(&p->timed, step);
    p->steps++;
    long long left = llround(p->timed.seconds / (double)p->steps * (double)(step->total_steps - step->step));
    Device *device = p->job->device;
    bool classifies = config_classifies(&p->job->source.config);
    show_status(step->step == step->total_steps,
                "step %lld/%lld  loss %.4f  %.*f %s/s  %lld:%02lld:%02lld left  peak %s%s",
                (long long)step->step, (long long)step->total_steps, step->loss, classifies,
                (classifies ? p->timed.targets : p->timed.tokens) / p->timed.seconds,
                classifies ? "examples" : "tokens", left / 3600, left / 60 % 60, left % 60,
                size_text(device->table->peak_bytes(device)).text,
                step->skipped ? "  skipped: fp16 overflow" : "");
}

static void print_evaluation(void *context, int64_t step, const Evaluation *e)
{
    (void)context;
    Path accuracy = e->classified ? path_format("  accuracy %.2f%%", 100 * e->accuracy) : (Path){""};
    show_status(true, "step %lld  held-out loss %.4f%s", (long long)step, e->loss, accuracy.text);
}

static void print_checkpoint(void *context, const char *folder)
{
    (void)context;
    show_status(true, "saved %s", folder);
}

static void print_place(const Job *job, const char *lead, const char *path)
{
    FILE *to = table_stream(job);
    fputs(lead, to);
    print_plain(to, path);
    fputc('\n', to);
}

static void repeat_warnings(const json_t *warnings)
{
    if (json_array_size(warnings) > 0)
        print_message("", "\nThe warnings of this run:");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        if (json_is_string(json_array_get(warnings, i)))
            print_message("warning: ", json_string_value(json_array_get(warnings, i)));
}

static void print_result(const Job *job, const TrainResult *result)
{
    const char *what = job->compiled->model.recipe.lora ? "adapter" : "model", *out = job->options.out;
    const char *lead =
        result->was_finished ? "This run has finished already: the %s is in " : "Saved the %s in ";
    print_place(job, path_format(lead, what).text, out);
    json_int_t best = json_integer_value(json_member(result->summary, "best_step"));
    if (best > 0)
        print_place(job, "The checkpoint with the lowest held-out loss is ", shelf_path(out, best).text);
    if (!result->was_finished) {
        print_memory_table(job, &result->measured);
        print_profile(table_stream(job), result->summary, "step");
    }
    Path trace = path_join(out, owned_name(out, TRACE_FILE).text);
    if (job->profile && is_file(trace.text))
        print_place(job, "The trace, which Perfetto opens, is in ", trace.text);
    Path report = owned_name(out, REPORT_FILE);
    if (!text_equal(report.text, REPORT_FILE))
        print_place(job, "Your " REPORT_FILE " stays, and the run's is ", path_join(out, report.text).text);
    repeat_warnings(json_member(result->summary, "warnings"));
    if (job->options.json)
        print_json(result->summary);
}

Status command_train(Job *job)
{
    TRY(job_plan(job, (GenerationSize){0}));
    print_plan(job);
    Progress progress = {job};
    TrainObserver observer = {print_start, print_step,       print_evaluation,
                              &progress,   print_checkpoint, deferred_signal};
    TrainResult result;
    Status status = job_train(job, &observer, &result);
    if (!wait_for_reader() && status == STATUS_OK) {
        status_describe("stopped; the result is in %s", job->options.out);
        status = deferred_signal();
    }
    if (status == STATUS_OK && job_leads(job))
        print_result(job, &result);
    json_decref(result.summary);
    return status;
}
