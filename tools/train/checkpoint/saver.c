#include "tools/train/checkpoint/saver.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "data/size_text.h"
#include "tools/train/checkpoint/directory.h"
#include "tools/train/checkpoint/state.h"

/* How long a full disk is waited for, in seconds, once the run has been asked to stop. */
#define BRIEFLY 3.0        /* whoever asked may be about to kill it */
#define AS_A_LIBRARY 600.0 /* which cannot be asked, and so counts as asked at once */

#define BY_RANK_0(s, call) ON_RANK_0((s)->communicator, (s)->loaded ? (s)->loaded->executor : NULL, call)

static const char *out_folder(const Saver *s)
{
    return s->output.folder.path.text;
}

static const Reporter *reporter_of(const Saver *s)
{
    return s->timetable->settings->reporter;
}

static Status check_place(const Saver *s)
{
    return out_check_place(&s->output.folder);
}

Status saver_open(Saver *s, const CompiledRun *compiled, TextTools *text)
{
    return BY_RANK_0(s, output_open(compiled, text, &s->output));
}

static Status check_out(const Saver *s, const CompiledRun *compiled, const Start *start)
{
    TRY(start_check_out(start, &s->output.folder, compiled->settings->options.overwrite));
    TRY(output_clear_draft(&s->output));
    return start_check_disk(start, compiled, s->timetable);
}

Status saver_check(const Saver *s, const CompiledRun *compiled, const Start *start)
{
    return BY_RANK_0(s, check_out(s, compiled, start));
}

static Status prepare_out(Saver *s, const Start *start)
{
    const Checkpoint *checkpoint = &start->checkpoint;
    TRY(output_make(&s->output));
    TRY(check_out(s, s->loaded->compiled, start)); /* again, since a download can take hours */
    TRY(output_prepare(&s->output, s->loaded, checkpoint->json ? checkpoint->folder.text : NULL));
    if (start->from_newest)
        TRY(checkpoints_set_aside(out_folder(s), s->step, DAMAGED_ENDING, reporter_of(s)));
    s->newest = checkpoint_path(out_folder(s), s->step);
    s->replaces = checkpoints_newest(out_folder(s), INT64_MAX) > s->step;
    s->saved_at = seconds_now();
    return STATUS_OK;
}

Status saver_prepare(Saver *s, const LoadedRun *loaded, const Start *start)
{
    s->loaded = loaded;
    s->step = start->kept_step;
    return BY_RANK_0(s, prepare_out(s, start));
}

void saver_close(Saver *s)
{
    json_decref(s->fingerprint);
    output_close(&s->output);
}

/* A full disk. */

typedef struct {
    Status (*write)(Saver *saver, void *what);
    void *what;
    int64_t bytes; /* that it needs, at least */
} Writing;

/* Any of many calls may have met it, and errno has not lasted. */
static bool met_full_disk(Status status)
{
    return status == STATUS_FAILED &&
           (strstr(status_message(), strerror(ENOSPC)) || strstr(status_message(), strerror(EDQUOT)));
}

/* The tries grow rarer, since a quota does not show in the free bytes. */
static Status write_when_there_is_room(Saver *s, Writing w, double patience)
{
    Status status = w.write(s, w.what);
    if (met_full_disk(status))
        report_note(reporter_of(s), "%s\nWaiting for %s of room there, and then trying again%s",
                    status_message(), size_text(MAX(w.bytes, MIB)).text,
                    !s->stop                 ? ""
                    : s->stop() == STATUS_OK ? "; Ctrl-C saves on another disk, if it can, and stops"
                                             : "; another Ctrl-C stops without saving");
    double began = seconds_now(), next_try = began, deadline = INFINITY;
    while (met_full_disk(status) && seconds_now() < deadline) {
        usleep(100000);
        double now = seconds_now();
        if (isinf(deadline) && (!s->stop || s->stop() != STATUS_OK))
            deadline = now + patience;
        if (now >= next_try && folder_free_bytes(out_folder(s)) >= w.bytes) {
            status = w.write(s, w.what);
            next_try = seconds_now() + fmin((now - began) / 4, 60);
        }
    }
    return status;
}

/* Checkpoints. */

/* `folder` is --out, wherever that is now, or else a new one. */
static Status save_in(Saver *s, const TrainState *state, const char *folder)
{
    Path path = checkpoint_path(folder, state->step);
    bool is_there = s->step == state->step && is_checkpoint(path.text);
    if (!is_there)
        TRY(checkpoints_add(&s->output, s->fingerprint, state, folder, s->step));
    s->step = state->step;
    s->newest = path;
    s->replaces = false;
    s->saved_at = seconds_now();
    if (!is_there && s->on_checkpoint)
        s->on_checkpoint(s->context, path.text);
    return STATUS_OK;
}

static Status save_in_out(Saver *s, void *state)
{
    TRY(check_place(s));
    return save_in(s, state, out_folder(s));
}

static Status save_patiently(Saver *s, TrainState state, double patience)
{
    return write_when_there_is_room(s, (Writing){save_in_out, &state, checkpoint_bytes(s->loaded->compiled)},
                                    patience);
}

static Status share_step(Saver *s, Status status)
{
    TRY(status);
    return communicator_broadcast(s->communicator, 0, &s->step, sizeof s->step);
}

Status saver_save(Saver *s, const TrainState *state, bool waits)
{
    TrainState copy = *state;
    return share_step(s, BY_RANK_0(s, waits ? save_patiently(s, copy, BRIEFLY) : save_in_out(s, &copy)));
}

/* Nobody asked for this checkpoint, so the run does not wait for it. */
static Status save_by_clock(Saver *s, TrainState state)
{
    TRY(check_place(s));
    state.temporary = true;
    if (folder_free_bytes(out_folder(s)) < checkpoint_bytes(s->loaded->compiled))
        report_warning(reporter_of(s), "%s: this disk has no room for a checkpoint; training goes on",
                       out_folder(s));
    else if (save_in(s, &state, out_folder(s)) != STATUS_OK)
        report_warning(reporter_of(s), "%s; training goes on without this checkpoint", status_message());
    s->saved_at = seconds_now();
    return STATUS_OK;
}

Status saver_watch(Saver *s, const TrainState *state)
{
    double interval = 60 * s->loaded->settings->options.save_minutes;
    bool due = interval > 0 && state->step > s->step && seconds_now() - s->saved_at >= interval;
    bool acts = is_rank_0(s->communicator) && (due || check_place(s) != STATUS_OK);
    TRY(communicator_broadcast(s->communicator, 0, &acts, sizeof acts));
    return acts ? share_step(s, BY_RANK_0(s, save_by_clock(s, *state))) : STATUS_OK;
}

/* What could not be removed only takes room. */
static Status note_failure(const Saver *s, Status status)
{
    if (status != STATUS_OK)
        report_note(reporter_of(s), "%s", status_message());
    return STATUS_OK;
}

static Status prune(const Saver *s)
{
    if (s->replaces || check_place(s) != STATUS_OK)
        return STATUS_OK;
    int64_t count = s->loaded->settings->options.keep_checkpoints;
    return note_failure(s, checkpoints_prune(&s->output.folder, count));
}

Status saver_prune(Saver *s)
{
    return BY_RANK_0(s, prune(s));
}

/* Rescuing. */

static Status save_in_new_folder(Saver *s, const TrainState *state, const char *parent)
{
    Path folder = path_join(path_resolved(parent).text, "heft-rescued-XXXXXX");
    if (folder_free_bytes(parent) < checkpoint_bytes(s->loaded->compiled) || !mkdtemp(folder.text))
        return FAIL("%s has no room for it", parent);
    Status status = save_in(s, state, folder.text);
    rmdir(path_join(folder.text, RUN_DRAFT).text);
    rmdir(folder.text); /* if it is empty */
    return status;
}

static bool save_elsewhere(Saver *s, const TrainState *state)
{
    Path own = out_place_now(&s->output.folder);
    bool has_gone = check_place(s) != STATUS_OK;
    if (has_gone && !s->replaces && own.text[0] && save_in(s, state, own.text) == STATUS_OK)
        return true;
    const char *temporary = getenv("TMPDIR");
    const char *parents[] = {own.text, ".", temporary && *temporary ? temporary : "/tmp"};
    for (int i = 0; i < COUNT_OF(parents); i++)
        if (parents[i][0] && save_in_new_folder(s, state, parents[i]) == STATUS_OK)
            return true;
    return false;
}

/* A run that fails is no replacement for another's checkpoints. */
static Status rescue(Saver *s, const TrainState *state, bool after_failure)
{
    if (after_failure && s->step != state->step)
        TRY(state_check_finite(s->loaded->compiled->graph, s->loaded->executor));
    if (after_failure && s->replaces && save_elsewhere(s, state))
        return STATUS_OK;
    Status status = save_patiently(s, *state, BRIEFLY);
    bool is_full = met_full_disk(status);
    Path cause = path_format("%s", status_message());
    if (status == STATUS_OK || save_elsewhere(s, state))
        return STATUS_OK;
    return is_full ? save_patiently(s, *state, s->stop ? INFINITY : AS_A_LIBRARY) : FAIL("%s", cause.text);
}

static bool newest_is_in_out(const Saver *s)
{
    return same_file(path_parent(s->newest.text).text, out_folder(s));
}

static Path how_to_resume(const Saver *s)
{
    return newest_is_in_out(s)
               ? path_format("To go on, run the same command with --resume")
               : path_format("To go on, run the same command with --resume-from %s and a new --out",
                             s->newest.text);
}

Path saver_salvage(Saver *s, const TrainState *state, bool together, bool diverged)
{
    Path lines = {""};
    if (together && state->updates > 0 && share_step(s, BY_RANK_0(s, rescue(s, state, true))) != STATUS_OK)
        lines = path_format("\nStep %lld could not be saved: %s", (long long)state->step, status_message());
    if (s->step == 0 || !is_rank_0(s->communicator))
        return lines;
    if (!diverged)
        return path_format("%s\nThe last checkpoint is %s. %s", lines.text, s->newest.text,
                           how_to_resume(s).text);
    /* The weights of the last step are those with which the next diverged. */
    int64_t good = newest_is_in_out(s) ? checkpoints_newest(out_folder(s), MIN(s->step, state->step - 1)) : 0;
    if (good != s->step)
        text_append(lines.text, sizeof lines.text, "\nThe weights after step %lld are in %s",
                    (long long)s->step, s->newest.text);
    if (good > 0)
        text_append(lines.text, sizeof lines.text, "\nThe last good checkpoint is %s",
                    checkpoint_path(out_folder(s), good).text);
    return lines;
}

Status saver_stop(Saver *s, const TrainState *state, Status request)
{
    if (state->step == 0) {
        status_describe("stopped before the first step");
        return request;
    }
    Path stopped = path_format("stopped after step %lld of %lld", (long long)state->step,
                               (long long)s->timetable->total_steps);
    if (share_step(s, BY_RANK_0(s, rescue(s, state, false))) != STATUS_OK) {
        Path cause = path_format("%s, which could not be saved: %s", stopped.text, status_message());
        return FAIL("%s%s", cause.text, saver_salvage(s, state, false, false).text);
    }
    status_describe("%s, and saved %s. %s", stopped.text, s->newest.text, how_to_resume(s).text);
    return request;
}

/* The result. */

static Status write_best(Saver *s, void *nothing)
{
    (void)nothing;
    TRY(check_place(s));
    return output_keep_best(&s->output);
}

Status saver_keep_best(Saver *s)
{
    int64_t bytes = trained_bytes(s->loaded->compiled);
    return BY_RANK_0(s, write_when_there_is_room(s, (Writing){write_best, NULL, bytes}, BRIEFLY));
}

static Status write_weights(Saver *s, void *kept)
{
    TRY(check_place(s));
    return output_save_weights(&s->output, *(bool *)kept);
}

Status saver_save_weights(Saver *s, bool kept)
{
    int64_t bytes = trained_bytes(s->loaded->compiled);
    return BY_RANK_0(s, write_when_there_is_room(s, (Writing){write_weights, &kept, bytes}, BRIEFLY));
}

static Status write_summary(Saver *s, void *summary)
{
    TRY(check_place(s));
    return output_finish(&s->output, summary);
}

static Status finish(Saver *s, json_t *summary, bool complete)
{
    const Settings *settings = s->loaded->settings;
    bool names_checkpoint = !keeps_best(&settings->options) && !settings->workload.only_reports;
    int64_t best = names_checkpoint ? checkpoints_best(out_folder(s), s->step) : 0;
    if (best > 0)
        json_object_set_new(summary, "best_step", json_integer(best));
    TRY(write_when_there_is_room(s, (Writing){write_summary, summary, 64 * KIB}, BRIEFLY));
    TRY(out_publish(&s->output.folder));
    return note_failure(s, checkpoints_finish(&s->output.folder, s->step, complete));
}

Status saver_finish(Saver *s, json_t *summary, bool complete)
{
    return BY_RANK_0(s, finish(s, summary, complete));
}
