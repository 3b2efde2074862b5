#include "tools/cli/signals.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/util.h"
#include "tools/cli/relay.h"
#include "tools/launch/launch.h"
#include "tools/launch/stops.h"

/* Atomic, since a handler runs on any thread. */
static atomic_bool deferring;
static atomic_int request;
static atomic_llong insisted_at; /* in milliseconds; 0 before the first signal that insists */

static void say(const char *text)
{
    if (!launch_leads() || relay_take(text, strlen(text)))
        return;
    bool has_room = poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, (int)(1000 * RELAY_PATIENCE)) > 0;
    ssize_t written = has_room ? write(STDERR_FILENO, text, strlen(text)) : 0;
    (void)written;
}

static bool was_signalled(void)
{
    return request != STATUS_OK;
}

bool wait_for_reader(void)
{
    return relay_finish(was_signalled);
}

static void handle(int number)
{
    Status status = stop_status(number);
    Part part = launch_seat().part;
    bool supervised = part == PART_SUPERVISED;
    if (!deferring) {
        /* A launcher sends SIGTERM when another rank has failed, whose message should be the last. */
        if (!supervised && !(part == PART_TASK && number == SIGTERM))
            say("\nheft: " STOPPED_EARLY "\n");
        _exit((int)status);
    }
    long long now = (long long)(seconds_now() * 1000) + 1, first = 0;
    bool again = signal_insists(number) && !atomic_compare_exchange_strong(&insisted_at, &first, now);
    if (atomic_compare_exchange_strong(&request, &(int){STATUS_OK}, (int)status)) {
        say("\nnote: finishing this step and saving; a second Ctrl-C stops at once\n");
    } else if (again && !supervised && now - first > ECHO_MILLISECONDS) {
        say("\nheft: " STOPPED_AT_ONCE "\n");
        wait_for_reader();
        _exit((int)status);
    }
}

static void handle_keeping_errno(int number)
{
    int saved = errno;
    handle(number);
    errno = saved;
}

void catch_signals(void)
{
    handle_stop_signals(handle_keeping_errno);
    signal(SIGPIPE, SIG_IGN); /* a reader that has gone must not end the run */
}

void defer_signals(void)
{
    deferring = true;
}

Status deferred_signal(void)
{
    return (Status)request;
}
