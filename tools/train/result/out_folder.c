#include "tools/train/result/out_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/report/report.h"

#define EXPORT_DRAFT ".exporting"
#define OLD_SUMMARY ".replaced.json" /* in the draft, while the files that it lists are removed */

Path out_path(const OutFolder *out, const char *name)
{
    return path_join(out->path.text, name);
}

Path out_draft_folder(const OutFolder *out)
{
    return out_path(out, out->of_run ? RUN_DRAFT : EXPORT_DRAFT);
}

Path out_draft(const OutFolder *out, const char *name)
{
    return path_join(out_draft_folder(out).text, name);
}

bool out_has_result_name(const OutFolder *out, const char *name)
{
    return out->file.text[0] ? text_equal(name, out->file.text) : is_result_file(name);
}

/* Checking. */

/* Other commands write these too. */
static bool is_report_file(const char *name)
{
    return text_equal(name, REPORT_FILE) || text_equal(name, TRACE_FILE);
}

static bool is_log_or_summary(const char *name)
{
    return text_equal(name, METRICS_FILE) || text_equal(name, SUMMARY_FILE);
}

/* Whether a file belongs to the earlier result. A GGUF file does by its name alone, and so does a model that
 * is trained into its own folder. */
static bool is_earlier(const OutFolder *out, const char *name)
{
    if (out->file.text[0] || (out->holds_input && !is_log_or_summary(name) &&
                              (is_weights_file(name) || path_exists(out_draft(out, name).text))))
        return true;
    Path moved = out_draft(out, OLD_SUMMARY), summary = out_path(out, SUMMARY_FILE);
    return owned_file(out->path.text, is_file(moved.text) ? moved.text : summary.text, name);
}

static Status refuse_users_file(const char *path)
{
    return FAIL(
        "%s is in the way of the result, and --overwrite replaces only what heft wrote and nobody has "
        "changed; move it, or choose another --out",
        path);
}

static Status refuse_if_in_the_way(const void *context, const char *name)
{
    const OutFolder *out = context;
    Path path = out_path(out, name);
    if (!out_has_result_name(out, name))
        return STATUS_OK;
    if (!out->of_run && is_folder(path.text) && !text_equal(name, MORE_TEMPLATES))
        return FAIL("%s is a folder; choose another --out", path.text);
    bool needed = is_weights_file(name) || (out->of_run && is_log_or_summary(name));
    return needed && !is_earlier(out, name) ? refuse_users_file(path.text) : STATUS_OK;
}

/* A run may follow a plan's report, or the log of a run that failed. */
static Status refuse_if_earlier(const void *context, const char *name)
{
    const OutFolder *out = context;
    bool is_leftover =
        is_report_file(name) || (text_equal(name, METRICS_FILE) && is_folder(out_draft_folder(out).text));
    if (!out_has_result_name(out, name) || (out->of_run && is_leftover) || !is_earlier(out, name))
        return STATUS_OK;
    return FAIL("%s already holds a result (%s); choose another --out, or add --overwrite to replace it",
                out->path.text, name);
}

Status out_check(const OutFolder *out, bool may_replace)
{
    TRY(folder_each(out->path.text, refuse_if_in_the_way, out));
    return may_replace ? STATUS_OK : folder_each(out->path.text, refuse_if_earlier, out);
}

static bool same_contents(const char *a, const char *b)
{
    int64_t size;
    uint32_t first, second;
    return file_bytes(a) == file_bytes(b) && file_checksum(a, &size, &first) == STATUS_OK &&
           file_checksum(b, &size, &second) == STATUS_OK && first == second;
}

static Status check_beside_draft(const void *context, const char *name)
{
    const OutFolder *out = context;
    Path path = out_path(out, name), next = out_draft(out, name);
    if (!out_has_result_name(out, name) || is_report_file(name) || is_earlier(out, name))
        return STATUS_OK;
    if (path_exists(next.text))
        return same_contents(path.text, next.text) ? STATUS_OK : refuse_users_file(path.text);
    report_warning(out->reporter, "%s is not heft's, so it stays, and may be loaded as part of the result",
                   path.text);
    return STATUS_OK;
}

Status out_check_draft(const OutFolder *out)
{
    return folder_each(out->path.text, check_beside_draft, out);
}

/* Publishing. The old key file goes first and the new one comes last, so one always marks a whole result. */

static const char *key_file(const OutFolder *out)
{
    return out->of_run ? SUMMARY_FILE : out->file.text[0] ? out->file.text : MODEL_CONFIG;
}

/* Only a run's publishing is ever taken up again, which its draft's new name allows. */
static Path moving_folder(const OutFolder *out)
{
    return out->of_run ? out_path(out, RUN_MOVING) : out_draft_folder(out);
}

/* A user's file that is in the way now came after the checks, when it is too late to refuse. */
static Status make_way(const void *context, const char *name)
{
    const OutFolder *out = context;
    Path path = out_path(out, name), next = out_draft(out, name);
    bool replaced = path_exists(next.text);
    bool is_this_log = out->of_run && text_equal(name, METRICS_FILE) && !replaced;
    if (!is_result_file(name) || is_this_log)
        return STATUS_OK;
    if (is_earlier(out, name))
        return replaced && is_file(path.text) && !text_equal(name, key_file(out)) ? STATUS_OK
                                                                                  : path_remove(path.text);
    if (!replaced || same_contents(path.text, next.text))
        return STATUS_OK;
    Path aside = out_path(out, unused_name(out->path.text, name, "kept").text);
    report_warning(out->reporter, "%s was in the way of the result, and is now %s", path.text, aside.text);
    return path_move(path.text, aside.text);
}

static Status move_up(const OutFolder *out, const char *name)
{
    Path moving = moving_folder(out), from = path_join(moving.text, name);
    if (path_exists(from.text) && path_move(from.text, out_path(out, name).text) != STATUS_OK)
        return FAIL("%s; the result is whole, so move the rest of %s up yourself", status_message(),
                    moving.text);
    return STATUS_OK;
}

static Status move_up_unless_key(const void *context, const char *name)
{
    const OutFolder *out = context;
    bool is_scratch = name[0] == '.' && !out->file.text[0];
    return is_scratch || text_equal(name, key_file(out)) ? STATUS_OK : move_up(out, name);
}

static Status move_all_up(const OutFolder *out)
{
    Path moving = moving_folder(out);
    TRY(folder_each(moving.text, move_up_unless_key, out));
    TRY(move_up(out, key_file(out)));
    TRY(path_sync(out->path.text));
    return path_remove(moving.text);
}

Status out_publish(const OutFolder *out)
{
    if (!out->file.text[0]) { /* one file replaces another in a single rename */
        if (is_earlier(out, SUMMARY_FILE))
            TRY(path_move(out_path(out, SUMMARY_FILE).text, out_draft(out, OLD_SUMMARY).text));
        TRY(folder_each(out->path.text, make_way, out));
    }
    if (out->of_run)
        TRY(path_move(out_draft_folder(out).text, out_path(out, RUN_MOVING).text));
    return move_all_up(out);
}

Path out_coming_summary(const char *folder)
{
    Path drafted = path_join(folder, RUN_DRAFT "/" SUMMARY_FILE),
         moving = path_join(folder, RUN_MOVING "/" SUMMARY_FILE);
    return is_file(drafted.text) ? drafted : is_file(moving.text) ? moving : path_join(folder, SUMMARY_FILE);
}

/* Holding the folder. */

Status out_lock(OutFolder *out)
{
    out->lock = open(out->path.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (out->lock >= 0 && flock(out->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return FAIL("%s: another run is writing there; wait for it, or choose another --out", out->path.text);
    if (!out->of_run)
        return STATUS_OK;
    if (is_file(out_draft(out, SUMMARY_FILE).text))
        return out_publish(out);
    return is_folder(out_path(out, RUN_MOVING).text) ? move_all_up(out) : STATUS_OK;
}

void out_unlock(OutFolder *out)
{
    if (out->lock > 0)
        close(out->lock);
    out->lock = -1;
}

Path descriptor_path(int descriptor)
{
    return path_format("/proc/self/fd/%d", descriptor);
}

bool descriptor_is_of(int descriptor, const char *path)
{
    struct stat held, named;
    return fstat(descriptor, &held) == 0 && stat(path, &named) == 0 && held.st_dev == named.st_dev &&
           held.st_ino == named.st_ino;
}

Status out_check_place(const OutFolder *out)
{
    if (!descriptor_is_of(out->lock, out->path.text))
        return FAIL("%s was moved or deleted during the run", out->path.text);
    Path draft = out_draft_folder(out);
    return is_folder(draft.text) ? STATUS_OK : FAIL("%s was deleted during the run", draft.text);
}

Path out_place_now(const OutFolder *out)
{
    if (descriptor_is_of(out->lock, out->path.text))
        return out->path;
    Path link = descriptor_path(out->lock), moved = path_resolved(link.text);
    return !text_equal(moved.text, link.text) ? moved : path_exists(out->path.text) ? (Path){""} : out->path;
}

Status folder_check_writable(const char *folder)
{
    Path existing = path_nearest_existing(folder);
    if (!is_folder(existing.text))
        return FAIL("%s is not a folder; choose another --out", existing.text);
    if (access(existing.text, W_OK | X_OK) != 0)
        return FAIL("%s: cannot write there: %s; choose another --out", existing.text, strerror(errno));
    return STATUS_OK;
}
