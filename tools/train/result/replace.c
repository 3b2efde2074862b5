#include "tools/train/result/replace.h"

#include "tools/train/result/profile_trace.h"
#include "tools/train/result/output.h"
#include "tools/train/result/owned.h"
#include "tools/train/result/seals.h"
#include "tools/report/report.h"

#define OLD_SUMMARY ".replaced.json" /* in the draft, while the files that it lists are removed */

static Path out_path(const Job *job, const char *name)
{
    return path_join(job->options.out, name);
}

static bool holds_own_input(const Job *job)
{
    const char *out = job->options.out;
    return same_file(out, job->source.base.folder.text) || same_file(out, job->source.adapter.folder.text);
}

/* Whether a file belongs to the earlier result. A model that is trained into its own folder is one. */
static bool is_earlier(const Job *job, const char *name)
{
    bool is_log = text_equal(name, METRICS_FILE) || text_equal(name, SUMMARY_FILE);
    if (holds_own_input(job) && !is_log &&
        (is_weights_file(name) || (is_result_file(name) && path_exists(output_draft(job, name).text))))
        return true;
    Path moved = output_draft(job, OLD_SUMMARY), summary = out_path(job, SUMMARY_FILE);
    return owned_file(job->options.out, is_file(moved.text) ? moved.text : summary.text, name);
}

static Status refuse_if_in_the_way(const void *job, const char *name)
{
    bool needed = is_weights_file(name) || text_equal(name, SUMMARY_FILE) || text_equal(name, METRICS_FILE);
    return needed && !is_earlier(job, name) ? owned_refuse(out_path(job, name).text) : STATUS_OK;
}

static bool is_of_any_command(const char *name)
{
    return text_equal(name, REPORT_FILE) || text_equal(name, TRACE_FILE);
}

static Status refuse_if_earlier(const void *context, const char *name)
{
    const Job *job = context;
    bool log_of_failed_run = text_equal(name, METRICS_FILE) && is_folder(output_draft(job, "").text);
    if (!is_result_file(name) || log_of_failed_run || is_of_any_command(name) || !is_earlier(job, name))
        return STATUS_OK;
    return FAIL("%s already holds a result (%s); choose another --out, or add --overwrite to replace it",
                job->options.out, name);
}

Status replace_check(const Job *job, bool may_replace)
{
    TRY(folder_each(job->options.out, refuse_if_in_the_way, job));
    return may_replace ? STATUS_OK : folder_each(job->options.out, refuse_if_earlier, job);
}

static Status check_beside_draft(const void *context, const char *name)
{
    const Job *job = context;
    Path path = out_path(job, name), next = output_draft(job, name);
    if (!is_result_file(name) || is_of_any_command(name) || is_earlier(job, name))
        return STATUS_OK;
    if (path_exists(next.text))
        return same_contents(path.text, next.text) ? STATUS_OK : owned_refuse(path.text);
    report_warning(job->reporter, "%s is not heft's, so it stays, and may be loaded as part of the result",
                   path.text);
    return STATUS_OK;
}

Status replace_check_draft(const Job *job)
{
    return folder_each(job->options.out, check_beside_draft, job);
}

static bool is_never_ours(const char *path, const char *subject)
{
    (void)path, (void)subject;
    return false;
}

/* A user's file that is in the way now came during the run, which is too late to refuse. */
static Status make_way(const void *context, const char *name)
{
    const Job *job = context;
    Path path = out_path(job, name), next = output_draft(job, name);
    bool replaced = path_exists(next.text), is_this_log = text_equal(name, METRICS_FILE) && !replaced;
    if (!is_result_file(name) || is_this_log)
        return STATUS_OK;
    if (is_earlier(job, name))
        return replaced && is_file(path.text) ? STATUS_OK : path_remove(path.text);
    if (!replaced || same_contents(path.text, next.text))
        return STATUS_OK;
    Path aside = out_path(job, spare_name(job->options.out, name, "kept", is_never_ours, "").text);
    report_warning(job->reporter, "%s was in the way of the result, and is now %s", path.text, aside.text);
    return path_move(path.text, aside.text);
}

static Status move_up(const Job *job, const char *name)
{
    Path from = path_join(out_path(job, MOVING_FOLDER).text, name);
    if (path_exists(from.text) && path_move(from.text, out_path(job, name).text) != STATUS_OK)
        return FAIL("%s; the result is whole, so move it yourself", status_message());
    return STATUS_OK;
}

static Status move_up_unless_summary(const void *job, const char *name)
{
    return name[0] == '.' || text_equal(name, SUMMARY_FILE) ? STATUS_OK : move_up(job, name);
}

Path replace_coming_summary(const char *out)
{
    Path drafted = path_join(out, DRAFT_FOLDER "/" SUMMARY_FILE),
         moving = path_join(out, MOVING_FOLDER "/" SUMMARY_FILE);
    return is_file(drafted.text) ? drafted : is_file(moving.text) ? moving : path_join(out, SUMMARY_FILE);
}

/* The old summary goes first and the new one comes last, so one always marks a whole result. */
Status replace_settle(const Job *job)
{
    const char *out = job->options.out;
    Path moving = out_path(job, MOVING_FOLDER);
    if (is_file(output_draft(job, SUMMARY_FILE).text)) {
        if (is_earlier(job, SUMMARY_FILE))
            TRY(path_move(out_path(job, SUMMARY_FILE).text, output_draft(job, OLD_SUMMARY).text));
        TRY(folder_each(out, make_way, job));
        TRY(path_move(output_draft(job, "").text, moving.text));
    }
    if (!is_folder(moving.text))
        return STATUS_OK;
    TRY(folder_each(moving.text, move_up_unless_summary, job));
    TRY(move_up(job, SUMMARY_FILE));
    TRY(path_sync(out));
    return path_remove(moving.text);
}
