#pragma once

#include "kernels/cuda/nccl_rank.cuh"

Status open_communicator(Device *gpu, Ranks ranks, const CommunicatorId *id, double seconds,
                         Communicator **communicator);
