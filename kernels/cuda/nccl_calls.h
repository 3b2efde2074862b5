/* The little that is used of NCCL, which is the same from 2.18 on. It is declared here and loaded by name, so
 * that one GPU needs no NCCL, and installing it later needs no new build. */
#pragma once

#include <cuda_runtime_api.h>

/* 2.18.1 can corrupt data between machines. */
enum { NCCL_OLDEST_VERSION = 21803 };

enum NcclResult {
    NCCL_SUCCESS = 0,
    NCCL_UNHANDLED_CUDA_ERROR = 1,
    NCCL_SYSTEM_ERROR = 2,
    NCCL_INTERNAL_ERROR = 3,
    NCCL_INVALID_ARGUMENT = 4,
    NCCL_INVALID_USAGE = 5,
    NCCL_REMOTE_ERROR = 6,
    NCCL_IN_PROGRESS = 7,
};

enum NcclType { NCCL_UINT8 = 1, NCCL_FLOAT16 = 6, NCCL_FLOAT32 = 7, NCCL_BFLOAT16 = 9 };
enum NcclOperator { NCCL_SUM = 0 };

struct NcclId {
    char bytes[128];
};

struct NcclComm;

typedef NcclResult NcclReduction(const void *from, void *to, size_t count, NcclType type, NcclOperator op,
                                 NcclComm *comm, cudaStream_t stream);

/* Each is the function whose name has the same words: ncclGetVersion, ncclGetErrorString and so on. */
struct Nccl {
    int version; /* 22809 is 2.28.9 */
    NcclResult (*get_version)(int *version);
    const char *(*get_error_string)(NcclResult result);
    const char *(*get_last_error)(NcclComm *unused);
    NcclResult (*get_unique_id)(NcclId *id);
    NcclResult (*comm_init_rank)(NcclComm **comm, int ranks, NcclId id, int rank);
    NcclResult (*comm_get_async_error)(NcclComm *comm, NcclResult *error);
    NcclResult (*comm_abort)(NcclComm *comm);
    NcclResult (*group_start)();
    NcclResult (*group_end)();
    NcclReduction *all_reduce, *reduce_scatter;
    NcclResult (*all_gather)(const void *from, void *to, size_t count, NcclType type, NcclComm *comm,
                             cudaStream_t stream);
    NcclResult (*broadcast)(const void *from, void *to, size_t count, NcclType type, int root, NcclComm *comm,
                            cudaStream_t stream);
};
