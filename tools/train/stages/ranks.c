#include "tools/train/stages/ranks.h"

#include <stdlib.h>
#include <string.h>

static bool agreed_to_fail; /* at the last meeting. A process is a rank of one run at most */

/* Gives every rank a new copy of the text of `rank`. Free it whatever this returns. */
static Status share_text(Communicator *communicator, int rank, const char *own, char **shared)
{
    bool sends = !communicator || rank == communicator->ranks.own;
    int64_t size = sends ? (int64_t)strlen(own) + 1 : 0;
    *shared = NULL;
    TRY(communicator_broadcast(communicator, rank, &size, sizeof size));
    *shared = sends ? text_copy(own) : host_zeroed(size, 1);
    return communicator_broadcast(communicator, rank, *shared, size);
}

Status ranks_share_json(Communicator *communicator, int rank, const json_t *own, json_t **shared)
{
    char *own_text = !communicator || rank == communicator->ranks.own
                         ? json_dumps(own, JSON_COMPACT | JSON_ENCODE_ANY)
                         : NULL,
         *text;
    Status status = share_text(communicator, rank, own_text ? own_text : "null", &text);
    *shared = status == STATUS_OK ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    free(text);
    free(own_text);
    return status;
}

/* Gives every rank the message of `rank`. */
static Status fail_as(Communicator *communicator, int rank, Status failure)
{
    char *message;
    Status status = share_text(communicator, rank, status_message(), &message);
    agreed_to_fail = status == STATUS_OK;
    if (agreed_to_fail)
        status_describe("%s", message);
    free(message);
    return agreed_to_fail ? failure : status;
}

bool ranks_failed_together(const Communicator *communicator)
{
    return !communicator || agreed_to_fail;
}

Status ranks_agree(Communicator *communicator, Status own)
{
    if (!communicator)
        return own;
    agreed_to_fail = false;
    Status *all = host_zeroed(communicator->ranks.count, sizeof *all);
    Status status = communicator_gather(communicator, &own, sizeof own, all);
    for (int rank = 0; status == STATUS_OK && rank < communicator->ranks.count; rank++)
        if (all[rank] != STATUS_OK)
            status = fail_as(communicator, rank, all[rank]);
    free(all);
    return status;
}

Status ranks_add_up(Communicator *communicator, double own, double *sum)
{
    double *all = host_zeroed(rank_count(communicator), sizeof *all);
    Status status = communicator_gather(communicator, &own, sizeof own, all);
    for (int rank = 0; rank < rank_count(communicator); rank++)
        *sum += all[rank];
    free(all);
    return status;
}

Status ranks_follow(Communicator *communicator, Executor *executor, Status of_rank_0)
{
    if (communicator && executor)
        TRY((is_rank_0(communicator) ? executor_end_downloads : executor_serve_downloads)(executor));
    return ranks_agree(communicator, of_rank_0);
}

Status ranks_stop(Communicator *communicator, StopQuery stop)
{
    return stop ? ranks_agree(communicator, stop()) : STATUS_OK;
}
