/* The signals that stop `train`. */
#pragma once

#include <stdbool.h>

#include "engine/base/status.h"

/* From here on each ends the process at once, with its status: there is nothing to save yet. */
void catch_signals(void);

/* From here on the first is only remembered, and a second that insists ends the process. Under --gpus, it is
 * the supervisor that counts them. */
void defer_signals(void);

/* The status of the one that was remembered, or STATUS_OK. */
Status deferred_signal(void);

/* Ends the relay, once the run has saved what it can. Returns false if a signal came and nobody reads. */
bool wait_for_reader(void);
