/* How each rank ended, and the one status and message that stand for them all. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "engine/base/status.h"

/* A rank that fails gives the others so long to meet the same failure, before it is taken to be its own. */
#define GRACE_SECONDS 2.0

typedef struct {
    bool known; /* false for a rank that has not ended */
    bool died;  /* without reporting a status */
    Status status;
    double at; /* in seconds, where the ranks share a clock */
    char message[4096];
} Ending;

/* Success, or a stop that the ranks agreed on: the others will end too, however long that takes. */
static inline bool is_orderly(Status status)
{
    return status == STATUS_OK || status == STATUS_INTERRUPTED || status == STATUS_TERMINATED;
}

Ending ending_of(Status status); /* with the status message */

/* What the ranks share is rank 0's ending. Otherwise it is that of the first to go wrong, whom it names. */
Status endings_judge(const Ending *endings, int count);

/* Makes the status message that of one rank. */
Status blame_rank(int rank, Status status, const char *message);

/* The first returns how the child ended, as waitpid() gives it. The second fails, with that as the message.
 */
int wait_for_process(pid_t child);
Status process_failure(int how);
