/* A TensorBoard event file in --out/runs, with the numbers of metrics.jsonl. No failure to write it stops a
 * run. */
#pragma once

#include "data/files.h"
#include "data/json.h"
#include "engine/base/reporter.h"

/* One that is zeroed is closed, and takes no lines. */
typedef struct {
    Path path;
    const Reporter *reporter;
    int descriptor;
    int64_t bytes; /* of the whole records in the file */
    bool warned;
} EventFile;

/* Starts a new file with the lines that `log` has already. TensorBoard then ignores the earlier files. */
Status events_open(const char *out, const char *log, const Reporter *reporter, EventFile *events);
void events_close(EventFile *events);

void events_add(EventFile *events, json_t *line);

/* Removes the other event files that heft wrote beside it. */
void events_remove_earlier(const EventFile *events);
