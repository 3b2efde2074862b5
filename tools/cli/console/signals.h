/* The signals that stop `train`, and the relay that keeps a blocked standard error from holding it up. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "engine/base/status.h"

/* From here on each ends the process at once, with its status: there is nothing to save yet. */
void catch_signals(void);

/* From here on the first is only remembered, and a second that insists ends the process. Under --gpus, it is
 * the supervisor that counts them. */
void defer_signals(void);

/* The status of the one that was remembered, or STATUS_OK. */
Status deferred_signal(void);

/* While a run has work to lose, a thread writes standard error, so a terminal after Ctrl-S or a pipe that
 * nobody reads holds up only that thread. What finds its queue full is dropped. */
void relay_start(void);
bool relay_is_behind(void);
bool relay_take(const char *text, size_t size); /* false if the relay is off */

/* Waits until all has been written, and turns the relay off. Returns false if a signal came and nobody reads.
 */
bool relay_finish(void);
