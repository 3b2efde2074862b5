#include "tools/train/stages/ranks.h"

#include <stdlib.h>
#include <string.h>

static bool agreed_to_fail; /* at the last meeting. A process is a rank of one run at most */

/* Gives every rank a new copy of the text of `rank`. Free it whatever this returns. */
static Status share_text(Peers *peers, int rank, const char *own, char **shared)
{
    bool sends = !peers || rank == peers->ranks.own;
    int64_t size = sends ? (int64_t)strlen(own) + 1 : 0;
    *shared = NULL;
    TRY(peers_broadcast(peers, rank, &size, sizeof size));
    *shared = sends ? text_copy(own) : host_zeroed(size, 1);
    return peers_broadcast(peers, rank, *shared, size);
}

Status ranks_share_json(Peers *peers, int rank, const json_t *own, json_t **shared)
{
    char *own_text =
             !peers || rank == peers->ranks.own ? json_dumps(own, JSON_COMPACT | JSON_ENCODE_ANY) : NULL,
         *text;
    Status status = share_text(peers, rank, own_text ? own_text : "null", &text);
    *shared = status == STATUS_OK ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    free(text);
    free(own_text);
    return status;
}

/* Gives every rank the message of `rank`. */
static Status fail_as(Peers *peers, int rank, Status failure)
{
    char *message;
    Status status = share_text(peers, rank, status_message(), &message);
    agreed_to_fail = status == STATUS_OK;
    if (agreed_to_fail)
        status_describe("%s", message);
    free(message);
    return agreed_to_fail ? failure : status;
}

bool ranks_failed_together(const Peers *peers)
{
    return !peers || agreed_to_fail;
}

Status ranks_agree(Peers *peers, Status own)
{
    if (!peers)
        return own;
    agreed_to_fail = false;
    Status *all = host_zeroed(peers->ranks.count, sizeof *all);
    Status status = peers_gather(peers, &own, sizeof own, all);
    for (int rank = 0; status == STATUS_OK && rank < peers->ranks.count; rank++)
        if (all[rank] != STATUS_OK)
            status = fail_as(peers, rank, all[rank]);
    free(all);
    return status;
}

Status ranks_add_up(Peers *peers, double own, double *sum)
{
    double *all = host_zeroed(rank_count(peers), sizeof *all);
    Status status = peers_gather(peers, &own, sizeof own, all);
    for (int rank = 0; rank < rank_count(peers); rank++)
        *sum += all[rank];
    free(all);
    return status;
}

Status ranks_follow(Peers *peers, Executor *executor, Status of_rank_0)
{
    if (peers && executor)
        TRY((is_rank_0(peers) ? executor_end_downloads : executor_serve_downloads)(executor));
    return ranks_agree(peers, of_rank_0);
}

Status ranks_stop(Peers *peers, StopQuery stop)
{
    return stop ? ranks_agree(peers, stop()) : STATUS_OK;
}
