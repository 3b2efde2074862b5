/* A GPU's communicator, through NCCL. As with the GPU, the first fault is kept for the next wait to report.
 */
#include "kernels/cuda/communicator.cuh"

#include <stdio.h>

#include <chrono>
#include <thread>

#include "kernels/cuda/errors.cuh"

typedef std::chrono::duration<double> Seconds;

/* A wait for a start that is older than these follows a later one, which is safe. */
enum { REMEMBERED_STARTS = 256 };

/* For NCCL to let go: after a fault, which must be reported soon, and at an end that all the ranks share. */
constexpr double ABORT_SECONDS = 1, CLOSE_SECONDS = 30;

struct GpuCommunicator : Communicator, NcclRank {
    cudaStream_t stream;
    cudaEvent_t ready, done[REMEMBERED_STARTS];
    int64_t starts;
    char fault[768];
};

static GpuCommunicator *gpu_communicator(Communicator *communicator)
{
    return static_cast<GpuCommunicator *>(communicator);
}

static void watch(GpuCommunicator *p, cudaError_t error)
{
    if (error != cudaSuccess && !p->fault[0])
        snprintf(p->fault, sizeof p->fault, "CUDA cannot finish its work: %s", cudaGetErrorString(error));
}

static void watch(GpuCommunicator *p, NcclResult result)
{
    if (result != NCCL_SUCCESS && !p->fault[0])
        snprintf(p->fault, sizeof p->fault, "NCCL cannot exchange data between the ranks: %s",
                 nccl_cause(p->nccl, result).c_str());
}

static NcclType type_of(Dtype dtype)
{
    assert(dtype == DTYPE_F32 || dtype == DTYPE_BF16 || dtype == DTYPE_F16 || dtype == DTYPE_BYTE);
    return dtype == DTYPE_F32    ? NCCL_FLOAT32
           : dtype == DTYPE_BF16 ? NCCL_BFLOAT16
           : dtype == DTYPE_F16  ? NCCL_FLOAT16
                                 : NCCL_UINT8;
}

static NcclResult queue(const GpuCommunicator *p, const Collective &e)
{
    NcclType type = type_of(e.dtype);
    switch (e.kind) {
    case COLLECTIVE_ALL_REDUCE:
        return p->nccl->all_reduce(e.from, e.to, e.count, type, NCCL_SUM, p->comm, p->stream);
    case COLLECTIVE_REDUCE_SCATTER:
        return p->nccl->reduce_scatter(e.from, e.to, e.count, type, NCCL_SUM, p->comm, p->stream);
    case COLLECTIVE_ALL_GATHER:
        return p->nccl->all_gather(e.from, e.to, e.count, type, p->comm, p->stream);
    case COLLECTIVE_BROADCAST:
        return p->nccl->broadcast(e.from, e.to, e.count, type, e.root, p->comm, p->stream);
    }
    return NCCL_INVALID_ARGUMENT;
}

/* NCCL fuses a group's collectives into few kernels. */
static int64_t start(Communicator *communicator, const Collective *collectives, int count)
{
    GpuCommunicator *p = gpu_communicator(communicator);
    if (p->fault[0])
        return p->starts;
    watch(p, cudaEventRecord(p->ready, main_stream(p->device)));
    watch(p, cudaStreamWaitEvent(p->stream, p->ready, 0));
    watch(p, p->nccl->group_start());
    for (int i = 0; i < count; i++)
        watch(p, queue(p, collectives[i]));
    watch(p, p->nccl->group_end());
    watch(p, cudaEventRecord(p->done[p->starts % REMEMBERED_STARTS], p->stream));
    return p->starts++;
}

static void wait(Communicator *communicator, int64_t started)
{
    GpuCommunicator *p = gpu_communicator(communicator);
    if (!p->fault[0])
        watch(p, cudaStreamWaitEvent(main_stream(p->device), p->done[started % REMEMBERED_STARTS], 0));
}

static bool is_busy(GpuCommunicator *p)
{
    cudaError_t error = cudaStreamQuery(p->stream);
    if (error != cudaErrorNotReady)
        watch(p, error);
    NcclResult meanwhile = NCCL_SUCCESS;
    watch(p, p->nccl->comm_get_async_error(p->comm, &meanwhile));
    watch(p, meanwhile);
    return error == cudaErrorNotReady && !p->fault[0];
}

/* NCCL tells of a failure only when it is asked, so this polls. Its pauses add at most 3% or 1 ms. */
static Status synchronize(Communicator *communicator, double seconds)
{
    GpuCommunicator *p = gpu_communicator(communicator);
    auto began = std::chrono::steady_clock::now();
    while (!p->fault[0] && is_busy(p)) {
        Seconds waited = std::chrono::steady_clock::now() - began;
        if (waited.count() > seconds)
            snprintf(p->fault, sizeof p->fault, "NCCL has not finished a collective after %g s", seconds);
        std::this_thread::sleep_for(std::min(waited / 32, Seconds(0.001)));
    }
    if (!p->fault[0])
        return STATUS_OK;
    nccl_abort(p, ABORT_SECONDS);
    return FAIL("%s", p->fault);
}

static void close_communicator(Communicator *communicator)
{
    /* Between machines, NCCL's threads may still be sending what this rank's last kernel left for them. */
    constexpr Seconds LAST_SENDS(0.1);
    GpuCommunicator *p = gpu_communicator(communicator);
    if (p->starts > 0 && p->ranks.count > 1 && !p->fault[0])
        std::this_thread::sleep_for(LAST_SENDS);
    nccl_abort(p, CLOSE_SECONDS);
    for (cudaEvent_t event : p->done)
        if (event)
            cudaEventDestroy(event);
    if (p->ready)
        cudaEventDestroy(p->ready);
    if (p->stream)
        cudaStreamDestroy(p->stream);
    delete p;
}

/* The stream has the highest priority, or a collective would wait behind every block of a long kernel. */
static Status make_stream(GpuCommunicator *p)
{
    int least = 0, greatest = 0;
    TRY(cuda_status(cudaDeviceGetStreamPriorityRange(&least, &greatest), "create a stream"));
    TRY(cuda_status(cudaStreamCreateWithPriority(&p->stream, cudaStreamNonBlocking, greatest),
                    "create a stream"));
    TRY(cuda_status(cudaEventCreateWithFlags(&p->ready, cudaEventDisableTiming), "create an event"));
    for (cudaEvent_t &event : p->done)
        TRY(cuda_status(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event"));
    return STATUS_OK;
}

Status open_communicator(Device *gpu, Ranks ranks, const CommunicatorId *id, double seconds,
                         Communicator **communicator)
{
    static const CommunicatorTable table = {COMMUNICATOR_TABLE_VERSION, close_communicator, start, wait,
                                            synchronize};
    GpuCommunicator *p = new GpuCommunicator();
    p->table = &table;
    p->device = gpu;
    p->ranks = ranks;
    Status status = make_stream(p);
    if (status == STATUS_OK)
        status = nccl_join(gpu, ranks, id, seconds, p);
    if (status != STATUS_OK) {
        close_communicator(p);
        return status;
    }
    snprintf(p->description, sizeof p->description, "%s", nccl_name(p->nccl->version).c_str());
    *communicator = p;
    return STATUS_OK;
}
