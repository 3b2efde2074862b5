/* One run of `heft measure`, as the process that makes it sees it. It saves nothing. */
#pragma once

#include "tools/train/setup.h"

typedef struct {
    Options options; /* not resolved */
    int32_t layers;  /* in place of the model's own depth, with random weights; or 0 */
} Trial;

/* It borrows `value`, and fails where nobody listens any more. */
typedef Status TrialListener(void *context, const char *key, json_t *value);

/* Runs this rank's part of a trial. The first rank tells of it as it goes, so that a process which dies has
 * told its plan. The messages are:
 *     "note"      a text for the user
 *     "progress"  [what, done bytes, total bytes]
 *     "start"     the number of steps
 *     "metric"    a line as in metrics.jsonl
 *     "run"       an object of keys for the run, which replace any that came before
 * The caller closes `job`, whatever this returns, once the ranks have concluded (launch.h). */
Status trial_conduct(const Trial *trial, TrialListener *listen, void *context, Job **job);
