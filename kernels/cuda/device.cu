/* A GPU as a device. Queueing cannot fail aloud, so the first fault is kept for the next wait to report. */
#include "kernels/cuda/device.cuh"

#include <stdio.h>

#include <map>

#include "kernels/common/resident.h"
#include "kernels/cuda/codes.cuh"
#include "kernels/cuda/errors.cuh"
#include "kernels/cuda/matmul.cuh"
#include "kernels/cuda/meter.cuh"
#include "kernels/cuda/staging.cuh"

/* The driver keeps a stack for every thread that a GPU can hold: 264 MiB on an H100, at its default of 1 KiB.
 * heft's kernels use none, and those of cuBLASLt 13.1 at most 176 bytes, except on sm_90. There its kernels
 * for unaligned matrices use about 1 KiB, and smaller stacks would grow in the middle of a run. */
#define THREAD_STACK_BYTES 192

struct Gpu : Device {
    int index, architecture;
    CudaGpu facts;
    cudaStream_t streams[STREAM_COUNT];
    Staging staging;
    Cublas *cublas;
    const CodeTables *codes;
    Meter *meter;
    std::map<void *, int64_t> allocations; /* the driver's change across each */
    int64_t peak;                          /* since the GPU last held no allocation */
    char fault[512];
};

static Gpu *gpu_of(Device *device)
{
    return static_cast<Gpu *>(device);
}

int gpu_index(Device *device)
{
    return gpu_of(device)->index;
}

cudaStream_t main_stream(Device *device)
{
    return gpu_of(device)->streams[STREAM_MAIN];
}

const CudaGpu *gpu_facts(Device *device)
{
    return &gpu_of(device)->facts;
}

CublasUse gpu_cublas_use(Device *device)
{
    return cublas_use(gpu_of(device)->cublas);
}

static void keep_fault(Gpu *gpu, const char *doing, const char *cause)
{
    if (!gpu->fault[0])
        snprintf(gpu->fault, sizeof gpu->fault, "CUDA cannot %s: %s", doing, cause);
}

static void watch(Gpu *gpu, cudaError_t error, const char *doing)
{
    if (error == cudaErrorNoKernelImageForDevice)
        keep_fault(gpu, doing, "heft was built for another GPU; build it again on this machine");
    else if (error != cudaSuccess)
        keep_fault(gpu, doing, cudaGetErrorString(error));
}

#define FORWARD_LAUNCHER(op, name) {cuda_##name},
#define BOTH_LAUNCHERS(op, name) {cuda_##name, cuda_##name##_backward},
static Launcher *const LAUNCHERS[KERNEL_OPS][2] = {EACH_KERNEL_OP(FORWARD_LAUNCHER, BOTH_LAUNCHERS)};

static void launch(Device *device, const Call *call)
{
    Gpu *gpu = gpu_of(device);
    Launch launch = {gpu->streams[call->stream],
                     gpu->architecture,
                     gpu->cublas,
                     gpu->codes,
                     {(char *)call->workspace.data}};
    cudaGetLastError(); /* NCCL 2.28.3 leaves a harmless one pending */
    LAUNCHERS[call->op][call->backward](launch, *call);
    assert(launch.scratch.used <= call->workspace.cols);
    watch(gpu, cudaGetLastError(), "start a kernel");
    if (const char *fault = cublas_fault(gpu->cublas))
        keep_fault(gpu, "multiply matrices with cuBLASLt", fault);
}

static Status synchronize(Device *device)
{
    Gpu *gpu = gpu_of(device);
    watch(gpu, cudaStreamSynchronize(gpu->streams[STREAM_MAIN]), "finish its work");
    return gpu->fault[0] ? FAIL("%s", gpu->fault) : STATUS_OK;
}

Status gpu_resume(Device *device, bool with_cublas)
{
    Gpu *gpu = gpu_of(device);
    gpu->fault[0] = 0;
    cublas_resume(gpu->cublas, with_cublas);
    return synchronize(device);
}

static void upload(Device *device, void *memory, const void *host, int64_t bytes)
{
    Gpu *gpu = gpu_of(device);
    watch(gpu, staging_upload(&gpu->staging, gpu->streams[STREAM_MAIN], memory, host, bytes),
          "copy to the GPU");
}

static void reserve_upload(Device *device, int64_t bytes)
{
    staging_reserve(&gpu_of(device)->staging, bytes);
}

static Status download(Device *device, void *host, const void *memory, int64_t bytes)
{
    Gpu *gpu = gpu_of(device);
    watch(gpu, cudaMemcpyAsync(host, memory, bytes, cudaMemcpyDeviceToHost, gpu->streams[STREAM_MAIN]),
          "copy from the GPU");
    return synchronize(device);
}

/* With nothing allocated, this is the overhead: the context, the libraries and the kernels loaded so far. */
static int64_t peak_bytes(Device *device)
{
    Gpu *gpu = gpu_of(device);
    int64_t held = meter_held_bytes(gpu->meter);
    gpu->peak = gpu->allocations.empty() ? held : MAX(gpu->peak, held);
    return gpu->peak;
}

static int64_t free_bytes(Device *device)
{
    return meter_free_bytes(gpu_of(device)->meter);
}

static int64_t free_by_runtime()
{
    size_t free = 0, total = 0;
    cudaMemGetInfo(&free, &total);
    return (int64_t)free;
}

static Status allocate(Device *device, int64_t bytes, void **memory)
{
    Gpu *gpu = gpu_of(device);
    int64_t before = free_by_runtime();
    if (bytes > before) /* where the driver would rather spill into host memory than fail */
        return FAIL_NO_FIT("the GPU has only %.1f MiB free", (double)before / MIB);
    TRY(cuda_status(cudaMalloc(memory, bytes), "allocate"));
    gpu->allocations[*memory] = before - free_by_runtime();
    watch(gpu, cudaMemsetAsync(*memory, 0, bytes, gpu->streams[STREAM_MAIN]), "clear memory");
    return STATUS_OK;
}

static void release(Device *device, void *memory, int64_t)
{
    Gpu *gpu = gpu_of(device);
    watch(gpu, cudaFree(memory), "free memory"); /* it waits for the GPU first */
    gpu->allocations.erase(memory);
    if (gpu->allocations.empty())
        gpu->peak = 0;
}

/* Kernels reach it by the host's own pointer, since all 64-bit systems have unified addressing. */
static Status allocate_host(Device *, int64_t bytes, void **memory)
{
    Status status = cuda_status(cudaHostAlloc(memory, bytes, cudaHostAllocMapped), "pin host memory");
    if (status == STATUS_NO_FIT)
        return FAIL_NO_FIT(
            "the driver will not pin that much host memory; name less in --offload, or free some "
            "of the host's. WSL2 pins far less than it has: there, leave --offload out, or run "
            "on Linux itself");
    if (status == STATUS_OK)
        memset(*memory, 0, bytes);
    return status;
}

static void release_host(Device *device, void *memory, int64_t)
{
    Gpu *gpu = gpu_of(device);
    watch(gpu, cudaDeviceSynchronize(), "finish its work"); /* which may still use the memory */
    watch(gpu, cudaFreeHost(memory), "free pinned memory");
}

static int64_t used_bytes(Device *device, void *memory, int64_t bytes)
{
    const auto &allocations = gpu_of(device)->allocations;
    auto on_gpu = allocations.find(memory);
    return on_gpu != allocations.end() ? on_gpu->second : resident_bytes(memory, bytes);
}

static Status event_create(Device *, Event **event)
{
    return cuda_status(cudaEventCreateWithFlags((cudaEvent_t *)event, cudaEventDisableTiming),
                       "create an event");
}

static void event_destroy(Device *, Event *event)
{
    if (event)
        cudaEventDestroy((cudaEvent_t)event);
}

static void event_record(Device *device, Event *event, Stream stream)
{
    Gpu *gpu = gpu_of(device);
    watch(gpu, cudaEventRecord((cudaEvent_t)event, gpu->streams[stream]), "record an event");
}

static void event_wait(Device *device, Event *event, Stream stream)
{
    Gpu *gpu = gpu_of(device);
    watch(gpu, cudaStreamWaitEvent(gpu->streams[stream], (cudaEvent_t)event, 0), "wait for an event");
}

static void close_gpu(Device *device)
{
    Gpu *gpu = gpu_of(device);
    cudaDeviceSynchronize();
    cublas_close(gpu->cublas);
    staging_close(&gpu->staging);
    for (cudaStream_t stream : gpu->streams)
        if (stream)
            cudaStreamDestroy(stream);
    meter_close(gpu->meter);
    delete gpu;
}

static DeviceTable make_table()
{
    DeviceTable table = {DEVICE_TABLE_VERSION};
    table.close = close_gpu;
    table.allocate = allocate;
    table.release = release;
    table.allocate_host = allocate_host;
    table.release_host = release_host;
    table.upload = upload;
    table.download = download;
    table.synchronize = synchronize;
    table.launch = launch;
    table.event_create = event_create;
    table.event_destroy = event_destroy;
    table.event_record = event_record;
    table.event_wait = event_wait;
    table.free_bytes = free_bytes;
    table.peak_bytes = peak_bytes;
    table.used_bytes = used_bytes;
    table.reserve_upload = reserve_upload;
    return table;
}

static Status start(Gpu *gpu, int index)
{
    gpu->meter = meter_open(index);
    TRY(cuda_status(cudaSetDevice(index), "open the GPU"));
    if (gpu->facts.architecture != 90)
        TRY(cuda_status(cudaDeviceSetLimit(cudaLimitStackSize, THREAD_STACK_BYTES),
                        "size its threads' stacks"));
    for (cudaStream_t &stream : gpu->streams)
        TRY(cuda_status(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream"));
    TRY(staging_open(&gpu->staging));
    watch(gpu, code_tables_upload(gpu->streams[STREAM_MAIN], &gpu->codes), "load its tables");
    return cublas_open(&gpu->cublas);
}

Status open_device(int index, const CudaGpu &facts, Device **device)
{
    static const DeviceTable table = make_table();
    Gpu *gpu = new Gpu();
    gpu->table = &table;
    gpu->index = index;
    gpu->facts = facts;
    gpu->architecture = code_architecture(facts.architecture);
    snprintf(gpu->description, sizeof gpu->description, "cuda:%d, %s, sm_%d", index, facts.name,
             facts.architecture);
    Status status = start(gpu, index);
    if (status == STATUS_OK)
        *device = gpu;
    else
        close_gpu(gpu);
    return status;
}
