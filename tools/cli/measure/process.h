/* A trial in a process of its own. The program is executed afresh: a mere fork would inherit its parent's
 * peak, and neither CUDA nor OpenMP survives one. */
#pragma once

#include <stdio.h>

#include "tools/cli/measure/trial.h"

/* The program's first argument in that process. It is not for users. */
#define TRIAL_COMMAND "measure-trial"

/* Passes on each message of trial_conduct(), and then "failure", [status, message], if the trial failed. It
 * returns when the process is gone, and fails, saying how, if that did not end of its own accord. */
Status trial_spawn(const Trial *trial, TrialListener *listen, void *context);

/* The other side, given the arguments after TRIAL_COMMAND. It starts the ranks of --gpus, and dies with its
 * parent. `job` is as in trial_conduct(). */
Status trial_serve(char **arguments, FILE *channel, Job **job);
