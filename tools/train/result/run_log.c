#include "tools/train/result/run_log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/train/result/out_folder.h"

#define MAX_WAITING (4 * MIB) /* some 30,000 steps; later ones are left out */

Status run_log_open(const char *path, const char *earlier, const Reporter *reporter, RunLog *log)
{
    unlink(path); /* it may be a link to another file */
    if (earlier)
        TRY(file_copy(earlier, path));
    *log = (RunLog){path_format("%s", path), reporter, open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666)};
    log->bytes = file_bytes(path);
    ARRAY_RESERVE(&log->waiting, KIB); /* so that no step allocates */
    return log->descriptor >= 0 ? STATUS_OK : FAIL("%s: cannot write it: %s", path, strerror(errno));
}

void run_log_close(RunLog *log)
{
    if (log->descriptor > 0)
        close(log->descriptor);
    free(log->waiting.items);
}

/* Writes the waiting lines after the others, in the log's file or a copy of it: all of them, or none. */
static Status write_waiting(const RunLog *log, int descriptor, const char *path)
{
    Status status = write_at(descriptor, path, log->waiting.items, log->waiting.count, log->bytes);
    if (status != STATUS_OK && ftruncate(descriptor, log->bytes) != 0)
        status_describe("%s, and its last line may be cut short", status_message());
    return status;
}

static void flush(RunLog *log)
{
    if (write_waiting(log, log->descriptor, log->path.text) == STATUS_OK) {
        log->bytes += log->waiting.count;
        log->waiting.count = 0;
    } else if (!log->warned) {
        report_warning(log->reporter, "%s; training goes on, and the log catches up if it can",
                       status_message());
        log->warned = true;
    }
}

void run_log_add(RunLog *log, json_t *line)
{
    char *text = log->descriptor > 0 ? json_dumps(line, JSON_REAL_PRECISION(9)) : NULL;
    if (text && log->waiting.count < MAX_WAITING)
        span_append_format(&log->waiting, "%s\n", text);
    if (text)
        flush(log);
    free(text);
    json_decref(line);
}

static Status copy_to(const RunLog *log, const char *path)
{
    TRY(file_copy(descriptor_path(log->descriptor).text, path));
    int descriptor = open(path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL("%s: cannot write it: %s", path, strerror(errno));
    Status status = write_waiting(log, descriptor, path);
    close(descriptor);
    return status;
}

void run_log_save(RunLog *log, const char *path)
{
    flush(log);
    bool is_own = descriptor_is_of(log->descriptor, path);
    if ((is_own ? path_sync(path) : copy_to(log, path)) != STATUS_OK)
        report_warning(log->reporter, "%s; it lacks some steps", status_message());
}
