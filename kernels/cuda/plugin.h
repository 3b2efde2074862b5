/* What libheft-cuda.so exports. It is opened only when wanted, so one heft runs with or without a driver. */
#pragma once

#include "engine/communicator.h"

#define CUDA_PLUGIN_VERSION (400 + 10 * COMMUNICATOR_TABLE_VERSION + DEVICE_TABLE_VERSION)
#define CUDA_PLUGIN_ENTRY "heft_cuda_plugin"
#define CUDA_OLDEST_ARCHITECTURE 75

typedef struct {
    int driver, runtime; /* of CUDA, which for the driver is the newest that it runs: 12080 is 12.8 */
    int cublaslt, cublaslt_headers; /* as loaded, and as heft was built: 120804 is 12.8.4 */
} CudaVersions;

typedef struct {
    char name[128];
    int architecture; /* compute capability: 75, 80 and so on */
    int64_t total_bytes;
    bool simulated;
    CudaVersions versions;
} CudaGpu;

/* What an open GPU has asked of cuBLASLt. */
typedef struct {
    int64_t matmuls;  /* that the library took */
    int64_t refusals; /* of shapes that it should take, which a far slower kernel then did */
    char first_refusal[200];
} CublasUse;

/* By which the ranks of one run find each other: NCCL's. */
typedef struct {
    char bytes[128];
} CommunicatorId;

typedef struct {
    int version;

    /* It fails, saying why, where there is no driver, one too old, or no GPU. */
    Status (*count_gpus)(int *count);
    Status (*describe_gpu)(int index, CudaGpu *gpu);

    /* The caller fills in the device's target, from cuda_target(). */
    Status (*open_gpu)(int index, Device **device);

    /* Rank 0 makes the id, and every rank then opens its communicator with it, which fails if the others have
     * not within `seconds`. NCCL is loaded only now; where it is missing, the message says so. */
    Status (*make_communicator_id)(CommunicatorId *id);
    Status (*open_communicator)(Device *gpu, Ranks ranks, const CommunicatorId *id, double seconds,
                                Communicator **communicator);

    /* For the kernel check, on an open GPU. */
    const CudaGpu *(*facts_of)(Device *gpu);
    CublasUse (*cublas_use)(Device *gpu);

    /* Forgets the GPU's fault, and goes on with cuBLASLt or without. It fails if CUDA cannot go on, as after
     * an illegal address. */
    Status (*resume)(Device *gpu, bool with_cublas);
} CudaPlugin;

/* The plug-in gives each failure's message to `describe`, since the status message is the program's. */
typedef const CudaPlugin *CudaPluginEntry(void (*describe)(const char *message));
