#include "engine/base/threads.h"

#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/util.h"

/* In seconds. */
#define TICK 0.005       /* between looks at the machine */
#define PATIENCE 0.005   /* a shorter stall passes by itself */
#define SETTLED 0.1      /* a full team that lasts so long was no mistake */
#define LONGEST_REST 2.0 /* trying a larger team in vain costs a few time slices, so about 2% of this */

#define TOLERATED 0.2              /* of the time, for which one thread may wait */
#define SPARE_ADDRESSES (32 * MIB) /* that stacks leave to the rest of the program */

/* Idle cores may be outside this process's set, and busy ones may hold only programs that give way. So a
 * larger team is always a trial: those that fail come ever more rarely, and one comes even with no idle core.
 */
int pace_team(Pace *p, int max_threads, double now, double waited, int idle)
{
    double elapsed = now - p->checked, unchanged = now - p->changed;
    int size = p->size;
    p->checked = now;
    p->stalled = fmax(p->stalled + waited - TOLERATED * elapsed, 0);
    if (size == 0) {
        size = 1 + idle;
        p->rest = TICK;
    } else if (p->stalled > PATIENCE) {
        size -= (int)fmin(fmax(round(waited / elapsed), 1), size - 1);
    } else if (size >= max_threads) {
        p->rest = unchanged > SETTLED ? TICK : p->rest;
    } else if (unchanged >= (idle > 0 ? p->rest : LONGEST_REST)) {
        size += idle > 0 ? idle : size;
        p->rest = fmin(4 * p->rest, LONGEST_REST);
    }
    size = MIN(size, max_threads);
    if (size != p->size)
        *p = (Pace){size, now, now, 0, p->rest};
    return size;
}

/* The number that `format` finds in a file of /proc, or 0. It allocates nothing. */
static double read_figure(const char *path, const char *format)
{
    char text[128] = "";
    double figure = 0;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    bool found = read(file, text, sizeof text - 1) > 0 && sscanf(text, format, &figure) == 1;
    close(file);
    return found ? figure : 0;
}

/* The seconds that a team's threads have spent ready to run but without a core, since each was last asked. */
static double seconds_waited(int team)
{
    static _Thread_local double before;
    double sum = 0;
#pragma omp parallel num_threads(team) reduction(+ : sum)
    {
        double total = 1e-9 * read_figure("/proc/thread-self/schedstat", "%*s %lf");
        sum += total - before;
        before = total;
    }
    return sum;
}

static int idle_cores(void)
{
    int running = (int)read_figure("/proc/loadavg", "%*s %*s %*s %lf");
    return MAX((int)sysconf(_SC_NPROCESSORS_ONLN) - running, 0);
}

static void *pass_gate(void *gate)
{
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

/* How many of `wanted` more threads the limits on processes and on addresses allow. OpenMP would end the
 * process to say so. */
static int startable(int wanted)
{
    void *spare = mmap(NULL, SPARE_ADDRESSES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (spare == MAP_FAILED)
        return 0;
    pthread_t threads[64];
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&gate);
    int count = 0;
    while (count < MIN(wanted, COUNT_OF(threads)) &&
           pthread_create(&threads[count], NULL, pass_gate, &gate) == 0)
        count++;
    pthread_mutex_unlock(&gate);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    munmap(spare, SPARE_ADDRESSES);
    return count;
}

int threads_now(int max_threads)
{
    static _Thread_local Pace pace; /* OpenMP keeps a team for each thread that starts loops */
    if (max_threads == 1)
        return 1;
    double now = seconds_now();
    if (pace.size > 0 && now - pace.checked < TICK)
        return MIN(pace.size, max_threads);
    const char *dynamic = getenv("OMP_DYNAMIC");
    if (dynamic && strcasecmp(dynamic, "false") == 0)
        return max_threads;

    int before = MAX(pace.size, 1);
    double waited = before > 1 ? seconds_waited(before) : 0;
    int size = pace_team(&pace, max_threads, now, waited, before < max_threads ? idle_cores() : 0);
    if (size > before) {
        pace.size = before + startable(size - before);
        seconds_waited(pace.size); /* what they waited before they joined does not count */
    }
    return pace.size;
}
