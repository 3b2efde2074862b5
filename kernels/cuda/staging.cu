#include "kernels/cuda/staging.cuh"

#include "kernels/cuda/errors.cuh"

#define STAGE_BYTES (8 * MIB) /* a batch of 300,000 tokens */
#define MIN_STAGES 2
#define COPY_ALIGNMENT 256

static Status add_stage(Staging *staging)
{
    Stage *stage = &staging->stages[staging->count];
    TRY(cuda_status(cudaMallocHost((void **)&stage->memory, STAGE_BYTES), "pin host memory for uploads"));
    Status status =
        cuda_status(cudaEventCreateWithFlags(&stage->drained, cudaEventDisableTiming), "create an event");
    if (status == STATUS_OK)
        staging->count++;
    else
        cudaFreeHost(stage->memory);
    return status;
}

Status staging_open(Staging *staging)
{
    while (staging->count < MIN_STAGES)
        TRY(add_stage(staging));
    return STATUS_OK;
}

void staging_close(Staging *staging)
{
    for (int i = 0; i < staging->count; i++) {
        cudaEventDestroy(staging->stages[i].drained);
        cudaFreeHost(staging->stages[i].memory);
    }
}

void staging_reserve(Staging *staging, int64_t bytes)
{
    int64_t wanted = MIN(MIN_STAGES + (bytes + STAGE_BYTES / 2) / STAGE_BYTES, (int64_t)MAX_STAGES);
    while (staging->count < wanted)
        if (add_stage(staging) != STATUS_OK)
            return; /* uploads then wait sooner */
}

static cudaError_t next_stage(Staging *staging, cudaStream_t stream)
{
    cudaError_t error = cudaEventRecord(staging->stages[staging->current].drained, stream);
    staging->current = (staging->current + 1) % staging->count;
    staging->used = 0;
    cudaEvent_t drained = staging->stages[staging->current].drained;
    if (error != cudaSuccess || cudaEventQuery(drained) == cudaSuccess)
        return error;
    return cudaEventSynchronize(drained);
}

cudaError_t staging_upload(Staging *staging, cudaStream_t stream, void *memory, const void *host,
                           int64_t bytes)
{
    cudaError_t error = cudaSuccess;
    for (int64_t done = 0; error == cudaSuccess && done < bytes;) {
        if (staging->used == STAGE_BYTES) {
            error = next_stage(staging, stream);
            continue;
        }
        int64_t piece = MIN(bytes - done, STAGE_BYTES - staging->used);
        char *pinned = staging->stages[staging->current].memory + staging->used;
        memcpy(pinned, (const char *)host + done, piece);
        error = cudaMemcpyAsync((char *)memory + done, pinned, piece, cudaMemcpyHostToDevice, stream);
        staging->used += round_up(piece, COPY_ALIGNMENT);
        done += piece;
    }
    return error;
}
