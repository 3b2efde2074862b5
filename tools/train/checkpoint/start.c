#include "tools/train/checkpoint/start.h"

#include <math.h>
#include <stdlib.h>

#include "data/size_text.h"
#include "tools/train/checkpoint/directory.h"
#include "tools/train/checkpoint/fingerprint.h"

#define SPARE_BYTES (32 * MIB) /* for a result's small files, and the logs */

/* Opens the newest of a folder's checkpoints that is whole. */
static Status open_newest(const char *folder, Steps steps, const Reporter *reporter, Checkpoint *checkpoint)
{
    for (int64_t i = steps.count - 1; i >= 0; i--) {
        Path path = checkpoint_path(folder, steps.items[i]);
        Status status = checkpoint_open(path.text, checkpoint);
        if (status == STATUS_OK && checkpoint->state.step != steps.items[i])
            status = FAIL("%s holds step %lld", path.text, (long long)checkpoint->state.step);
        if (status == STATUS_OK || checkpoint->is_newer)
            return status;
        checkpoint_close(checkpoint);
        if (i > 0)
            report_note(reporter, "%s; trying the checkpoint before it", status_message());
    }
    return FAIL("%s\n%s has no whole checkpoint; copy one there again, or start over with --overwrite and no "
                "--resume",
                status_message(), folder);
}

/* `folder` is a checkpoint, or a run's folder of them. */
static Status open_checkpoint(const char *folder, bool newest, const Reporter *reporter,
                              Checkpoint *checkpoint)
{
    if (!newest && is_checkpoint(folder)) {
        Status status = checkpoint_open(folder, checkpoint);
        return status == STATUS_OK || checkpoint->is_newer
                   ? status
                   : FAIL("%s\nCopy this checkpoint again, or resume from another", status_message());
    }
    Steps steps = checkpoint_steps(folder);
    Status status =
        steps.count > 0 ? open_newest(folder, steps, reporter, checkpoint)
        : is_folder(folder)
            ? FAIL("%s: it has no " CHECKPOINT_FILE "; give --resume-from a checkpoint-STEP folder that heft "
                   "saved, or start a new run from this one with --model",
                   folder)
            : FAIL("%s: no such folder; give --resume-from a checkpoint-STEP folder", folder);
    free(steps.items);
    return status;
}

static Status resume(const CompiledRun *compiled, json_t *fingerprint, const char *folder, Start *start)
{
    const Options *o = &compiled->settings->options;
    Checkpoint *checkpoint = &start->checkpoint;
    TRY(open_checkpoint(folder, start->from_newest, compiled->settings->reporter, checkpoint));
    const char *path = checkpoint->folder.text;
    if (fingerprint_compare(compiled, fingerprint, checkpoint->json) != STATUS_OK)
        return FAIL(
            "cannot resume %s: %s\nTo resume, give the same options and files as before. To start a new run "
            "from its "
            "weights, give --model %s%s and another --out. To start over, give --overwrite and no --resume",
            path, status_message(), path,
            o->from_scratch ? path_format(" --method %s, no --from-scratch", OPTION_TEXT(o, "method")).text
                            : "");
    if (same_file(path, checkpoint_path(o->out, checkpoint->state.step).text))
        start->kept_step = checkpoint->state.step;
    return STATUS_OK;
}

/* Fails with the reason, unless the result in --out is this run's. */
static Status check_finished(const CompiledRun *compiled, json_t *fingerprint, const json_t *summary)
{
    TRY(fingerprint_compare(compiled, fingerprint, summary));
    if (!json_equal(json_object_get(summary, "steps"), json_object_get(fingerprint, "steps")))
        return FAIL("it is of fewer --steps, and its run saved no checkpoint to go on from");
    json_int_t patience = json_integer_value(json_member(json_member(summary, "options"), "early-stopping"));
    if (json_member(summary, "planned_steps") && patience != compiled->settings->options.early_stopping)
        return FAIL("it ended by --early-stopping %lld, and its run saved no checkpoint to go on from",
                    (long long)patience);
    if (!is_file(path_join(compiled->settings->options.out, trained_file(compiled)).text))
        return FAIL("its %s is missing", trained_file(compiled));
    return STATUS_OK;
}

/* A result of another run is in the way only where nothing shows that the user wants it replaced. */
static Status find_finished(const CompiledRun *compiled, json_t *fingerprint, bool may_replace, Start *start)
{
    const char *out = compiled->settings->options.out;
    Path path = path_join(out, SUMMARY_FILE);
    if (!is_file(path.text))
        return STATUS_OK;
    json_t *summary = NULL;
    if (fingerprint_read_summary(path.text, &summary) == STATUS_OK &&
        check_finished(compiled, fingerprint, summary) == STATUS_OK) {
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

static Status choose(const CompiledRun *compiled, json_t *fingerprint, Start *start)
{
    const Options *o = &compiled->settings->options;
    if (o->resume) {
        start->from_newest = checkpoints_newest(o->out, INT64_MAX) > 0;
        TRY(find_finished(compiled, fingerprint, start->from_newest || o->overwrite, start));
    }
    if (start->finished)
        return STATUS_OK;
    if (start->from_newest || o->origin.resume_from != UNSET)
        return resume(compiled, fingerprint, start->from_newest ? o->out : o->resume_from, start);
    if (o->resume)
        report_note(compiled->settings->reporter,
                    "%s has no checkpoint, so the run starts from the beginning", o->out);
    return STATUS_OK;
}

/* What rank 0 tells the others. */
typedef struct {
    bool finished, resumes;
    int64_t kept_step;
    Path folder;
    uint32_t checksum; /* of the checkpoint's checksums, and so of all of it */
} Decision;

static Status read_checksum(const char *folder, uint32_t *checksum)
{
    int64_t size;
    return file_checksum(path_join(folder, CHECKSUMS_FILE).text, &size, checksum);
}

static Status decide(const CompiledRun *compiled, json_t *fingerprint, Start *start, Decision *d)
{
    TRY(choose(compiled, fingerprint, start));
    d->finished = start->finished;
    d->resumes = start->checkpoint.json != NULL;
    d->kept_step = start->kept_step;
    d->folder = start->checkpoint.folder;
    return d->resumes ? read_checksum(d->folder.text, &d->checksum) : STATUS_OK;
}

static Status open_same(const Decision *d, Checkpoint *checkpoint)
{
    uint32_t checksum;
    TRY(checkpoint_open(d->folder.text, checkpoint));
    TRY(read_checksum(d->folder.text, &checksum));
    return checksum == d->checksum ? STATUS_OK : FAIL("it finds another checkpoint there");
}

static Status follow(const Decision *d, int rank, Start *start)
{
    start->finished = d->finished;
    start->kept_step = d->kept_step;
    if (!d->resumes || open_same(d, &start->checkpoint) == STATUS_OK)
        return STATUS_OK;
    return FAIL("rank %d cannot read %s, which rank 0 resumes: %s\nEvery host needs that checkpoint at that "
                "path; keep it on a file system that they share, or copy it to each",
                rank, d->folder.text, status_message());
}

Status start_choose(const CompiledRun *compiled, Communicator *communicator, json_t *fingerprint,
                    Start *start)
{
    Decision decision = {0};
    TRY(ON_RANK_0(communicator, NULL, decide(compiled, fingerprint, start, &decision)));
    TRY(communicator_broadcast(communicator, 0, &decision, sizeof decision));
    return ranks_agree(communicator, is_rank_0(communicator)
                                         ? STATUS_OK
                                         : follow(&decision, communicator->ranks.own, start));
}

void start_close(Start *start)
{
    json_decref(start->summary);
    checkpoint_close(&start->checkpoint);
}

static Status check_checkpoint(const Start *start, const char *out, int64_t step, bool may_replace)
{
    Path path = checkpoint_path(out, step);
    if (!is_checkpoint(path.text))
        return FAIL(
            "%s is no checkpoint of heft's, and is in the way of them; move it, or choose another --out",
            path.text);
    if (may_replace)
        return STATUS_OK;
    return FAIL("%s already holds %s checkpoint (%s); give --resume to go on from it, add --overwrite to "
                "replace it, or choose another --out",
                out, start->kept_step ? "a later" : "a", path.text);
}

Status start_check_out(const Start *start, const OutFolder *out, bool overwrite)
{
    const char *folder = out->path.text;
    if (same_file(start->checkpoint.folder.text, folder))
        return FAIL("%s is the checkpoint that this run resumes, and writing there would replace or remove "
                    "it; choose another --out",
                    folder);
    bool may_replace = start->from_newest || overwrite;
    Steps steps = checkpoint_steps(folder);
    Status status = STATUS_OK;
    for (int64_t i = steps.count - 1; status == STATUS_OK && i >= 0 && steps.items[i] > start->kept_step; i--)
        status = check_checkpoint(start, folder, steps.items[i], may_replace);
    free(steps.items);
    TRY(status);
    return out_check(out, may_replace);
}

/* The most that the folder will grow by. A new checkpoint is whole before an old one goes, and the result
 * comes after the last has gone. */
static double growth(int64_t max_kept, int64_t present, int64_t saves, double each, double result)
{
    int64_t kept = MIN(present + saves, max_kept);
    int64_t peak = saves > 0 ? MIN(present + saves, kept + 1) : present;
    return fmax((double)(peak - present) * each, (double)(kept - present) * each + result);
}

/* Of the tokenizer's files that are on this machine already. */
static int64_t tokenizer_file_bytes(const Source *source)
{
    int64_t bytes = 0;
    for (const char *const *name = TOKENIZER_FILES; *name; name++)
        bytes += MAX(file_bytes(path_join(source->base.folder.text, *name).text),
                     file_bytes(path_join(source->adapter.folder.text, *name).text));
    return bytes;
}

Status start_check_disk(const Start *start, const CompiledRun *compiled, const Timetable *timetable)
{
    const Options *o = &compiled->settings->options;
    const char *out = o->out;
    int64_t available = folder_free_bytes(out), present = 0, every = o->save_every;
    Steps steps = checkpoint_steps(out);
    while (present < steps.count && steps.items[present] <= start->kept_step)
        present++;
    free(steps.items);
    int64_t saves = every > 0 ? timetable->total_steps / every - start->checkpoint.state.step / every : 0;
    /* The run keeps the best step's weights, and at worst each checkpoint has other ones. */
    int64_t best = keeps_best(o) ? trained_bytes(compiled) : 0;
    int64_t each = checkpoint_bytes(compiled) + best + tokenizer_file_bytes(&compiled->settings->source);
    int64_t max_kept = o->keep_checkpoints + (timetable->data->held_out.dataset != NULL); /* with the best */
    double result = (double)trained_bytes(compiled);
    /* A stop saves one more. A run that has a checkpoint to fall back on may go on without room for that. */
    int64_t needed =
        (int64_t)fmin(growth(max_kept, present, saves + (present == 0), (double)each, result), 0x1p61) +
        best + SPARE_BYTES;
    if (available < needed)
        return FAIL(
            "%s: the result%s and %s (%s%s) need %s, and this disk has %s free; make room, %sor choose "
            "another --out",
            out, best ? ", the best step" : "",
            saves > 0 ? "the checkpoints" : "the checkpoint that a stop would save", size_text(each).text,
            saves > 0 ? " each" : "", size_text(needed).text, size_text(available).text,
            saves > 0 ? "lower --keep-checkpoints, " : "");
    int64_t ample = (present == 0 && o->save_minutes > 0 ? 2 : 1) * each + best + SPARE_BYTES;
    if (available < ample)
        report_warning(
            compiled->settings->reporter,
            "%s: this disk has %s free, too little to save a checkpoint of %s beside an earlier one", out,
            size_text(available).text, size_text(each).text);
    return STATUS_OK;
}
