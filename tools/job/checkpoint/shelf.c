#include "tools/job/checkpoint/shelf.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "checkpoint-"
#define SET_ASIDE ".damaged"

Path shelf_path(const char *folder, int64_t step)
{
    return path_join(folder, path_format(PREFIX "%lld", (long long)step).text);
}

static Path out_path(const Job *job, int64_t step)
{
    return shelf_path(job->options.out.text, step);
}

/* Of the name checkpoint-STEP with this `ending`; or 0. */
static int64_t step_in_name(const char *name, const char *ending)
{
    long long step = text_starts_with(name, PREFIX) ? strtoll(name + strlen(PREFIX), NULL, 10) : 0;
    return step > 0 && text_equal(name, path_format(PREFIX "%lld%s", step, ending).text) ? step : 0;
}

bool shelf_has_name(const char *name)
{
    return step_in_name(name, "") || step_in_name(name, SET_ASIDE);
}

static Status add_step(const void *context, const char *name)
{
    Steps *steps = *(Steps *const *)context;
    int64_t step = step_in_name(name, "");
    if (step > 0)
        ARRAY_PUSH(steps, step);
    return STATUS_OK;
}

static int by_step(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

Steps shelf_list(const char *folder)
{
    Steps steps = {0}, *found = &steps;
    folder_each(folder, add_step, &found);
    if (steps.count > 0)
        qsort(steps.items, steps.count, sizeof *steps.items, by_step);
    return steps;
}

int64_t shelf_newest(const Job *job, int64_t step)
{
    Steps steps = shelf_list(job->options.out.text);
    int64_t newest = 0;
    for (int64_t i = 0; i < steps.count && steps.items[i] <= step; i++)
        newest = steps.items[i];
    free(steps.items);
    return newest;
}

int64_t shelf_best(const Job *job)
{
    Steps steps = shelf_list(job->options.out.text);
    int64_t best = 0;
    double lowest = INFINITY;
    for (int64_t i = 0; i < steps.count; i++) {
        Checkpoint checkpoint;
        if (checkpoint_peek(out_path(job, steps.items[i]).text, &checkpoint) == STATUS_OK &&
            checkpoint.state.eval_loss < lowest) {
            best = steps.items[i];
            lowest = checkpoint.state.eval_loss;
        }
        checkpoint_close(&checkpoint);
    }
    free(steps.items);
    return best;
}

bool shelf_is_ours(const char *checkpoint)
{
    return is_file(path_join(checkpoint, CHECKPOINT_FILE).text) ||
           is_file(path_join(checkpoint, STATE_FILE).text);
}

Status shelf_save(const Job *job, const Output *output, json_t *identity, const TrainState *state)
{
    Path draft = shelf_path(output_draft(job, "").text, state->step);
    TRY(folder_make(draft.text));
    Status status = checkpoint_write(job, output, identity, state, draft.text);
    if (status == STATUS_OK)
        status = path_move(draft.text, out_path(job, state->step).text);
    if (status == STATUS_OK)
        return path_sync(job->options.out.text);
    path_remove(draft.text);
    return status;
}

static Status discard(const Job *job, int64_t step)
{
    Path bin = output_draft(job, "discarded");
    TRY(path_move(out_path(job, step).text, bin.text));
    return path_remove(bin.text);
}

static Status set_aside(const Job *job, int64_t step)
{
    Path path = out_path(job, step), aside = path_format("%s" SET_ASIDE, path.text);
    TRY(path_remove(aside.text));
    report_note(job->reporter, "%s is now %s, which you may delete", path.text, aside.text);
    return path_move(path.text, aside.text);
}

Status shelf_prune(const Job *job)
{
    Steps steps = shelf_list(job->options.out.text);
    int64_t old = steps.count - job->options.keep_checkpoints.integer, best = old > 0 ? shelf_best(job) : 0;
    Status status = STATUS_OK;
    for (int64_t i = 0; status == STATUS_OK && i < old; i++)
        if (steps.items[i] != best && shelf_is_ours(out_path(job, steps.items[i]).text))
            status = discard(job, steps.items[i]);
    free(steps.items);
    return status;
}

Status shelf_clear_after(const Job *job, int64_t step, bool damaged)
{
    for (int64_t newest; (newest = shelf_newest(job, INT64_MAX)) > step;)
        TRY(damaged ? set_aside(job, newest) : discard(job, newest));
    return STATUS_OK;
}
