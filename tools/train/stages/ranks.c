#include "tools/train/stages/ranks.h"

#include <stdlib.h>
#include <string.h>

static bool agreed_to_fail; /* at the last meeting. A process is a rank of one run at most */

Status lockstep_share_text(const Job *job, int rank, const char *own, char **shared)
{
    bool sends = rank == job->options.ranks.own;
    int64_t size = sends ? (int64_t)strlen(own) + 1 : 0;
    *shared = NULL;
    TRY(peers_broadcast(job->peers, rank, &size, sizeof size));
    *shared = sends ? text_copy(own) : host_zeroed(size, 1);
    return peers_broadcast(job->peers, rank, *shared, size);
}

/* Gives every rank the message of `rank`. */
static Status fail_as(const Job *job, int rank, Status failure)
{
    char *message;
    Status status = lockstep_share_text(job, rank, status_message(), &message);
    agreed_to_fail = status == STATUS_OK;
    if (agreed_to_fail)
        status_describe("%s", message);
    free(message);
    return agreed_to_fail ? failure : status;
}

bool lockstep_failed_together(const Job *job)
{
    return !job->peers || agreed_to_fail;
}

Status lockstep_agree(const Job *job, Status own)
{
    if (!job->peers)
        return own;
    agreed_to_fail = false;
    int count = job->options.ranks.count;
    Status *all = host_zeroed(count, sizeof *all);
    Status status = peers_gather(job->peers, &own, sizeof own, all);
    for (int rank = 0; status == STATUS_OK && rank < count; rank++)
        if (all[rank] != STATUS_OK)
            status = fail_as(job, rank, all[rank]);
    free(all);
    return status;
}

Status lockstep_follow(const Job *job, Status of_rank_0)
{
    if (job->peers && job->executor)
        TRY((job_leads(job) ? executor_end_downloads : executor_serve_downloads)(job->executor));
    return lockstep_agree(job, of_rank_0);
}

Status lockstep_stop(const Job *job, StopQuery stop)
{
    return stop ? lockstep_agree(job, stop()) : STATUS_OK;
}
