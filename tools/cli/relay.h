/* Standard error while a run has work to lose. A thread does the writing, so a terminal after Ctrl-S or a
 * pipe that nobody reads holds up only that thread. What finds its queue full is dropped. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

void relay_start(void);

/* Waits until all has been written, after which the relay is off. It gives up `RELAY_PATIENCE` after
 * `hurried` first holds, and returns false. */
#define RELAY_PATIENCE 2.0 /* seconds */
bool relay_finish(bool (*hurried)(void));

bool relay_is_behind(void);

/* Returns false if the relay is off. A signal handler may call this, and relay_finish(). */
bool relay_take(const char *text, size_t size);
