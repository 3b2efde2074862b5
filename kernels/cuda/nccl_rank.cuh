/* Loads NCCL, and joins this rank to the others. */
#pragma once

#include <string>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/nccl_calls.h"

struct NcclRank {
    const Nccl *nccl;
    NcclComm *comm;
    int gpu;
};

Status make_communicator_id(CommunicatorId *id);

Status nccl_join(Device *gpu, Ranks ranks, const CommunicatorId *id, double seconds, NcclRank *opened);

/* Ends NCCL's kernels, which wait for ever for a rank that is gone, and hold up the GPU's streams. It
 * returns within `seconds`. A second call does nothing. */
void nccl_abort(NcclRank *rank, double seconds);

/* Such as "NCCL 2.28.9". */
std::string nccl_name(int version);

/* In NCCL's own words. */
std::string nccl_cause(const Nccl *nccl, NcclResult result);
