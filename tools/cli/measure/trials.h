/* The trials of `heft measure`: each method, at each value of what is varied. */
#pragma once

#include "tools/cli/measure/trial.h"

typedef struct {
    char *method;  /* its entry in --methods */
    int64_t value; /* of what is varied */
    Trial trial;
} Row;

/* It shares the pool of the options that it was made from. */
typedef struct {
    Options common;     /* with this command's own defaults */
    const char *varied; /* "seq-len", "batch-size", "image-size", "layers" or null */
    int64_t rows_per_method;
    ARRAY(Row) rows; /* method by method */
} Trials;

/* Refuses the mistakes that need no run to be seen. It opens no device and reads no weights. Free `trials`
 * whatever this returns. */
Status trials_list(const Options *options, Trials *trials);
void trials_free(Trials *trials);

/* Runs them, one process at a time, and writes the report into --out. This process opens no device, unless it
 * is a launcher's task: it then is a rank of the only trial. `result` is a new object, even if the report
 * fails: "runs"    an object for each row, with "method", what is varied, and a summary's keys. One that did
 * not finish has "error", and its plan's keys if it got so far. "slopes"  with --slope, an object for each
 * method: "method", and the bytes per parameter, "planned" and "measured". Each is null unless every depth
 * gave a figure. It stays null on ranks other than 0, and where this fails for a fault that is not the
 * methods'. */
Status trials_run(const Trials *trials, json_t **result, Setup **setup);

Path trial_label(const Trials *trials, int64_t index); /* such as "lora, seq-len 512" */
