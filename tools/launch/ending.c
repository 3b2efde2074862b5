#include "tools/launch/ending.h"

#include <errno.h>
#include <string.h>
#include <sys/wait.h>

#include "engine/base/util.h"

Ending ending_of(Status status)
{
    Ending ending = {.known = true, .status = status};
    text_append(ending.message, sizeof ending.message, "%s", status == STATUS_OK ? "" : status_message());
    return ending;
}

int wait_for_process(pid_t child)
{
    int how = 0;
    while (waitpid(child, &how, 0) < 0 && errno == EINTR)
        continue;
    return how;
}

Status process_failure(int how)
{
    if (WIFSIGNALED(how) && WTERMSIG(how) == SIGKILL)
        return FAIL("its process was killed, most likely because memory ran out");
    if (WIFSIGNALED(how))
        return FAIL("its process died of signal %d (%s)", WTERMSIG(how), strsignal(WTERMSIG(how)));
    return FAIL("its process ended with status %d", WEXITSTATUS(how));
}

Status blame_rank(int rank, Status status, const char *message)
{
    status_describe("rank %d: %s", rank, message);
    return status;
}

/* Only first lines are compared, since rank 0 may add what it alone knows of the run's files. */
static bool is_same_failure(const Ending *a, const Ending *b)
{
    size_t length = strcspn(a->message, "\n");
    return a->status == b->status && length == strcspn(b->message, "\n") &&
           strncmp(a->message, b->message, length) == 0;
}

static bool went_wrong(const Ending *ending)
{
    return ending->known && (ending->died || !is_orderly(ending->status));
}

/* A death comes first whenever it was seen: the others may notice it sooner than the supervisor does. */
static bool comes_before(const Ending *a, const Ending *b)
{
    return a->died != b->died ? a->died : a->at < b->at;
}

Status endings_judge(const Ending *endings, int count)
{
    const Ending *cause = NULL;
    for (const Ending *each = endings; each < endings + count; each++)
        if (went_wrong(each) && (!cause || comes_before(each, cause)))
            cause = each;
    for (int rank = 0; cause && rank < count; rank++)
        if (cause->died || !endings[rank].known || !is_same_failure(cause, &endings[rank]))
            return blame_rank((int)(cause - endings), cause->status, cause->message);
    status_describe("%s", endings[0].message);
    return endings[0].status;
}
