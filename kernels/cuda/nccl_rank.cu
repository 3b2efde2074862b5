#include "kernels/cuda/nccl_rank.cuh"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "kernels/cuda/errors.cuh"

#define NCCL_FILE "libnccl.so.2"
#define HOW_TO_INSTALL                                                                                       \
    "install it from NVIDIA's repository (sudo apt-get install 'libnccl2=*+cuda%d.?'), or add the folder "   \
    "of a " NCCL_FILE " to LD_LIBRARY_PATH"

static_assert(sizeof(CommunicatorId) == sizeof(NcclId));

template <class Function> static bool find(void *library, const char *name, Function **function)
{
    *function = (Function *)dlsym(library, name);
    return *function != nullptr;
}

static bool find_calls(void *library, Nccl *nccl)
{
    return find(library, "ncclGetErrorString", &nccl->get_error_string) &&
           find(library, "ncclGetLastError", &nccl->get_last_error) &&
           find(library, "ncclGetUniqueId", &nccl->get_unique_id) &&
           find(library, "ncclCommInitRank", &nccl->comm_init_rank) &&
           find(library, "ncclCommGetAsyncError", &nccl->comm_get_async_error) &&
           find(library, "ncclCommAbort", &nccl->comm_abort) &&
           find(library, "ncclGroupStart", &nccl->group_start) &&
           find(library, "ncclGroupEnd", &nccl->group_end) &&
           find(library, "ncclAllReduce", &nccl->all_reduce) &&
           find(library, "ncclReduceScatter", &nccl->reduce_scatter) &&
           find(library, "ncclAllGather", &nccl->all_gather) &&
           find(library, "ncclBroadcast", &nccl->broadcast);
}

std::string nccl_name(int version)
{
    return "NCCL " + std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
           std::to_string(version % 100);
}

static Status ask_for_nccl(int version)
{
    return FAIL("several GPUs need %s or later here, and this " NCCL_FILE " is older; " HOW_TO_INSTALL,
                nccl_name(version).c_str(), CUDART_VERSION / 1000);
}

/* Blackwell came with 2.25.1, and 2.26.2 fixed its use of shared memory on the later GPUs. */
static int oldest_nccl_for(int architecture)
{
    return architecture >= 120 ? 22602 : architecture >= 100 ? 22501 : NCCL_OLDEST_VERSION;
}

/* The library stays until the program ends. */
static Status load_nccl(const Nccl **loaded)
{
    static Nccl nccl;
    *loaded = &nccl;
    if (nccl.broadcast)
        return STATUS_OK;

    /* From 2.22 on, NCCL would otherwise connect each algorithm at its first use. It would then take memory
     * that no plan has counted, and make the host wait, in the middle of a step. */
    setenv("NCCL_RUNTIME_CONNECT", "0", 0);
    /* Otherwise a group's end could return before its kernels are queued, ahead of the event for them. */
    setenv("NCCL_COMM_BLOCKING", "1", 1);

    void *library = dlopen(NCCL_FILE, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return FAIL("several GPUs need NCCL, and " NCCL_FILE " cannot be loaded; " HOW_TO_INSTALL,
                    CUDART_VERSION / 1000);
    if (find(library, "ncclGetVersion", &nccl.get_version))
        nccl.get_version(&nccl.version);
    if (nccl.version < NCCL_OLDEST_VERSION || !find_calls(library, &nccl))
        return ask_for_nccl(NCCL_OLDEST_VERSION);

    /* These versions allocate host memory in a way that needs NUMA, which Docker withholds by default. */
    if (nccl.version >= 22400 && nccl.version < 22603)
        setenv("NCCL_CUMEM_HOST_ENABLE", "0", 0);
    return STATUS_OK;
}

std::string nccl_cause(const Nccl *nccl, NcclResult result)
{
    std::string cause = nccl->get_error_string(result);
    const char *warning = nccl->get_last_error(nullptr);
    return warning && *warning ? cause + ": " + warning : cause;
}

Status make_communicator_id(CommunicatorId *id)
{
    const Nccl *nccl;
    TRY(load_nccl(&nccl));
    NcclId made;
    if (NcclResult result = nccl->get_unique_id(&made))
        return FAIL("NCCL cannot listen for the other ranks: %s", nccl_cause(nccl, result).c_str());
    memcpy(id, &made, sizeof made);
    return STATUS_OK;
}

struct Joining {
    const Nccl *nccl;
    int gpu;
    Ranks ranks;
    NcclId id;

    cudaError_t error;
    NcclResult result;
    NcclComm *comm;
};

static void *join(void *joining)
{
    Joining *j = (Joining *)joining;
    j->error = cudaSetDevice(j->gpu); /* each thread has its own current GPU */
    if (j->error == cudaSuccess)
        j->result = j->nccl->comm_init_rank(&j->comm, j->ranks.count, j->id, j->ranks.own);
    return nullptr;
}

/* If not, the thread is left behind, and keeps what it was given. */
static bool ends_within(pthread_t thread, double seconds)
{
    if (isinf(seconds))
        return pthread_join(thread, nullptr) == 0;
    timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double whole, fraction = modf(seconds + 1e-9 * (double)now.tv_nsec, &whole);
    timespec deadline = {now.tv_sec + (time_t)whole, (long)(1e9 * fraction)};
    if (pthread_timedjoin_np(thread, nullptr, &deadline) == 0)
        return true;
    pthread_detach(thread);
    return false;
}

/* Joining waits for ever for a rank that never comes, so a thread does it. NCCL's own remedy, a
 * non-blocking communicator, would have the host poll after every collective. */
Status nccl_join(Device *gpu, Ranks ranks, const CommunicatorId *id, double seconds, NcclRank *opened)
{
    TRY(load_nccl(&opened->nccl));
    if (int oldest = oldest_nccl_for(gpu_facts(gpu)->architecture); opened->nccl->version < oldest)
        return ask_for_nccl(oldest);
    Joining *joining = new Joining{opened->nccl, gpu_index(gpu), ranks};
    memcpy(&joining->id, id, sizeof *id);
    pthread_t thread;
    if (int error = pthread_create(&thread, nullptr, join, joining)) {
        delete joining;
        return FAIL("cannot start a thread for NCCL: %s", strerror(error));
    }
    if (!ends_within(thread, seconds))
        return FAIL("NCCL has not joined the %d ranks after %g s; NCCL_DEBUG=INFO shows how far it gets",
                    ranks.count, seconds);
    Joining joined = *joining;
    delete joining;
    TRY(cuda_status(joined.error, "open the GPU"));
    if (joined.result != NCCL_SUCCESS)
        return FAIL("NCCL cannot join the ranks: %s", nccl_cause(opened->nccl, joined.result).c_str());
    opened->comm = joined.comm;
    opened->gpu = joined.gpu;
    return STATUS_OK;
}

static void *abort_and_free(void *rank)
{
    NcclRank own = *(NcclRank *)rank;
    delete (NcclRank *)rank;
    cudaSetDevice(own.gpu); /* or NCCL would go back to GPU 0, and so open it */
    own.nccl->comm_abort(own.comm);
    return nullptr;
}

/* NCCL stops its kernels first. Then it waits for those ranks of this host that send through its threads to
 * abort too, and they may know of no failure. */
void nccl_abort(NcclRank *rank, double seconds)
{
    if (!rank->comm)
        return;
    NcclRank *copy = new NcclRank(*rank);
    rank->comm = nullptr;
    pthread_t thread;
    if (pthread_create(&thread, nullptr, abort_and_free, copy) == 0)
        ends_within(thread, seconds);
    else
        abort_and_free(copy);
}
