/* Stands in for NCCL, between processes. What NCCL reports, this reports alike. Where NCCL would hang or give
 * wrong data, this faults. */
#include "tests/cudasim/simulator/nccl.h"

#include <chrono>
#include <memory>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utility>
#include <vector>

#include "tests/cudasim/simulator/collectives.h"
#include "tests/cudasim/simulator/memory.h"
#include "tests/cudasim/simulator/report.h"
#include "tests/cudasim/simulator/streams.h"

using namespace cudasim;

typedef std::chrono::steady_clock Clock;

struct Member {
    Mailbox mailbox;
    int own, ranks;
    NcclResult error;
    bool aborted, posted;
    Clock::time_point posted_at;
};

/* Queued work outlives the handle. */
struct NcclComm {
    std::shared_ptr<Member> member;
};

struct Grouped {
    CollectiveCall call;
    std::shared_ptr<Member> member;
    cudaStream_t stream;
};

static std::vector<Grouped> group;
static int group_depth;
static char last_error[256];

template <class... Arguments>
static NcclResult warn(NcclResult result, const char *format, Arguments... values)
{
    snprintf(last_error, sizeof last_error, format, values...);
    return result;
}

static bool peer_to_peer(const Member &member, const char *flaw)
{
    const char *disabled = getenv("NCCL_P2P_DISABLE");
    return member.ranks > 1 && setting_is("NCCL", flaw) && !(disabled && atoi(disabled) == 1);
}

static void post(Member &member, const std::string &subject)
{
    snprintf(member.mailbox.letter(member.own).subject, sizeof(Letter::subject), "%s", subject.c_str());
    member.mailbox.post();
    member.posted = true;
    member.posted_at = Clock::now();
}

/* A rank that has gone leaves time for the program to notice, or for its launcher to end it. */
static void lose_patience(const Member &member, int missing, bool gone)
{
    constexpr double USUAL_PATIENCE = 120, PATIENCE_WITH_THE_DEAD = 10;
    double patience = *setting("PATIENCE") ? atof(setting("PATIENCE"))
                      : gone               ? PATIENCE_WITH_THE_DEAD
                                           : USUAL_PATIENCE;
    if (std::chrono::duration<double>(Clock::now() - member.posted_at).count() < patience)
        return;
    const char *subject = member.mailbox.letter(member.own).subject;
    if (missing < 0)
        fault("NCCL would hang: peer-to-peer is broken, and rank %d waits in %s", member.own, subject);
    fault("NCCL would hang: rank %d waits in %s, but rank %d %s", member.own, subject, missing,
          gone ? "has gone" : "never calls it");
}

/* Whether every rank has posted in this round. It faults if they have not all made the same call. */
static bool all_have_posted(Member &member)
{
    int missing = member.mailbox.missing_rank();
    if (missing >= 0) {
        bool gone = !setting_is("NCCL", "silent") && member.mailbox.has_gone(missing);
        if (gone)
            member.error = warn(NCCL_REMOTE_ERROR, "rank %d has gone", missing);
        lose_patience(member, missing, gone);
        return false;
    }
    const char *subject = member.mailbox.letter(member.own).subject;
    for (int rank = 0; rank < member.ranks; rank++)
        if (strcmp(member.mailbox.letter(rank).subject, subject) != 0)
            fault("NCCL would hang or corrupt data: rank %d calls %s, but rank %d calls %s", member.own,
                  subject, rank, member.mailbox.letter(rank).subject);
    return true;
}

static void end_round(Member &member)
{
    member.mailbox.next_round();
    member.posted = false;
}

/* Takes a collective on from its element `*first`, as far as the other ranks allow. True once it is over. */
static bool advance(Member &member, const CollectiveCall &call, const std::string &subject, size_t *first)
{
    for (; *first < call.count && !member.aborted; *first += call.round_count()) {
        if (!member.posted) {
            call.send(*first, member.mailbox);
            post(member, subject);
        }
        if (!all_have_posted(member))
            return false;
        if (peer_to_peer(member, "p2p-hangs")) {
            usleep(50'000);
            lose_patience(member, -1, false);
            return false;
        }
        call.receive(*first, member.mailbox, peer_to_peer(member, "p2p-zeros"));
        end_round(member);
    }
    return true;
}

/* A group's collectives run at the same time. */
static void judge_pair(const CollectiveCall &a, const CollectiveCall &b)
{
    if (a.written().overlaps(b.written()) || a.written().overlaps(b.read()) || a.read().overlaps(b.written()))
        fault("a race within an NCCL group: %s overlaps %s", a.description().c_str(),
              b.description().c_str());
}

/* NCCL shares a group out among its channels as a whole, so the ranks must group their calls alike. */
static void launch_group()
{
    std::vector<Grouped> calls = std::exchange(group, {});
    for (size_t i = 0; i < calls.size(); i++) {
        const Grouped &one = calls[i];
        for (size_t earlier = 0; earlier < i; earlier++)
            judge_pair(calls[earlier].call, one.call);
        std::string subject = one.call.description();
        if (calls.size() > 1)
            subject += " (" + std::to_string(i + 1) + " of a group of " + std::to_string(calls.size()) + ")";
        hold_for_group(one.stream, false);
        trace("exchange %zu %d %s", one.call.written().bytes, stream_number(one.stream), subject.c_str());
        enqueue_stalling(one.stream, [one, subject, first = size_t{0}]() mutable {
            return advance(*one.member, one.call, subject, &first);
        });
    }
}

NcclResult ncclGroupStart()
{
    group_depth++;
    return NCCL_SUCCESS;
}

NcclResult ncclGroupEnd()
{
    if (group_depth == 0)
        return warn(NCCL_INVALID_USAGE, "%s without a group", __func__);
    if (--group_depth == 0)
        launch_group();
    if (setting_is("NCCL", "leaves-error"))
        cudaSetDevice(-1);
    return NCCL_SUCCESS;
}

static NcclResult submit(CollectiveCall call, NcclComm *comm, cudaStream_t stream)
{
    call.own = comm->member->own;
    call.ranks = comm->member->ranks;
    if (call.root < 0 || call.root >= call.ranks)
        return warn(NCCL_INVALID_ARGUMENT, "invalid root %d", call.root);
    if (call.count == 0)
        return NCCL_SUCCESS;
    call.judge();
    ncclGroupStart();
    group.push_back({call, comm->member, stream});
    hold_for_group(stream, true);
    return ncclGroupEnd();
}

NcclResult ncclAllReduce(const void *from, void *to, size_t count, NcclType type, NcclOperator,
                         NcclComm *comm, cudaStream_t stream)
{
    return submit({ALL_REDUCE, (const char *)from, (char *)to, count, type}, comm, stream);
}

NcclResult ncclReduceScatter(const void *from, void *to, size_t count, NcclType type, NcclOperator,
                             NcclComm *comm, cudaStream_t stream)
{
    return submit({REDUCE_SCATTER, (const char *)from, (char *)to, count, type}, comm, stream);
}

NcclResult ncclAllGather(const void *from, void *to, size_t count, NcclType type, NcclComm *comm,
                         cudaStream_t stream)
{
    return submit({ALL_GATHER, (const char *)from, (char *)to, count, type}, comm, stream);
}

NcclResult ncclBroadcast(const void *from, void *to, size_t count, NcclType type, int root, NcclComm *comm,
                         cudaStream_t stream)
{
    return submit({BROADCAST, (const char *)from, (char *)to, count, type, root}, comm, stream);
}

NcclResult ncclGetUniqueId(NcclId *id)
{
    *id = make_room();
    return NCCL_SUCCESS;
}

/* The first round tells where each rank is. As in NCCL, NCCL_HOSTID lets one machine pass for several. */
static NcclResult introduce(Member &member)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    char *place = member.mailbox.letter(member.own).body;
    snprintf(place, sizeof(Letter::body), "GPU %d of %s", current_gpu(),
             getenv("NCCL_HOSTID") ? getenv("NCCL_HOSTID") : host);
    post(member, "ncclCommInitRank for " + std::to_string(member.ranks) + " ranks");
    while (!all_have_posted(member))
        if (member.error)
            return member.error;
    for (int rank = 0; rank < member.ranks; rank++)
        for (int other = 0; other < rank; other++)
            if (strcmp(member.mailbox.letter(rank).body, member.mailbox.letter(other).body) == 0)
                return warn(NCCL_INVALID_USAGE, "Duplicate GPU: ranks %d and %d are both on %.100s", other,
                            rank, member.mailbox.letter(rank).body);
    end_round(member);
    return NCCL_SUCCESS;
}

static int simulated_version()
{
    if (*setting("NCCL_VERSION"))
        return atoi(setting("NCCL_VERSION"));
    return setting_is("NCCL", "old") ? 21701 : NCCL_OLDEST_VERSION;
}

static bool needs_numa()
{
    const char *enabled = getenv("NCCL_CUMEM_HOST_ENABLE");
    return simulated_version() >= 22400 && simulated_version() < 22603 && !(enabled && atoi(enabled) == 0);
}

NcclResult ncclCommInitRank(NcclComm **comm, int ranks, NcclId id, int rank)
{
    if (ranks > MAX_RANKS)
        fault("more than %d ranks are not simulated", MAX_RANKS);
    if (rank < 0 || rank >= ranks)
        return warn(NCCL_INVALID_ARGUMENT, "there is no rank %d among %d", rank, ranks);
    if (const char *blocking = getenv("NCCL_COMM_BLOCKING"); blocking && strcmp(blocking, "0") == 0)
        return NCCL_IN_PROGRESS;
    if (setting_is("NCCL", "no-numa") && needs_numa())
        return warn(NCCL_UNHANDLED_CUDA_ERROR, "rank %d cannot allocate host memory without NUMA", rank);
    auto member = std::make_shared<Member>();
    member->own = rank;
    member->ranks = ranks;
    if (!member->mailbox.enter(id, rank, ranks))
        return warn(NCCL_SYSTEM_ERROR, "rank %d cannot reach the process that made the id", rank);
    if (NcclResult result = introduce(*member))
        return result;
    if (!afford(COMMUNICATOR))
        return warn(NCCL_UNHANDLED_CUDA_ERROR, "rank %d is out of memory", rank);
    *comm = new NcclComm{member};
    return NCCL_SUCCESS;
}

NcclResult ncclCommGetAsyncError(NcclComm *comm, NcclResult *error)
{
    *error = comm->member->error;
    return NCCL_SUCCESS;
}

NcclResult ncclCommAbort(NcclComm *comm)
{
    if (group_depth > 0)
        fault("ncclCommAbort within a group: ncclGroupEnd is missing");
    comm->member->aborted = true;
    comm->member->mailbox.leave();
    delete comm;
    relieve(COMMUNICATOR);
    while (setting_is("NCCL", "abort-waits"))
        pause();
    return NCCL_SUCCESS;
}

NcclResult ncclGetVersion(int *version)
{
    *version = simulated_version();
    return NCCL_SUCCESS;
}

const char *ncclGetErrorString(NcclResult result)
{
    static const char *const texts[] = {"no error",       "unhandled cuda error", "unhandled system error",
                                        "internal error", "invalid argument",     "invalid usage",
                                        "remote error",   "in progress"};
    return texts[result];
}

const char *ncclGetLastError(NcclComm *)
{
    return last_error;
}
