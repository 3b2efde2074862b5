#include "tools/train/checkpoint/start.h"

#include <math.h>
#include <stdlib.h>

#include "tools/train/checkpoint/identity.h"
#include "tools/train/checkpoint/shelf.h"
#include "tools/train/stages/ranks.h"
#include "tools/train/result/replace.h"
#include "data/size_text.h"

#define SPARE_BYTES (32 * MIB) /* for a result's small files, and the logs */

/* Opens the newest of a folder's checkpoints that is whole. */
static Status open_newest(const Job *job, const char *folder, Steps steps, Checkpoint *checkpoint)
{
    for (int64_t i = steps.count - 1; i >= 0; i--) {
        Path path = shelf_path(folder, steps.items[i]);
        Status status = checkpoint_open(path.text, checkpoint);
        if (status == STATUS_OK && checkpoint->state.step != steps.items[i])
            status = FAIL("%s holds step %lld", path.text, (long long)checkpoint->state.step);
        if (status == STATUS_OK || checkpoint->is_newer)
            return status;
        checkpoint_close(checkpoint);
        if (i > 0)
            report_note(job->reporter, "%s; trying the checkpoint before it", status_message());
    }
    return FAIL("%s\n%s has no whole checkpoint; copy one there again, or start over with --overwrite and no "
                "--resume",
                status_message(), folder);
}

/* `folder` is a checkpoint, or a run's folder of them. */
static Status open_checkpoint(const Job *job, const char *folder, bool newest, Checkpoint *checkpoint)
{
    if (!newest && shelf_is_ours(folder)) {
        Status status = checkpoint_open(folder, checkpoint);
        return status == STATUS_OK || checkpoint->is_newer
                   ? status
                   : FAIL("%s\nCopy this checkpoint again, or resume from another", status_message());
    }
    Steps steps = shelf_list(folder);
    Status status =
        steps.count > 0 ? open_newest(job, folder, steps, checkpoint)
        : is_folder(folder)
            ? FAIL("%s: it has no " CHECKPOINT_FILE "; give --resume-from a checkpoint-STEP folder that heft "
                   "saved, or start a new run from this one with --model",
                   folder)
            : FAIL("%s: no such folder; give --resume-from a checkpoint-STEP folder", folder);
    free(steps.items);
    return status;
}

static Status resume(Job *job, json_t *identity, const char *folder, Start *start)
{
    Checkpoint *checkpoint = &start->checkpoint;
    TRY(open_checkpoint(job, folder, start->from_newest, checkpoint));
    const char *path = checkpoint->folder.text;
    if (identity_compare(job, identity, checkpoint->json) != STATUS_OK)
        return FAIL(
            "cannot resume %s: %s\nResume with what it had; or start a new run, from its weights with "
            "--model %s%s and another --out, or from the beginning with --overwrite and no resuming",
            path, status_message(), path,
            job->options.from_scratch
                ? path_format(" --method %s, no --from-scratch", job->options.method.text).text
                : "");
    if (same_file(path, shelf_path(job->options.out, checkpoint->state.step).text))
        start->kept_step = checkpoint->state.step;
    return STATUS_OK;
}

/* Fails with the reason, unless the result in --out is this run's. */
static Status check_finished(Job *job, json_t *identity, const json_t *summary)
{
    TRY(identity_compare(job, identity, summary));
    if (!json_equal(json_object_get(summary, "steps"), json_object_get(identity, "steps")))
        return FAIL("it is of fewer --steps, and its run saved no checkpoint to go on from");
    if (!is_file(path_join(job->options.out, trained_file(job)).text))
        return FAIL("its %s is missing", trained_file(job));
    return STATUS_OK;
}

/* A result of another run is in the way only where nothing shows that the user wants it replaced. */
static Status find_finished(Job *job, json_t *identity, bool may_replace, Start *start)
{
    const char *out = job->options.out;
    Path path = path_join(out, SUMMARY_FILE);
    if (!is_file(path.text))
        return STATUS_OK;
    json_t *summary = NULL;
    if (identity_read_summary(path.text, &summary) == STATUS_OK &&
        check_finished(job, identity, summary) == STATUS_OK) {
        json_decref(summary);
        start->finished = true;
        return json_read_object(path.text, &start->summary); /* as it was written */
    }
    json_decref(summary);
    return may_replace
               ? STATUS_OK
               : FAIL("%s already holds a result, and %s\nChoose another --out, with --model %s to go on "
                      "from its weights; or add --overwrite to replace it",
                      out, status_message(), out);
}

static Status choose(Job *job, json_t *identity, Start *start)
{
    const Options *o = &job->options;
    if (o->resume) {
        start->from_newest = shelf_newest(job, INT64_MAX) > 0;
        TRY(find_finished(job, identity, start->from_newest || o->overwrite, start));
    }
    if (start->finished)
        return STATUS_OK;
    if (start->from_newest || o->origin.resume_from != UNSET)
        return resume(job, identity, start->from_newest ? o->out : o->resume_from, start);
    if (o->resume)
        report_note(job->reporter, "%s has no checkpoint, so the run starts from the beginning", o->out);
    return STATUS_OK;
}

/* What rank 0 tells the others. */
typedef struct {
    bool finished, resumes;
    int64_t kept_step;
    Path folder;
    uint32_t seal; /* of the checkpoint's checksums, and so of all of it */
} Decision;

static Status read_seal(const char *folder, uint32_t *seal)
{
    int64_t size;
    return file_checksum(path_join(folder, CHECKSUMS_FILE).text, &size, seal);
}

static Status decide(Job *job, json_t *identity, Start *start, Decision *d)
{
    TRY(choose(job, identity, start));
    d->finished = start->finished;
    d->resumes = start->checkpoint.json != NULL;
    d->kept_step = start->kept_step;
    d->folder = start->checkpoint.folder;
    return d->resumes ? read_seal(d->folder.text, &d->seal) : STATUS_OK;
}

static Status open_same(const Decision *d, Checkpoint *checkpoint)
{
    uint32_t seal;
    TRY(checkpoint_open(d->folder.text, checkpoint));
    TRY(read_seal(d->folder.text, &seal));
    return seal == d->seal ? STATUS_OK : FAIL("it finds another checkpoint there");
}

static Status follow(const Job *job, const Decision *d, Start *start)
{
    start->finished = d->finished;
    start->kept_step = d->kept_step;
    if (!d->resumes || open_same(d, &start->checkpoint) == STATUS_OK)
        return STATUS_OK;
    return FAIL("rank %d cannot read %s, which rank 0 resumes: %s\nEvery host needs that checkpoint at that "
                "path; keep it on a file system that they share, or copy it to each",
                job->options.ranks.own, d->folder.text, status_message());
}

Status start_choose(Job *job, json_t *identity, Start *start)
{
    Decision decision = {0};
    TRY(ON_RANK_0(job, decide(job, identity, start, &decision)));
    TRY(peers_broadcast(job->peers, 0, &decision, sizeof decision));
    return lockstep_agree(job, job_leads(job) ? STATUS_OK : follow(job, &decision, start));
}

void start_close(Start *start)
{
    json_decref(start->summary);
    checkpoint_close(&start->checkpoint);
}

static Status check_checkpoint(const Job *job, const Start *start, int64_t step)
{
    const char *out = job->options.out;
    Path path = shelf_path(out, step);
    if (step <= start->kept_step)
        return STATUS_OK;
    if (!shelf_is_ours(path.text))
        return FAIL(
            "%s is no checkpoint of heft's, and is in the way of them; move it, or choose another --out",
            path.text);
    if (start->from_newest || job->options.overwrite)
        return STATUS_OK;
    return FAIL("%s already holds %s checkpoint (%s); give --resume to go on from it, add --overwrite to "
                "replace it, or choose another --out",
                out, start->kept_step ? "a later" : "a", path.text);
}

Status start_check_out(const Job *job, const Start *start)
{
    const char *out = job->options.out;
    if (same_file(start->checkpoint.folder.text, out))
        return FAIL("%s is the checkpoint that this run resumes, and writing there would replace or remove "
                    "it; choose another --out",
                    out);
    Steps steps = shelf_list(out);
    Status status = STATUS_OK;
    for (int64_t i = steps.count - 1; status == STATUS_OK && i >= 0; i--)
        status = check_checkpoint(job, start, steps.items[i]);
    free(steps.items);
    TRY(status);
    return replace_check(job, start->from_newest || job->options.overwrite);
}

/* The most that the folder will grow by. A new checkpoint is whole before an old one goes, and the result
 * comes after the last has gone. */
static double growth(const Job *job, int64_t present, int64_t saves, double each, double result)
{
    const Options *o = &job->options;
    bool has_best = job->data.held_out.dataset != NULL;
    int64_t kept = MIN(present + saves, o->keep_checkpoints + has_best);
    int64_t most = saves > 0 ? MIN(present + saves, kept + 1) : present;
    return fmax((double)(most - present) * each, (double)(kept - present) * each + result);
}

/* Of the tokenizer's files that are on this machine already. */
static int64_t tokenizer_bytes(const Job *job)
{
    int64_t bytes = 0;
    for (const char *const *name = TOKENIZER_FILES; *name; name++)
        bytes += MAX(file_bytes(path_join(job->source.base.folder.text, *name).text),
                     file_bytes(path_join(job->source.adapter.folder.text, *name).text));
    return bytes;
}

Status start_check_room(const Job *job, const Start *start, int64_t total_steps)
{
    const Options *o = &job->options;
    const char *out = o->out;
    int64_t room = folder_free_bytes(out), present = 0, every = o->save_every;
    Steps steps = shelf_list(out);
    while (present < steps.count && steps.items[present] <= start->kept_step)
        present++;
    free(steps.items);
    int64_t saves = every > 0 ? total_steps / every - start->checkpoint.state.step / every : 0;
    int64_t each = checkpoint_bytes(job) + tokenizer_bytes(job);
    double result = (double)weights_saved_bytes(&job->compiled->model, trained_set(job));
    /* A stop saves one more. A run that has a checkpoint to fall back on may go on without room for that. */
    int64_t needed =
        (int64_t)fmin(growth(job, present, saves + (present == 0), (double)each, result), 0x1p61) +
        SPARE_BYTES;
    if (room < needed)
        return FAIL("%s: the result and %s (%s%s) need %s, and this disk has %s free; make room, %sor choose "
                    "another --out",
                    out, saves > 0 ? "the checkpoints" : "the checkpoint that a stop would save",
                    size_text(each).text, saves > 0 ? " each" : "", size_text(needed).text,
                    size_text(room).text, saves > 0 ? "lower --keep-checkpoints, " : "");
    int64_t ample = (present == 0 && o->save_minutes > 0 ? 2 : 1) * each + SPARE_BYTES;
    if (room < ample)
        report_warning(
            job->reporter,
            "%s: this disk has %s free, too little to save a checkpoint of %s beside an earlier one", out,
            size_text(room).text, size_text(each).text);
    return STATUS_OK;
}
