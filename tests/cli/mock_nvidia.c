/* One library that stands in both for NVIDIA's driver and for heft's plug-in, to test what heft says of them.
 * MOCK_GPUS lists the GPUs' architectures, such as "61 89". Their kernels do nothing, so all are wrong.
 * With MOCK_CRASH=1 they count as cuBLASLt's, and leave the GPU unable to go on. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/plugin.h"

static int setting(const char *name, int fallback)
{
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

/* 0 past the last GPU. */
static int architecture_of(int index)
{
    char *rest = getenv("MOCK_GPUS");
    long architecture = 0;
    for (int i = 0; rest && i <= index; i++)
        architecture = strtol(rest, &rest, 10);
    return (int)architecture;
}

static Status count_gpus(int *count)
{
    for (*count = 0; architecture_of(*count);)
        ++*count;
    return STATUS_OK;
}

static Status describe_gpu(int index, CudaGpu *gpu)
{
    *gpu = (CudaGpu){.architecture = architecture_of(index), .total_bytes = (int64_t)16 << 30};
    gpu->versions = (CudaVersions){13000, 12080, 120804, 120804};
    snprintf(gpu->name, sizeof gpu->name, "Mock %d", gpu->architecture);
    return STATUS_OK;
}

int cuInit(unsigned flags), cuDriverGetVersion(int *version), cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int index), cuDeviceGetName(char *name, int size, int device);
int cuDeviceGetAttribute(int *value, int attribute, int device);

int cuInit(unsigned flags)
{
    (void)flags;
    return setting("MOCK_INIT_ERROR", 0);
}

int cuDriverGetVersion(int *version)
{
    *version = setting("MOCK_DRIVER_VERSION", 13000);
    return 0;
}

int cuDeviceGetCount(int *count)
{
    return count_gpus(count);
}

int cuDeviceGet(int *device, int index)
{
    *device = index;
    return 0;
}

int cuDeviceGetName(char *name, int size, int device)
{
    snprintf(name, size, "Mock %d", architecture_of(device));
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    enum { COMPUTE_CAPABILITY_MAJOR = 75 };
    *value =
        attribute == COMPUTE_CAPABILITY_MAJOR ? architecture_of(device) / 10 : architecture_of(device) % 10;
    return 0;
}

static void close_gpu(Device *device)
{
    free(device);
}

static Status allocate(Device *device, int64_t bytes, void **memory)
{
    (void)device;
    *memory = calloc(bytes, 1);
    return STATUS_OK;
}

static void release(Device *device, void *memory, int64_t bytes)
{
    (void)device, (void)bytes;
    free(memory);
}

static void upload(Device *device, void *memory, const void *host, int64_t bytes)
{
    (void)device;
    memcpy(memory, host, bytes);
}

static Status download(Device *device, void *host, const void *memory, int64_t bytes)
{
    upload(device, host, memory, bytes);
    return STATUS_OK;
}

static int64_t launches;

static bool has_crashed(void)
{
    return launches > 0 && setting("MOCK_CRASH", 0);
}

static Status synchronize(Device *device)
{
    (void)device;
    return has_crashed() ? STATUS_FAILED : STATUS_OK;
}

static void launch(Device *device, const Call *call)
{
    (void)device, (void)call;
    launches++;
}

static Status event_create(Device *device, Event **event)
{
    *event = NULL;
    return synchronize(device);
}

static void event_destroy(Device *device, Event *event)
{
    (void)device, (void)event;
}

static void keep_order(Device *device, Event *event, Stream stream)
{
    (void)device, (void)event, (void)stream;
}

static CudaGpu opened;

static const CudaGpu *facts_of(Device *gpu)
{
    (void)gpu;
    return &opened;
}

static CublasUse cublas_use(Device *gpu)
{
    (void)gpu;
    return (CublasUse){.matmuls = has_crashed() ? launches : 0};
}

static Status resume(Device *gpu, bool with_cublas)
{
    (void)with_cublas;
    return synchronize(gpu);
}

static Status open_gpu(int index, Device **device)
{
    static const DeviceTable table = {
        DEVICE_TABLE_VERSION, close_gpu, allocate,     release,       allocate,   release,   upload, download,
        synchronize,          launch,    event_create, event_destroy, keep_order, keep_order};
    *device = calloc(1, sizeof **device);
    (*device)->table = &table;
    snprintf((*device)->description, sizeof(*device)->description, "cuda:%d, Mock %d", index,
             architecture_of(index));
    return describe_gpu(index, &opened);
}

static void (*describe_failure)(const char *message);

static Status make_communicator_id(CommunicatorId *id)
{
    (void)id;
    describe_failure("the mock has no NCCL");
    return STATUS_FAILED;
}

CudaPluginEntry heft_cuda_plugin;

const CudaPlugin *heft_cuda_plugin(void (*describe)(const char *message))
{
    describe_failure = describe;
    static CudaPlugin plugin = {0,    count_gpus, describe_gpu, open_gpu, make_communicator_id,
                                NULL, facts_of,   cublas_use,   resume};
    plugin.version = setting("MOCK_PLUGIN_VERSION", CUDA_PLUGIN_VERSION);
    return &plugin;
}
