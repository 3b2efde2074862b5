#include "kernels/mpi/plugin/stream.h"

#include <assert.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine/base/util.h"
#include "kernels/mpi/plugin/pieces.h"

#define QUEUE_BATCHES 64
#define BATCH_COLLECTIVES 256

/* MPI moves data only while it is polled, but a thread that spins takes a core from the kernels, of this rank
 * or of the one that it waits for. So it naps, for longer as the wait goes on. In seconds: */
#define SPIN 300e-6 /* before the first nap, if the main thread has nothing else to do */
#define SHORTEST_NAP 50e-6
#define LONGEST_NAP 2e-3
#define NAP_SHARE 0.125 /* of the wait so far */
#define POLLS_PER_NAP 4 /* each takes a collective one stage on at most */

/* A start, or part of a long one. Its collectives are packed together, so all ranks must cut them alike. */
typedef struct {
    int count;
    Collective collectives[BATCH_COLLECTIVES];
} Batch;

typedef struct {
    Communicator communicator;
    Courier courier;
    pthread_t thread;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t for_worker, for_main;
    int64_t queued, done; /* batches; number n is at queue[n % QUEUE_BATCHES] */
    bool main_waits;
    bool halting, halted;
    int error;      /* MPI's, if that is why it halted */
    double gave_up; /* or after how many seconds */
    Batch queue[QUEUE_BATCHES];
} MpiStream;

static MpiStream *current;
static bool left_unfinished; /* a collective cannot be cancelled, and any later one would be mismatched */

Status check_mpi(int error, const char *what)
{
    if (error == MPI_SUCCESS)
        return STATUS_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(error, text, &length);
    return FAIL("%s failed: %s", what, text);
}

/* `deadline` is by seconds_now(). */
static void sleep_until(MpiStream *s, pthread_cond_t *condition, double deadline)
{
    if (deadline > INT32_MAX) {
        pthread_cond_wait(condition, &s->lock);
        return;
    }
    struct timespec time = {(time_t)deadline, (long)((deadline - floor(deadline)) * 1e9)};
    pthread_cond_clockwait(condition, &s->lock, CLOCK_MONOTONIC, &time);
}

/* Returns false if the stream is to halt. */
static bool nap(MpiStream *s, double waiting_since)
{
    double now = seconds_now(), waited = now - waiting_since;
    pthread_mutex_lock(&s->lock);
    if (!s->halting && !(s->main_waits && waited < SPIN))
        sleep_until(s, &s->for_worker, now + fmin(fmax(waited * NAP_SHARE, SHORTEST_NAP), LONGEST_NAP));
    bool goes_on = !s->halting;
    pthread_mutex_unlock(&s->lock);
    return goes_on;
}

static bool complete(Courier *courier, int error)
{
    MpiStream *s = (MpiStream *)((char *)courier - offsetof(MpiStream, courier));
    double began = seconds_now();
    int finished = 0;
    do {
        for (int poll = 0; poll < POLLS_PER_NAP && error == MPI_SUCCESS && !finished; poll++)
            error = MPI_Test(&courier->request, &finished, MPI_STATUS_IGNORE);
    } while (error == MPI_SUCCESS && !finished && nap(s, began));
    s->error = error; /* which is read only once the stream has halted */
    return error == MPI_SUCCESS && finished;
}

static void *work(void *stream)
{
    MpiStream *s = stream;
    pthread_mutex_lock(&s->lock);
    while (!s->halting) {
        if (s->done == s->queued) {
            pthread_cond_wait(&s->for_worker, &s->lock);
            continue;
        }
        const Batch *batch = &s->queue[s->done % QUEUE_BATCHES];
        pthread_mutex_unlock(&s->lock);
        bool carried = carry_collectives(&s->courier, batch->collectives, batch->count);
        pthread_mutex_lock(&s->lock);
        if (!carried)
            break;
        s->done++;
        pthread_cond_broadcast(&s->for_main);
    }
    s->halted = true;
    pthread_cond_broadcast(&s->for_main);
    pthread_mutex_unlock(&s->lock);
    return NULL;
}

/* With the lock held. Returns whether so many batches are done. */
static bool await(MpiStream *s, int64_t batches, double deadline)
{
    while (s->done < batches && !s->halted && seconds_now() < deadline) {
        s->main_waits = true;
        pthread_cond_signal(&s->for_worker);
        sleep_until(s, &s->for_main, deadline);
    }
    s->main_waits = false;
    return s->done >= batches;
}

/* With the lock held. Afterwards the worker touches neither MPI nor the collectives' memory. */
static void halt(MpiStream *s)
{
    s->halting = true;
    pthread_cond_signal(&s->for_worker);
    while (!s->halted)
        pthread_cond_wait(&s->for_main, &s->lock);
}

static int64_t start(Communicator *communicator, const Collective *collectives, int count)
{
    MpiStream *s = (MpiStream *)communicator;
    pthread_mutex_lock(&s->lock);
    for (int first = 0; first < count && await(s, s->queued + 1 - QUEUE_BATCHES, INFINITY);
         first += BATCH_COLLECTIVES) {
        Batch *batch = &s->queue[s->queued++ % QUEUE_BATCHES];
        batch->count = MIN(BATCH_COLLECTIVES, count - first);
        memcpy(batch->collectives, collectives + first, batch->count * sizeof *collectives);
    }
    int64_t started = s->queued;
    pthread_mutex_unlock(&s->lock);
    pthread_cond_signal(&s->for_worker);
    return started;
}

static void wait_for(Communicator *communicator, int64_t started)
{
    MpiStream *s = (MpiStream *)communicator;
    pthread_mutex_lock(&s->lock);
    await(s, started, INFINITY);
    pthread_mutex_unlock(&s->lock);
}

static Status synchronize(Communicator *communicator, double seconds)
{
    MpiStream *s = (MpiStream *)communicator;
    pthread_mutex_lock(&s->lock);
    if (!await(s, s->queued, seconds_now() + seconds) && !s->halted) {
        s->gave_up = seconds;
        halt(s);
    }
    bool halted = s->halted;
    pthread_mutex_unlock(&s->lock);
    if (!halted)
        return STATUS_OK;
    TRY(check_mpi(s->error, "a collective with the other ranks"));
    return FAIL("the other ranks did not answer within %g s", s->gave_up);
}

void stream_halt(void)
{
    if (!current)
        return;
    pthread_mutex_lock(&current->lock);
    halt(current);
    pthread_mutex_unlock(&current->lock);
}

static void close_stream(Communicator *communicator)
{
    MpiStream *s = (MpiStream *)communicator;
    stream_halt();
    pthread_join(s->thread, NULL);
    left_unfinished = s->done < s->queued;
    current = NULL;
    free(s);
}

/* "Open MPI v4.1.4", of all that the library says of itself. */
static void describe_library(char *description, size_t size)
{
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;
    MPI_Get_library_version(text, &length);
    snprintf(description, size, "%.*s", (int)strcspn(text, ",\n"), text);
}

Status stream_open(Device *cpu, Ranks ranks, Communicator **communicator)
{
    static const CommunicatorTable table = {COMMUNICATOR_TABLE_VERSION, close_stream, start, wait_for,
                                            synchronize};
    assert(!current);
    if (left_unfinished)
        return FAIL("an earlier collective with the other ranks never finished");
    MpiStream *s = host_zeroed(1, sizeof *s);
    s->communicator = (Communicator){&table, cpu, ranks};
    describe_library(s->communicator.description, sizeof s->communicator.description);
    s->courier = (Courier){ranks, MPI_REQUEST_NULL, complete};
    s->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    s->for_worker = s->for_main = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    int error = pthread_create(&s->thread, NULL, work, s);
    if (error) {
        free(s);
        return FAIL("cannot start a thread for the collectives: %s", strerror(error));
    }
    current = s;
    *communicator = &s->communicator;
    return STATUS_OK;
}
