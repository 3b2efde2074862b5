#include "tools/cli/relay.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "engine/base/util.h"

#define STACK_BYTES (512 * KIB)

static int queue[2]; /* a pipe */
static atomic_bool is_on;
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
    is_on = pthread_create(&thread, &attributes, pass_on, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
}

bool relay_is_behind(void)
{
    return passed_on < taken;
}

bool relay_take(const char *text, size_t size)
{
    if (!is_on)
        return false;
    ssize_t written = write(queue[1], text, size);
    taken += MAX(written, 0);
    return true;
}

bool relay_finish(bool (*hurried)(void))
{
    for (double deadline = INFINITY; relay_is_behind(); usleep(2000)) {
        if (isinf(deadline) && hurried())
            deadline = seconds_now() + RELAY_PATIENCE;
        if (seconds_now() > deadline)
            return false;
    }
    is_on = false;
    return true;
}
