/* Putting a result in place of what --out holds. Only what heft wrote is deleted, and only for a whole
 * draft. */
#pragma once

#include "tools/train/setup.h"

#define DRAFT_FOLDER ".unfinished"
#define MOVING_FOLDER ".moving" /* a whole draft, once its files have begun to move up */

/* Fails if --out holds a result that the run may not replace, or a user's file that is in the way of any. */
Status replace_check(const Job *job, bool may_replace);

/* Fails if a file of the draft would replace a user's. It warns of those that will lie beside the result. */
Status replace_check_draft(const Job *job);

/* The summary that `out` will have once it is settled. There may be none. */
Path replace_coming_summary(const char *out);

/* Puts a whole draft, which is one with a summary, in place of any earlier result. Stopped at any point, it
 * can be run again. */
Status replace_settle(const Job *job);
