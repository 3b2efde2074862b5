/* From the options of `heft measure` to its trials: each method, at each value of what is varied. */
#pragma once

#include "engine/base/reporter.h"
#include "engine/base/util.h"
#include "models/config.h"
#include "tools/cli/measure/trial.h"

typedef struct {
    char *method;  /* its entry in --methods */
    int64_t value; /* of what is varied */
    Trial trial;
} Row;

typedef struct {
    Options common; /* with this command's own defaults */
    Task task;
    const char *varied; /* "seq-len", "batch-size", "image-size", "layers" or null */
    int64_t rows_a_method;
    ARRAY(Row) rows; /* method by method */
} Design;

/* Refuses the mistakes that need no run to be seen. It opens no device and reads no weights. Free `design`
 * whatever this returns. */
Status design_create(const Options *options, const Reporter *reporter, Design *design);
void design_free(Design *design);
