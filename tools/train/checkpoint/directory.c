#include "tools/train/checkpoint/directory.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/train/stages/reference.h"

int64_t checkpoints_newest(const char *folder, int64_t step)
{
    Steps steps = checkpoint_steps(folder);
    int64_t newest = 0;
    for (int64_t i = 0; i < steps.count && steps.items[i] <= step; i++)
        newest = steps.items[i];
    free(steps.items);
    return newest;
}

/* One that cannot be read counts as lasting, and as not evaluated. */
static TrainState state_at(const char *folder, int64_t step)
{
    Checkpoint checkpoint;
    bool read = checkpoint_peek(checkpoint_path(folder, step).text, &checkpoint) == STATUS_OK;
    checkpoint_close(&checkpoint);
    return read ? checkpoint.state : (TrainState){.eval_loss = NAN};
}

int64_t checkpoints_best(const char *folder, int64_t step)
{
    Steps steps = checkpoint_steps(folder);
    int64_t best = 0;
    double lowest = INFINITY;
    for (int64_t i = 0; i < steps.count && steps.items[i] <= step; i++) {
        TrainState state = state_at(folder, steps.items[i]);
        if (!state.temporary && state.eval_loss < lowest) {
            best = steps.items[i];
            lowest = state.eval_loss;
        }
    }
    free(steps.items);
    return best;
}

typedef struct {
    const char *checkpoint;
    const Reporter *reporter;
} Sparing;

/* A user may have put an export or notes into a checkpoint. */
static Status spare_if_users(const void *context, const char *name)
{
    const Sparing *s = context;
    if (is_result_file(name) || text_equal(name, CHECKPOINT_FILE) || text_equal(name, CHECKSUMS_FILE) ||
        text_equal(name, STATE_FILE) || text_equal(name, BEST_FILE) || text_equal(name, REFERENCE_FILE))
        return STATUS_OK;
    Path folder = path_format("%s.kept", s->checkpoint), to = path_join(folder.text, name);
    if (path_exists(to.text))
        return FAIL("%s stays, since it holds your %s", s->checkpoint, name);
    TRY(folder_make(folder.text));
    report_note(s->reporter, "%s is being removed, so your %s is now in %s", s->checkpoint, name,
                folder.text);
    return path_move(path_join(s->checkpoint, name).text, to.text);
}

static Status discard(const char *checkpoint, const Reporter *reporter)
{
    Path draft = path_join(path_parent(checkpoint).text, RUN_DRAFT), bin = path_join(draft.text, ".bin");
    TRY(folder_each(checkpoint, spare_if_users, &(Sparing){checkpoint, reporter}));
    TRY(folder_make(draft.text));
    TRY(path_move(checkpoint, bin.text));
    return path_remove(bin.text);
}

static Status set_aside(const char *checkpoint, const char *ending, const Reporter *reporter)
{
    Path aside = path_format("%s%s", checkpoint, ending);
    if (path_exists(aside.text))
        TRY(discard(aside.text, reporter));
    report_note(reporter, "%s is now %s, which you may delete", checkpoint, aside.text);
    return path_move(checkpoint, aside.text);
}

Status checkpoints_set_aside(const char *folder, int64_t step, const char *ending, const Reporter *reporter)
{
    Steps steps = checkpoint_steps(folder);
    Status status = STATUS_OK;
    for (int64_t i = steps.count - 1; status == STATUS_OK && i >= 0 && steps.items[i] > step; i--)
        status = set_aside(checkpoint_path(folder, steps.items[i]).text, ending, reporter);
    free(steps.items);
    return status;
}

Status checkpoints_add(Output *output, json_t *fingerprint, const TrainState *state, const char *folder,
                       int64_t last_own)
{
    Path draft = checkpoint_path(path_join(folder, RUN_DRAFT).text, state->step);
    TRY(folder_make(draft.text));
    Status status = checkpoint_write(output, fingerprint, state, draft.text);
    if (status == STATUS_OK)
        status = checkpoints_set_aside(folder, last_own, REPLACED_ENDING, output->folder.reporter);
    if (status == STATUS_OK)
        status = path_move(draft.text, checkpoint_path(folder, state->step).text);
    if (status == STATUS_OK)
        return path_sync(folder);
    path_remove(draft.text);
    return status;
}

static Status discard_if_replaced(const void *context, const char *name)
{
    const OutFolder *out = context;
    Path path = out_path(out, name);
    bool is_replaced = checkpoint_step_in_name(name, REPLACED_ENDING) && is_checkpoint(path.text);
    return is_replaced ? discard(path.text, out->reporter) : STATUS_OK;
}

typedef struct {
    int64_t last, lasting; /* none after that step, and so many of the newest lasting ones */
    int64_t also[2];       /* and those of these steps */
    bool temporary;
} Keeping;

static Status keep_only(const OutFolder *out, Keeping keep)
{
    const char *folder = out->path.text;
    Steps steps = checkpoint_steps(folder);
    Status status = STATUS_OK;
    for (int64_t i = steps.count - 1; status == STATUS_OK && i >= 0; i--) {
        int64_t step = steps.items[i];
        Path path = checkpoint_path(folder, step);
        bool kept =
            step <= keep.last && (state_at(folder, step).temporary ? keep.temporary : keep.lasting-- > 0);
        if (!kept && step != keep.also[0] && step != keep.also[1] && is_checkpoint(path.text))
            status = discard(path.text, out->reporter);
    }
    free(steps.items);
    TRY(status);
    return folder_each(folder, discard_if_replaced, out);
}

Status checkpoints_prune(const OutFolder *out, int64_t count)
{
    int64_t newest = checkpoints_newest(out->path.text, INT64_MAX);
    return keep_only(out, (Keeping){newest, count, {newest, checkpoints_best(out->path.text, newest)}});
}

Status checkpoints_finish(const OutFolder *out, int64_t last_own, bool complete)
{
    Status status = keep_only(out, (Keeping){last_own, INT64_MAX, .temporary = !complete});
    rmdir(out_draft_folder(out).text);
    return status;
}
