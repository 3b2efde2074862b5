/* One run of `heft measure`. It saves nothing. */
#pragma once

#include "tools/train/setup.h"

/* The program's first argument in a trial's own process. It is not for users. */
#define TRIAL_COMMAND "measure-trial"

/* Rank 0 reports as it goes, so that a process which dies has told its plan. The messages are:
 *     "note", "warning"   a text for the user
 *     "progress"          [what, done bytes, total bytes]
 *     "start"             the number of steps
 *     "metric"            a line as in metrics.jsonl
 *     "run"               an object of keys for the run, which replace any that came before
 *     "failure"           [status, message], only from another process
 * A listener borrows `value`, and fails where nobody listens any more. */
typedef struct {
    Status (*take)(void *context, const char *key, json_t *value);
    void *context;
} TrialListener;

typedef struct {
    Options options; /* not resolved */
    int32_t layers;  /* in place of the model's own depth, with random weights; or 0 */
} Trial;

/* Runs it in this process, which can run only one, with any ranks of --gpus. Close `setup` as main() does. */
Status trial_run_here(const Trial *trial, TrialListener listener, Setup **setup);

/* Runs it in a process of its own, and fails, saying how, if that did not end of its own accord. The program
 * is executed afresh: a mere fork would inherit its parent's peak, and neither CUDA nor OpenMP survives one.
 */
Status trial_spawn(const Trial *trial, TrialListener listener);

/* That process, given the arguments after TRIAL_COMMAND and options to fill. It dies with its parent. */
Status trial_serve(char **arguments, Options *options, Setup **setup);
