#include "tools/train/checkpoint/saver.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/train/checkpoint/shelf.h"
#include "tools/train/checkpoint/state.h"
#include "tools/train/result/replace.h"
#include "data/size_text.h"

/* How long a full disk is waited for, in seconds, once the run has been asked to stop. */
#define BRIEFLY 3.0        /* whoever asked may be about to kill it */
#define AS_A_LIBRARY 600.0 /* which cannot be asked, and so counts as asked at once */

static const char *out_folder(const Saver *s)
{
    return s->job->options.out;
}

static Status open_out(Saver *s, const Start *start)
{
    TRY(output_open(s->job, &s->output));
    /* A new run needs no data to know what is in its way. */
    return start_may_resume(&s->job->options) ? STATUS_OK : start_check_out(s->job, start);
}

Status saver_open(Saver *s, const Start *start)
{
    return ON_RANK_0(s->job, open_out(s, start));
}

static Status check_out(const Saver *s, const Start *start)
{
    TRY(start_check_out(s->job, start));
    TRY(output_clear_draft(s->job));
    return start_check_room(s->job, start, s->data->total_steps);
}

Status saver_check(const Saver *s, const Start *start)
{
    return ON_RANK_0(s->job, check_out(s, start));
}

static Status prepare_out(Saver *s, const Start *start)
{
    const Checkpoint *checkpoint = &start->checkpoint;
    TRY(output_make(s->job, &s->output));
    TRY(check_out(s, start)); /* again, since a download can take hours */
    TRY(output_prepare(s->job, checkpoint->json ? checkpoint->folder.text : NULL, &s->output));
    if (start->from_newest)
        TRY(shelf_set_damaged_aside(s->job, s->step));
    s->folder = shelf_path(out_folder(s), s->step);
    s->replaces = shelf_newest(s->job, INT64_MAX) > s->step;
    s->saved_at = seconds_now();
    return STATUS_OK;
}

Status saver_prepare(Saver *s, const Start *start)
{
    s->step = start->kept_step;
    return ON_RANK_0(s->job, prepare_out(s, start));
}

void saver_close(Saver *s)
{
    json_decref(s->identity);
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
        report_note(s->job->reporter, "%s\nWaiting for %s of room there, and then trying again%s",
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
    Path path = shelf_path(folder, state->step);
    bool is_there = s->step == state->step && shelf_is_ours(path.text);
    TrainState placed = *state;
    TRY(batches_examples_before(s->data->batches, state->step, &placed.examples));
    if (!is_there)
        TRY(shelf_save(s->job, &s->output, s->identity, &placed, folder, s->step));
    s->step = state->step;
    s->folder = path;
    s->replaces = false;
    s->saved_at = seconds_now();
    if (!is_there && s->on_checkpoint)
        s->on_checkpoint(s->context, path.text);
    return STATUS_OK;
}

static Status save_in_out(Saver *s, void *state)
{
    TRY(output_check_place(s->job, &s->output));
    return save_in(s, state, out_folder(s));
}

static Status save_patiently(Saver *s, TrainState state, double patience)
{
    return write_when_there_is_room(s, (Writing){save_in_out, &state, checkpoint_bytes(s->job)}, patience);
}

static Status share_step(Saver *s, Status status)
{
    TRY(status);
    return peers_broadcast(s->job->peers, 0, &s->step, sizeof s->step);
}

Status saver_save(Saver *s, const TrainState *state, bool waits)
{
    TrainState copy = *state;
    return share_step(s, ON_RANK_0(s->job, waits ? save_patiently(s, copy, BRIEFLY) : save_in_out(s, &copy)));
}

/* Nobody asked for this checkpoint, so the run does not wait for it. */
static Status save_by_clock(Saver *s, TrainState state)
{
    TRY(output_check_place(s->job, &s->output));
    state.temporary = true;
    if (folder_free_bytes(out_folder(s)) < checkpoint_bytes(s->job))
        report_warning(s->job->reporter, "%s: this disk has no room for a checkpoint; training goes on",
                       out_folder(s));
    else if (save_in(s, &state, out_folder(s)) != STATUS_OK)
        report_warning(s->job->reporter, "%s; training goes on without this checkpoint", status_message());
    s->saved_at = seconds_now();
    return STATUS_OK;
}

Status saver_watch(Saver *s, const TrainState *state)
{
    double interval = 60 * s->job->options.save_minutes;
    bool due = interval > 0 && state->step > s->step && seconds_now() - s->saved_at >= interval;
    bool acts = job_leads(s->job) && (due || output_check_place(s->job, &s->output) != STATUS_OK);
    TRY(peers_broadcast(s->job->peers, 0, &acts, sizeof acts));
    return acts ? share_step(s, ON_RANK_0(s->job, save_by_clock(s, *state))) : STATUS_OK;
}

/* What could not be removed only takes room. */
static Status shrug_off(const Saver *s, Status status)
{
    if (status != STATUS_OK)
        report_note(s->job->reporter, "%s", status_message());
    return STATUS_OK;
}

Status saver_prune(Saver *s)
{
    return ON_RANK_0(s->job, s->replaces || output_check_place(s->job, &s->output) != STATUS_OK
                                 ? STATUS_OK
                                 : shrug_off(s, shelf_prune(s->job)));
}

/* Rescuing. */

static Status save_in_new_folder(Saver *s, const TrainState *state, const char *parent)
{
    Path folder = path_join(path_resolved(parent).text, "heft-rescued-XXXXXX");
    if (folder_free_bytes(parent) < checkpoint_bytes(s->job) || !mkdtemp(folder.text))
        return FAIL("%s has no room for it", parent);
    Status status = save_in(s, state, folder.text);
    rmdir(path_join(folder.text, DRAFT_FOLDER).text);
    rmdir(folder.text); /* if it is empty */
    return status;
}

static bool save_elsewhere(Saver *s, const TrainState *state)
{
    Path own = output_place_now(s->job, &s->output);
    bool has_gone = output_check_place(s->job, &s->output) != STATUS_OK;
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
    const Job *job = s->job;
    if (after_failure && s->step != state->step)
        TRY(state_check_finite(job->compiled->graph, job->executor));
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
    return same_file(path_parent(s->folder.text).text, out_folder(s));
}

static Path way_on(const Saver *s)
{
    return newest_is_in_out(s)
               ? path_format("To go on, run the same command with --resume")
               : path_format("To go on, run the same command with --resume-from %s and a new --out",
                             s->folder.text);
}

Path saver_salvage(Saver *s, const TrainState *state, bool together, bool diverged)
{
    Path lines = {""};
    if (together && state->updates > 0 &&
        share_step(s, ON_RANK_0(s->job, rescue(s, state, true))) != STATUS_OK)
        lines = path_format("\nStep %lld could not be saved: %s", (long long)state->step, status_message());
    if (s->step == 0 || !job_leads(s->job))
        return lines;
    if (!diverged)
        return path_format("%s\nThe last checkpoint is %s. %s", lines.text, s->folder.text, way_on(s).text);
    /* The weights of the last step are those with which the next diverged. */
    int64_t good = newest_is_in_out(s) ? shelf_newest(s->job, MIN(s->step, state->step - 1)) : 0;
    if (good != s->step)
        text_append(lines.text, sizeof lines.text, "\nThe weights after step %lld are in %s",
                    (long long)s->step, s->folder.text);
    if (good > 0)
        text_append(lines.text, sizeof lines.text, "\nThe last good checkpoint is %s",
                    shelf_path(out_folder(s), good).text);
    return lines;
}

Status saver_stop(Saver *s, const TrainState *state, Status request)
{
    Path stopped = path_format("stopped after step %lld of %lld", (long long)state->step,
                               (long long)s->data->total_steps);
    if (share_step(s, ON_RANK_0(s->job, rescue(s, state, false))) != STATUS_OK) {
        Path cause = path_format("%s, which could not be saved: %s", stopped.text, status_message());
        return FAIL("%s%s", cause.text, saver_salvage(s, state, false, false).text);
    }
    status_describe("%s, and saved %s. %s", stopped.text, s->folder.text, way_on(s).text);
    return request;
}

/* The result. */

static Status write_weights(Saver *s, void *nothing)
{
    (void)nothing;
    TRY(output_check_place(s->job, &s->output));
    return output_save(s->job);
}

Status saver_save_weights(Saver *s)
{
    int64_t bytes = weights_saved_bytes(&s->job->compiled->model, trained_set(s->job));
    return ON_RANK_0(s->job, write_when_there_is_room(s, (Writing){write_weights, NULL, bytes}, BRIEFLY));
}

static Status write_summary(Saver *s, void *summary)
{
    TRY(output_check_place(s->job, &s->output));
    return output_finish(s->job, &s->output, summary);
}

static Status finish(Saver *s, json_t *summary, bool complete)
{
    int64_t best = shelf_best(s->job, s->step);
    if (best > 0)
        json_object_set_new(summary, "best_step", json_integer(best));
    TRY(write_when_there_is_room(s, (Writing){write_summary, summary, 64 * KIB}, BRIEFLY));
    TRY(replace_settle(s->job));
    return shrug_off(s, shelf_finish(s->job, s->step, complete));
}

Status saver_finish(Saver *s, json_t *summary, bool complete)
{
    return ON_RANK_0(s->job, finish(s, summary, complete));
}
