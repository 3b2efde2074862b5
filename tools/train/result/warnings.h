/* The warnings that a reporter has kept, to and from JSON's "warnings". The reporter may be null. */
#pragma once

#include "tools/train/setup.h"

json_t *warnings_json(const Reporter *reporter); /* a new list */

/* Keeps those of a list too, without saying them again. */
void warnings_restore(const Reporter *reporter, const json_t *list);

/* Gives rank 0 those that only other ranks met. Every rank calls it. */
Status warnings_gather(const Job *job);
