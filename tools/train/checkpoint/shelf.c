#include "tools/train/checkpoint/shelf.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/train/result/replace.h"

#define PREFIX "checkpoint-"
#define DAMAGED ".damaged"
#define REPLACED ".replaced"

Path shelf_path(const char *folder, int64_t step)
{
    return path_join(folder, path_format(PREFIX "%lld", (long long)step).text);
}

static Path out_path(const Job *job, int64_t step)
{
    return shelf_path(job->options.out, step);
}

/* Of the name checkpoint-STEP with this `ending`; or 0. */
static int64_t step_in_name(const char *name, const char *ending)
{
    long long step = text_starts_with(name, PREFIX) ? strtoll(name + strlen(PREFIX), NULL, 10) : 0;
    return step > 0 && text_equal(name, path_format(PREFIX "%lld%s", step, ending).text) ? step : 0;
}

bool shelf_has_name(const char *name)
{
    return step_in_name(name, "") || step_in_name(name, DAMAGED) || step_in_name(name, REPLACED);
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
    Steps steps = shelf_list(job->options.out);
    int64_t newest = 0;
    for (int64_t i = 0; i < steps.count && steps.items[i] <= step; i++)
        newest = steps.items[i];
    free(steps.items);
    return newest;
}

/* One that cannot be read counts as lasting, and as not evaluated. */
static TrainState state_at(const Job *job, int64_t step)
{
    Checkpoint checkpoint;
    bool read = checkpoint_peek(out_path(job, step).text, &checkpoint) == STATUS_OK;
    checkpoint_close(&checkpoint);
    return read ? checkpoint.state : (TrainState){.eval_loss = NAN};
}

int64_t shelf_best(const Job *job, int64_t step)
{
    Steps steps = shelf_list(job->options.out);
    int64_t best = 0;
    double lowest = INFINITY;
    for (int64_t i = 0; i < steps.count && steps.items[i] <= step; i++) {
        TrainState state = state_at(job, steps.items[i]);
        if (!state.temporary && state.eval_loss < lowest) {
            best = steps.items[i];
            lowest = state.eval_loss;
        }
    }
    free(steps.items);
    return best;
}

bool shelf_is_ours(const char *checkpoint)
{
    return is_file(path_join(checkpoint, CHECKPOINT_FILE).text) ||
           is_file(path_join(checkpoint, STATE_FILE).text);
}

typedef struct {
    const Job *job;
    const char *checkpoint;
} Sparing;

/* A user may have put an export or notes into a checkpoint. */
static Status spare_if_users(const void *context, const char *name)
{
    const Sparing *s = context;
    if (is_result_file(name) || text_equal(name, CHECKPOINT_FILE) || text_equal(name, CHECKSUMS_FILE) ||
        text_equal(name, STATE_FILE))
        return STATUS_OK;
    Path folder = path_format("%s.kept", s->checkpoint), to = path_join(folder.text, name);
    if (path_exists(to.text))
        return FAIL("%s stays, since it holds your %s", s->checkpoint, name);
    TRY(folder_make(folder.text));
    report_note(s->job->reporter, "%s is being removed, so your %s is now in %s", s->checkpoint, name,
                folder.text);
    return path_move(path_join(s->checkpoint, name).text, to.text);
}

static Status discard(const Job *job, const char *checkpoint)
{
    Path draft = path_join(path_parent(checkpoint).text, DRAFT_FOLDER), bin = path_join(draft.text, ".bin");
    TRY(folder_each(checkpoint, spare_if_users, &(Sparing){job, checkpoint}));
    TRY(folder_make(draft.text));
    TRY(path_move(checkpoint, bin.text));
    return path_remove(bin.text);
}

static Status set_aside(const Job *job, const char *checkpoint, const char *ending)
{
    Path aside = path_format("%s%s", checkpoint, ending);
    if (path_exists(aside.text))
        TRY(discard(job, aside.text));
    report_note(job->reporter, "%s is now %s, which you may delete", checkpoint, aside.text);
    return path_move(checkpoint, aside.text);
}

static Status set_aside_after(const Job *job, const char *folder, int64_t step, const char *ending)
{
    Steps steps = shelf_list(folder);
    Status status = STATUS_OK;
    for (int64_t i = steps.count - 1; status == STATUS_OK && i >= 0 && steps.items[i] > step; i--)
        status = set_aside(job, shelf_path(folder, steps.items[i]).text, ending);
    free(steps.items);
    return status;
}

Status shelf_set_damaged_aside(const Job *job, int64_t step)
{
    return set_aside_after(job, job->options.out, step, DAMAGED);
}

Status shelf_save(const Job *job, Output *output, json_t *identity, const TrainState *state,
                  const char *folder, int64_t last_own)
{
    Path draft = shelf_path(path_join(folder, DRAFT_FOLDER).text, state->step);
    TRY(folder_make(draft.text));
    Status status = checkpoint_write(job, output, identity, state, draft.text);
    if (status == STATUS_OK)
        status = set_aside_after(job, folder, last_own, REPLACED);
    if (status == STATUS_OK)
        status = path_move(draft.text, shelf_path(folder, state->step).text);
    if (status == STATUS_OK)
        return path_sync(folder);
    path_remove(draft.text);
    return status;
}

static Status discard_if_replaced(const void *context, const char *name)
{
    const Job *job = context;
    Path path = path_join(job->options.out, name);
    return step_in_name(name, REPLACED) && shelf_is_ours(path.text) ? discard(job, path.text) : STATUS_OK;
}

typedef struct {
    int64_t last, lasting; /* none after that step, and so many of the newest lasting ones */
    int64_t also[2];       /* and those of these steps */
    bool temporary;
} Keeping;

static Status keep_only(const Job *job, Keeping keep)
{
    Steps steps = shelf_list(job->options.out);
    Status status = STATUS_OK;
    for (int64_t i = steps.count - 1; status == STATUS_OK && i >= 0; i--) {
        int64_t step = steps.items[i];
        bool kept =
            step <= keep.last && (state_at(job, step).temporary ? keep.temporary : keep.lasting-- > 0);
        if (!kept && step != keep.also[0] && step != keep.also[1] && shelf_is_ours(out_path(job, step).text))
            status = discard(job, out_path(job, step).text);
    }
    free(steps.items);
    TRY(status);
    return folder_each(job->options.out, discard_if_replaced, job);
}

Status shelf_prune(const Job *job)
{
    int64_t newest = shelf_newest(job, INT64_MAX);
    return keep_only(
        job, (Keeping){newest, job->options.keep_checkpoints, {newest, shelf_best(job, newest)}});
}

Status shelf_finish(const Job *job, int64_t last_own, bool complete)
{
    Status status = keep_only(job, (Keeping){last_own, INT64_MAX, .temporary = !complete});
    rmdir(output_draft(job, "").text);
    return status;
}
