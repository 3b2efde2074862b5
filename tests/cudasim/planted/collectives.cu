/* Faults in the use of NCCL. Each rank is a process, with a GPU of its own. */
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cudasim/planted/planted.cuh"
#include "tests/cudasim/simulator/formats.h"
#include "tests/cudasim/simulator/nccl.h"

enum { FEW = 8, MANY = 70001 /* more than pass in one round */ };

static int rank;
static NcclComm *comm;

static void must(NcclResult result)
{
    if (result != NCCL_SUCCESS)
        give_up(ncclGetLastError(nullptr));
}

/* Each process returns from it. The others end if rank 0 does. */
static NcclId fork_ranks(int count)
{
    setenv("HEFT_CUDASIM_CARDS", "3", 1);
    NcclId id;
    must(ncclGetUniqueId(&id));
    for (int next = 1; next < count && rank == 0; next++)
        rank = fork() == 0 ? next : 0;
    if (rank > 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return id;
}

static void join(int count)
{
    NcclId id = fork_ranks(count);
    must(cudaSetDevice(rank));
    must(ncclCommInitRank(&comm, count, id, rank));
}

static void wait_for_ranks()
{
    for (int status; wait(&status) > 0;)
        if (status != 0)
            give_up("another rank failed");
}

static void finish()
{
    must(cudaDeviceSynchronize());
    must(ncclCommAbort(comm));
    wait_for_ranks();
}

static void sum(float *values, int count, cudaStream_t stream = nullptr)
{
    must(ncclAllReduce(values, values, count, NCCL_FLOAT32, NCCL_SUM, comm, stream));
}

static int doubled(int i)
{
    return 2 * i;
}

EXPERIMENT(other_collective)
{
    join(2);
    float *values = counting(FEW);
    if (faulty && rank == 1)
        must(ncclBroadcast(values, values, FEW, NCCL_FLOAT32, 0, comm, nullptr));
    else
        sum(values, FEW);
    finish();
}

EXPERIMENT(other_count)
{
    join(2);
    float *values = counting(MANY);
    sum(values, MANY - faulty * rank);
    expect(values, MANY, doubled);
    finish();
}

EXPERIMENT(other_type)
{
    join(2);
    float *values = counting(FEW);
    must(ncclAllReduce(values, values, FEW, faulty && rank ? NCCL_FLOAT16 : NCCL_BFLOAT16, NCCL_SUM, comm,
                       nullptr));
    finish();
}

EXPERIMENT(other_root)
{
    join(2);
    float *from = counting(MANY + 1) + rank, *to = device_floats(MANY);
    must(ncclBroadcast(from, to, MANY, NCCL_FLOAT32, faulty ? rank : 1, comm, nullptr));
    expect(to, MANY, [](int i) { return i + 1; });
    finish();
}

EXPERIMENT(other_grouping)
{
    join(2);
    float *values = counting(2 * FEW);
    must(ncclGroupStart());
    sum(values, FEW);
    if (faulty && rank == 1) {
        must(ncclGroupEnd());
        must(ncclGroupStart());
    }
    sum(values + FEW, FEW);
    must(ncclGroupEnd());
    expect(values, 2 * FEW, doubled);
    finish();
}

EXPERIMENT(other_number_of_ranks)
{
    NcclId id = fork_ranks(2);
    must(cudaSetDevice(rank));
    must(ncclCommInitRank(&comm, 2 + faulty * rank, id, rank));
    finish();
}

EXPERIMENT(rank_never_calls)
{
    join(2);
    if (faulty && rank == 1)
        pause();
    if (faulty)
        setenv("HEFT_CUDASIM_PATIENCE", "0.1", 1);
    sum(counting(FEW), FEW);
    finish();
}

EXPERIMENT(rank_has_died)
{
    join(2);
    if (faulty && rank == 1)
        raise(SIGKILL);
    if (faulty && wait(nullptr) > 0)
        setenv("HEFT_CUDASIM_PATIENCE", "0.1", 1);
    sum(counting(FEW), FEW);
    finish();
}

/* The sound ranks pass for two machines. */
EXPERIMENT(two_ranks_on_one_gpu)
{
    NcclId id = fork_ranks(2);
    setenv("NCCL_HOSTID", faulty || rank == 0 ? "first" : "second", 1);
    must(ncclCommInitRank(&comm, 2, id, rank));
    finish();
}

EXPERIMENT(collective_of_host_memory)
{
    join(1);
    float on_host[FEW] = {};
    sum(faulty ? on_host : counting(FEW), FEW);
    finish();
}

EXPERIMENT(gather_past_end)
{
    join(2);
    float *from = counting(2 * MANY) + rank * MANY, *to = device_floats(2 * MANY - faulty);
    must(ncclAllGather(from, to, MANY, NCCL_FLOAT32, comm, nullptr));
    expect(to, 2 * MANY, itself);
    finish();
}

EXPERIMENT(scatter_not_in_place)
{
    join(2);
    float *whole = counting(2 * MANY), *part = whole + (faulty ? 1 - rank : rank) * MANY;
    must(ncclReduceScatter(whole, part, MANY, NCCL_FLOAT32, NCCL_SUM, comm, nullptr));
    expect(part, MANY, [](int i) { return doubled(rank * MANY + i); });
    finish();
}

EXPERIMENT(overlap_within_group)
{
    join(1);
    float *values = counting(2 * FEW);
    must(ncclGroupStart());
    sum(values, FEW + faulty);
    sum(values + FEW, FEW);
    must(ncclGroupEnd());
    finish();
}

EXPERIMENT(unclosed_group)
{
    join(1);
    float *values = counting(FEW);
    must(ncclGroupStart());
    sum(values, FEW);
    if (!faulty)
        must(ncclGroupEnd());
    finish();
}

EXPERIMENT(collective_not_waited_for)
{
    join(2);
    cudaStream_t side;
    must(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
    float *values = counting(FEW);
    sum(values, FEW, side);
    if (!faulty)
        must(cudaStreamSynchronize(side));
    expect(values, FEW, doubled);
    finish();
}

/* In bf16, 256 + 1 is 256. Only the sum that adds rank 0's 256 last keeps the others' ones. */
EXPERIMENT(ring_sum_taken_for_exact)
{
    join(3);
    uint16_t code = cudasim::round_to_bf16(rank == 0 ? 256 : 1), codes[3] = {code, code, code};
    uint16_t *whole = (uint16_t *)device_floats(2);
    must(cudaMemcpyAsync(whole, codes, sizeof codes, cudaMemcpyHostToDevice, nullptr));
    must(ncclReduceScatter(whole, whole + rank, 1, NCCL_BFLOAT16, NCCL_SUM, comm, nullptr));
    must(cudaMemcpyAsync(&code, whole + rank, sizeof code, cudaMemcpyDeviceToHost, nullptr));
    if (cudasim::widen_bf16(code) != (faulty || rank == 0 ? 258 : 256))
        give_up("wrong result");
    finish();
}
