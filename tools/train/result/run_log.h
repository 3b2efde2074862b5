/* metrics.jsonl. No failure to write it stops a run: its lines wait in memory for the next try. */
#pragma once

#include "data/files.h"
#include "data/json.h"
#include "data/span.h"
#include "engine/base/reporter.h"

/* One that is zeroed is closed, and takes no lines. */
typedef struct {
    Path path;
    const Reporter *reporter;
    int descriptor;
    int64_t bytes; /* of the whole lines in the file */
    SpanBuffer waiting;
    bool warned;
} RunLog;

/* Starts it empty, or as a copy of the file `earlier`. */
Status run_log_open(const char *path, const char *earlier, const Reporter *reporter, RunLog *log);
void run_log_close(RunLog *log);

/* Releases `line`. */
void run_log_add(RunLog *log, json_t *line);

/* Leaves at `path`, which may be its own, as much of the log as can be written. That works even if its file
 * has been moved or deleted. */
void run_log_save(RunLog *log, const char *path);
