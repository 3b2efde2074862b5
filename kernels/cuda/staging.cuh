/* Pinned host memory, through which uploads go without a wait. It starts small, since WSL2 rations it. */
#pragma once

#include "kernels/cuda/launch.cuh"

enum { MAX_STAGES = 64 };

struct Stage {
    char *memory;
    cudaEvent_t drained; /* recorded as it is left */
};

/* A ring of stages: one is filled while the others' copies drain. */
struct Staging {
    Stage stages[MAX_STAGES];
    int count, current;
    int64_t used; /* of the current one */
};

Status staging_open(Staging *staging);
void staging_close(Staging *staging);

/* Grows until `bytes`, and a batch's small inputs, fit in it together; or as far as the driver will pin. */
void staging_reserve(Staging *staging, int64_t bytes);

/* `host` may be reused on return. It waits only once it is the whole ring ahead of the GPU. */
cudaError_t staging_upload(Staging *staging, cudaStream_t stream, void *memory, const void *host,
                           int64_t bytes);
