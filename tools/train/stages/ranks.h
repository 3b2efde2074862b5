/* How the ranks of a job keep together between its programs. Every rank makes these calls in the same order.
 * For a rank alone they change nothing. */
#pragma once

#include "tools/job/job.h"

/* Rank 0 alone writes files and prints results. */
static inline bool job_leads(const Job *job)
{
    return job->options.ranks.own == 0;
}

/* Gives every rank the status and the message of the first whose `own` is not STATUS_OK. */
Status lockstep_agree(const Job *job, Status own);

/* Whether the last failure was one that the ranks agreed on, so that they can still act together. */
bool lockstep_failed_together(const Job *job);

/* Gives every rank a new copy of the text of `rank`; the others' `own` may be null. Free it whatever this
 * returns. */
Status lockstep_share_text(const Job *job, int rank, const char *own, char **shared);

/* Rank 0 makes the call, while the others serve its downloads, and all get its status and message. */
#define ON_RANK_0(job, call) lockstep_follow(job, job_leads(job) ? (call) : STATUS_OK)
Status lockstep_follow(const Job *job, Status of_rank_0);

/* Gives STATUS_OK, or else the status to stop with. */
typedef Status (*StopQuery)(void);

/* All stop if any is asked: a signal reaches each in its own time, or only one. `stop` may be null. */
Status lockstep_stop(const Job *job, StopQuery stop);
