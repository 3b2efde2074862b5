/* The plug-in's entry, and the start and end of MPI. */
#include "kernels/mpi/plugin.h"

#include <assert.h>
#include <math.h>
#include <mpi.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/base/util.h"
#include "kernels/mpi/plugin/stream.h"

#define POLL_MICROSECONDS 1000

static void (*describe_to_program)(const char *message);
static Ranks joined; /* with a count of 0 while MPI is not running */
static MPI_Comm last_group;

/* In place of engine/base's own, so that FAIL() sets the program's message. */
void status_describe(const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    describe_to_program(message);
}

/* Threads that start now leave signals to the main one. Returns the mask to go back to. */
static sigset_t block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

static Ranks place_in(MPI_Comm group)
{
    Ranks ranks;
    MPI_Comm_rank(group, &ranks.own);
    MPI_Comm_size(group, &ranks.count);
    return ranks;
}

static Status start_mpi(void)
{
    int threading;
    sigset_t before = block_signals();
    int error = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error != MPI_SUCCESS)
        return FAIL("MPI does not start (its error %d)", error);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    joined = place_in(MPI_COMM_WORLD);
    if (threading < MPI_THREAD_SERIALIZED)
        return FAIL("this MPI cannot be called from a second thread; build heft with one that can, such as "
                    "Open MPI");
    return STATUS_OK;
}

static Status join(Ranks *world, Ranks *host)
{
    TRY(start_mpi());
    MPI_Comm neighbours;
    TRY(check_mpi(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &neighbours),
                  "finding the ranks on this host"));
    *world = joined;
    *host = place_in(neighbours);
    MPI_Comm_free(&neighbours);
    return check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &last_group), "joining the other ranks");
}

/* It sleeps between polls, since the rank that it waits for may need the core. */
static Status gather_in(MPI_Comm group, void *all, int bytes, double seconds)
{
    static MPI_Request request; /* it outlives a wait that is given up */
    double deadline = seconds_now() + seconds;
    int finished = 0;
    int error = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all, bytes, MPI_BYTE, group, &request);
    while (error == MPI_SUCCESS && !finished) {
        if (seconds_now() > deadline)
            return FAIL("the other ranks did not answer within %g s", seconds);
        usleep(POLL_MICROSECONDS);
        error = MPI_Test(&request, &finished, MPI_STATUS_IGNORE);
    }
    return check_mpi(error, "a message to the other ranks");
}

static Status gather(void *all, int bytes)
{
    return gather_in(MPI_COMM_WORLD, all, bytes, INFINITY);
}

static Status gather_last(void *all, int bytes, double seconds)
{
    stream_halt();
    return gather_in(last_group, all, bytes, seconds);
}

static Status open_communicator(Device *cpu, Communicator **communicator)
{
    assert(joined.count > 0);
    sigset_t before = block_signals();
    Status status = stream_open(cpu, joined, communicator);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

static void leave(void)
{
    stream_halt();
    if (joined.count > 0)
        MPI_Finalize();
    joined = (Ranks){0};
}

static void abandon(int exit_status)
{
    stream_halt();
    if (joined.count > 0)
        MPI_Abort(MPI_COMM_WORLD, exit_status);
    _exit(exit_status);
}

__attribute__((visibility("default"))) MpiPluginEntry heft_mpi_plugin;

const MpiPlugin *heft_mpi_plugin(void (*describe)(const char *message))
{
    static const MpiPlugin plugin = {MPI_PLUGIN_VERSION, join,  gather, gather_last,
                                     open_communicator,  leave, abandon};
    describe_to_program = describe;
    return &plugin;
}
