/* How the ranks of a run keep together between its programs. Every rank makes these calls in the same order.
 * For a rank alone, whose communicator is null, they change nothing. */
#pragma once

#include "data/json.h"
#include "engine/communicator.h"
#include "engine/executor.h"

/* Rank 0 alone writes files and prints results. */
static inline bool is_rank_0(const Communicator *communicator)
{
    return !communicator || communicator->ranks.own == 0;
}

static inline int rank_count(const Communicator *communicator)
{
    return communicator ? communicator->ranks.count : 1;
}

/* Gives every rank the status and the message of the first whose `own` is not STATUS_OK. */
Status ranks_agree(Communicator *communicator, Status own);

/* Whether the last failure was one that the ranks agreed on, so that they can still act together. */
bool ranks_failed_together(const Communicator *communicator);

/* Gives every rank a new copy of the JSON of `rank`; the others' `own` is not read. Release it whatever this
 * returns. */
Status ranks_share_json(Communicator *communicator, int rank, const json_t *own, json_t **shared);

/* Adds each rank's number to `sum`, in the ranks' order. */
Status ranks_add_up(Communicator *communicator, double own, double *sum);

/* Rank 0 makes the call, and all get its status and message. Meanwhile the others serve its downloads from
 * their `executor`, which is null before the run is loaded. */
#define ON_RANK_0(communicator, executor, call)                                                              \
    ranks_follow(communicator, executor, is_rank_0(communicator) ? (call) : STATUS_OK)
Status ranks_follow(Communicator *communicator, Executor *executor, Status of_rank_0);

/* Gives STATUS_OK, or else the status to stop with. */
typedef Status (*StopQuery)(void);

/* All stop if any is asked to: a signal reaches each in its own time, or only one. `stop` may be null. */
Status ranks_stop(Communicator *communicator, StopQuery stop);
