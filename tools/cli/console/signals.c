#include "tools/cli/console/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "tools/launch/launch.h"
#include "tools/launch/stops.h"

#define RELAY_PATIENCE 2.0 /* seconds */
#define STACK_BYTES (512 * KIB)

/* Atomic, since a handler runs on any thread. */
static atomic_bool deferring;
static atomic_int request;
static atomic_llong insisted_at; /* in milliseconds; 0 before the first signal that insists */

static int queue[2]; /* a pipe */
static atomic_bool relaying;
static atomic_llong taken, passed_on; /* bytes */

static void *pass_on(void *nothing)
{
    char text[PIPE_BUF];
    for (ssize_t size; (size = read(queue[0], text, sizeof text)) > 0; passed_on += size)
        for (ssize_t at = 0, written = 1; at < size && written > 0; at += written)
            written = write(STDERR_FILENO, text + at, size - at);
    return nothing;
}

void relay_start(void)
{
    if (pipe2(queue, O_CLOEXEC) != 0 || fcntl(queue[1], F_SETFL, O_NONBLOCK) != 0)
        return;
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    sigset_t all, before; /* a handler may wait for the thread, so none must run on it */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    relaying = pthread_create(&thread, &attributes, pass_on, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
}

bool relay_is_behind(void)
{
    return passed_on < taken;
}

bool relay_take(const char *text, size_t size)
{
    if (!relaying)
        return false;
    ssize_t written = write(queue[1], text, size);
    taken += MAX(written, 0);
    return true;
}

bool relay_finish(void)
{
    for (double deadline = INFINITY; relay_is_behind(); usleep(2000)) {
        if (isinf(deadline) && request != STATUS_OK)
            deadline = seconds_now() + RELAY_PATIENCE;
        if (seconds_now() > deadline)
            return false;
    }
    relaying = false;
    return true;
}

static void say(const char *text)
{
    if (!launch_is_rank_0() || relay_take(text, strlen(text)))
        return;
    bool is_writable = poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, (int)(1000 * RELAY_PATIENCE)) > 0;
    ssize_t written = is_writable ? write(STDERR_FILENO, text, strlen(text)) : 0;
    (void)written;
}

static void handle(int number)
{
    Status status = stop_status(number);
    LaunchRole role = launch_role();
    bool supervised = role == SUPERVISED;
    if (!deferring) {
        /* A launcher sends SIGTERM when another rank has failed, whose message should be the last. */
        if (!supervised && !(role == LAUNCHED && number == SIGTERM))
            say("\nheft: " STOPPED_EARLY "\n");
        _exit((int)status);
    }
    long long now = (long long)(seconds_now() * 1000) + 1, first = 0;
    bool again = signal_insists(number) && !atomic_compare_exchange_strong(&insisted_at, &first, now);
    if (atomic_compare_exchange_strong(&request, &(int){STATUS_OK}, (int)status)) {
        say("\nnote: finishing this step and saving; a second Ctrl-C stops at once\n");
    } else if (again && !supervised && now - first > ECHO_MILLISECONDS) {
        say("\nheft: " STOPPED_AT_ONCE "\n");
        relay_finish();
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
