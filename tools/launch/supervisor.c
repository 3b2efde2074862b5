/* Each rank has a socket to the supervisor, whose closing shows that the rank is gone. Rank 0 sends NCCL's id
 * through it, and the others are forked with it. */
#include "tools/launch/supervisor.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/util.h"
#include "tools/launch/stops.h"

typedef struct {
    CommunicatorId id; /* unless the ending is known */
    Ending ending;
} Packet;

typedef struct {
    int count, started, running;
    pid_t *children;        /* [count]; 0 for one that is gone */
    Ending *endings;        /* [count] */
    struct pollfd *watched; /* [count + 1]: the sockets, then the signals */
    sigset_t old_mask;
    CommunicatorId id;
    bool has_id;
    int request;        /* the first stop signal */
    double insisted_at; /* when the first came of those that insist; or 0 */
    bool insisted;
    double deadline; /* for those still running */
} Supervisor;

/* It fails only if the supervisor is gone, and this process is then about to follow. */
static void send_packet(int socket, const Packet *packet)
{
    TEMP_FAILURE_RETRY(send(socket, packet, sizeof *packet, MSG_NOSIGNAL));
}

void supervised_report(const Supervised *rank, Status status)
{
    Packet packet = {.ending = ending_of(status)};
    packet.ending.at = seconds_now();
    send_packet(rank->socket, &packet);
}

/* Fills `rank` in the new process alone. */
static Status start_next(Supervisor *s, Supervised *rank)
{
    int ends[2], own = s->started;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return FAIL("cannot make a socket for rank %d: %s", own, strerror(errno));
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            raise(SIGKILL);
        close(ends[0]);
        sigprocmask(SIG_SETMASK, &s->old_mask, NULL);
        *rank = (Supervised){{own, s->count}, s->id, ends[1]};
        return STATUS_OK;
    }
    Status status = child < 0 ? FAIL("cannot start rank %d: %s", own, strerror(errno)) : STATUS_OK;
    close(ends[1]);
    s->watched[own].fd = ends[0];
    TRY(status);
    s->children[own] = child;
    s->started++;
    s->running++;
    return STATUS_OK;
}

static int wait_for(Supervisor *s, int rank)
{
    int how = wait_for_process(s->children[rank]);
    s->children[rank] = 0;
    s->running--;
    return how;
}

static void signal_all(const Supervisor *s, int number)
{
    for (int rank = 0; rank < s->started; rank++)
        if (s->children[rank])
            kill(s->children[rank], number);
}

/* A rank takes any number of signals as one request, so it does not matter if its group had this one too. */
static void take_signal(Supervisor *s)
{
    struct signalfd_siginfo info;
    if (read(s->watched[s->count].fd, &info, sizeof info) != sizeof info)
        return;
    int number = (int)info.ssi_signo;
    if (!s->request) {
        s->request = number;
        signal(SIGPIPE, SIG_IGN); /* Ctrl-C has ended a `| tee` too */
        signal_all(s, number);
    }
    if (!signal_insists(number))
        return;
    if (s->insisted_at == 0) {
        s->insisted_at = seconds_now();
    } else if (seconds_now() - s->insisted_at > ECHO_MILLISECONDS / 1e3) {
        s->insisted = true;
        s->deadline = 0;
    }
}

static Status describe_death(int how)
{
    sigset_t stops = stop_signals();
    if (WIFSIGNALED(how) && sigismember(&stops, WTERMSIG(how))) { /* which only `train` catches */
        status_describe("stopped by a signal");
        return stop_status(WTERMSIG(how));
    }
    Status status = (Status)WEXITSTATUS(how);
    if (WIFSIGNALED(how) || status == STATUS_OK || !is_orderly(status))
        return process_failure(how);
    status_describe(STOPPED_EARLY);
    return status;
}

static void receive_packet(Supervisor *s, int rank)
{
    Ending *ending = &s->endings[rank];
    Packet packet;
    if (TEMP_FAILURE_RETRY(recv(s->watched[rank].fd, &packet, sizeof packet, 0)) != sizeof packet) {
        close(s->watched[rank].fd);
        s->watched[rank].fd = -1;
        int how = wait_for(s, rank);
        if (ending->known && WIFEXITED(how) && WEXITSTATUS(how) == (int)ending->status)
            return;
        if (!ending->known || is_orderly(ending->status)) {
            *ending = ending_of(describe_death(how));
            ending->died = true;
            s->deadline = 0;
        }
    } else if (packet.ending.known) {
        *ending = packet.ending;
        if (!is_orderly(ending->status))
            s->deadline = MIN(s->deadline, seconds_now() + GRACE_SECONDS);
    } else {
        s->id = packet.id;
        s->has_id = true;
    }
}

/* Returns in each new rank too. */
static Status watch(Supervisor *s, Supervised *rank)
{
    do {
        while (s->started < (s->has_id ? s->count : 1)) {
            TRY(start_next(s, rank));
            if (rank->ranks.count)
                return STATUS_OK;
        }
        double left = MAX(s->deadline - seconds_now(), 0);
        int ready = poll(s->watched, s->count + 1, isinf(left) ? -1 : (int)ceil(left * 1e3));
        if (ready < 0 && errno != EINTR)
            return FAIL("cannot watch the ranks: %s", strerror(errno));
        take_signal(s);
        for (int each = 0; ready > 0 && each < s->started; each++)
            if (s->watched[each].revents)
                receive_packet(s, each);
    } while (s->running > 0 && seconds_now() < s->deadline);
    return STATUS_OK;
}

static Status judge(const Supervisor *s)
{
    const Ending *dead = NULL;
    for (int rank = 0; rank < s->started; rank++)
        dead = s->endings[rank].died ? &s->endings[rank] : dead;
    if (s->insisted)
        status_describe(STOPPED_AT_ONCE);
    else if (s->request && dead && is_orderly(dead->status))
        status_describe("%s", dead->message);
    else
        return endings_judge(s->endings, s->started);
    return stop_status(s->request);
}

static Status open_signals(Supervisor *s)
{
    sigset_t stops = stop_signals();
    sigprocmask(SIG_BLOCK, &stops, &s->old_mask);
    signal(SIGCHLD, SIG_DFL); /* were it ignored, the way that a rank ended would be lost */
    s->watched[s->count].fd = signalfd(-1, &stops, SFD_NONBLOCK | SFD_CLOEXEC);
    return s->watched[s->count].fd < 0 ? FAIL("cannot watch for signals: %s", strerror(errno)) : STATUS_OK;
}

static void end_all(Supervisor *s)
{
    signal_all(s, SIGKILL);
    for (int rank = 0; rank < s->started; rank++)
        if (s->children[rank])
            wait_for(s, rank);
}

static void supervisor_free(Supervisor *s)
{
    for (int i = 0; i <= s->count; i++)
        if (s->watched[i].fd >= 0)
            close(s->watched[i].fd);
    free(s->watched);
    free(s->endings);
    free(s->children);
}

Status supervise(int count, Status (*make_id)(int count, CommunicatorId *id), Supervised *rank)
{
    Supervisor s = {.count = count, .deadline = INFINITY};
    s.children = host_zeroed(count, sizeof *s.children);
    s.endings = host_zeroed(count, sizeof *s.endings);
    s.watched = host_zeroed(count + 1, sizeof *s.watched);
    for (int i = 0; i <= count; i++)
        s.watched[i] = (struct pollfd){-1, POLLIN};
    *rank = (Supervised){0};
    Status status = open_signals(&s);
    if (status == STATUS_OK)
        status = watch(&s, rank);
    bool supervises = rank->ranks.count == 0;
    if (supervises)
        end_all(&s);
    if (supervises && status == STATUS_OK)
        status = judge(&s);
    supervisor_free(&s);
    if (supervises || rank->ranks.own > 0)
        return status;
    TRY(make_id(count, &rank->id));
    send_packet(rank->socket, &(Packet){rank->id});
    return STATUS_OK;
}
