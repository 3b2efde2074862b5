/* Stands in for the CUDA runtime, but for its streams and events. */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <string.h>
#include <utility>

#include "tests/cudasim/simulator/launch.h"
#include "tests/cudasim/simulator/memory.h"
#include "tests/cudasim/simulator/nvml.h"
#include "tests/cudasim/simulator/report.h"
#include "tests/cudasim/simulator/settings.h"
#include "tests/cudasim/simulator/streams.h"
#include "tests/cudasim/simulator/symbols.h"

using namespace cudasim;

constexpr unsigned MAX_THREADS = 1024;
constexpr dim3 LARGEST_BLOCK = {1024, 1024, 64}, LARGEST_GRID = {0x7fffffff, 65535, 65535};

static cudaError_t last_error;

static cudaError_t noted(cudaError_t error)
{
    if (error != cudaSuccess)
        last_error = error;
    return error;
}

cudaError_t cudaGetLastError()
{
    return std::exchange(last_error, cudaSuccess);
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaSuccess:
        return "no error";
    case cudaErrorInvalidValue:
        return "invalid argument";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInvalidConfiguration:
        return "invalid configuration argument";
    case cudaErrorInsufficientDriver:
        return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorNoDevice:
        return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
        return "invalid device ordinal";
    case cudaErrorNotReady:
        return "device not ready";
    default:
        return "unrecognized error code";
    }
}

static cudaError_t find_gpu(int index)
{
    if (setting_is("CARD", "no-driver") || setting_is("CARD", "old-driver"))
        return noted(cudaErrorInsufficientDriver);
    int visible = (int)visible_gpus().size();
    if (setting_is("CARD", "none") || visible == 0)
        return noted(cudaErrorNoDevice);
    return noted(index >= 0 && index < visible ? cudaSuccess : cudaErrorInvalidDevice);
}

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = setting_is("CARD", "no-driver")    ? 0
               : setting_is("CARD", "old-driver") ? 11040
                                                  : CUDART_VERSION;
    return cudaSuccess;
}

/* Like the real one, it leaves the count unwritten when it fails. */
cudaError_t cudaGetDeviceCount(int *count)
{
    if (cudaError_t error = find_gpu(0))
        return error;
    *count = (int)visible_gpus().size();
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int index)
{
    if (cudaError_t error = find_gpu(index))
        return error;
    Gpu simulated = gpu(visible_gpus()[index]);
    *properties = {};
    snprintf(properties->name, sizeof properties->name, "Simulated %s", simulated.name);
    properties->major = simulated.architecture / 10;
    properties->minor = simulated.architecture % 10;
    properties->totalGlobalMem = simulated.memory_bytes;
    properties->multiProcessorCount = simulated.multiprocessors;
    properties->sharedMemPerBlock = DEFAULT_SHARED_BYTES;
    properties->sharedMemPerBlockOptin = simulated.max_shared_bytes;
    properties->maxThreadsPerBlock = MAX_THREADS;
    properties->warpSize = LANES;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int size, int index)
{
    if (cudaError_t error = find_gpu(index))
        return error;
    snprintf(id, size, BUS_ID_FORMAT, visible_gpus()[index] + 1);
    return cudaSuccess;
}

/* From CUDA 12 on, this makes the context. */
cudaError_t cudaSetDevice(int index)
{
    if (cudaError_t error = find_gpu(index))
        return error;
    choose_gpu(visible_gpus()[index]);
    return noted(afford(CONTEXT) ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value)
{
    if (limit != cudaLimitStackSize)
        fault("the limit %d is not simulated", limit);
    set_stack_bytes(value);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    incur(CONTEXT);
    *free = free_bytes(current_gpu());
    *total = gpu().memory_bytes;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t bytes)
{
    incur(CONTEXT);
    *memory = bytes ? allocate_device(bytes) : nullptr;
    return noted(bytes && !*memory ? cudaErrorMemoryAllocation : cudaSuccess);
}

cudaError_t cudaFree(void *memory)
{
    incur(CONTEXT);
    if (!memory)
        return cudaSuccess;
    wait_for_device(__func__);
    return noted(free_device(memory) ? cudaSuccess : cudaErrorInvalidValue);
}

cudaError_t cudaMallocHost(void **memory, size_t bytes)
{
    incur(CONTEXT);
    *memory = bytes ? allocate_pinned(bytes) : nullptr;
    return noted(bytes && !*memory ? cudaErrorMemoryAllocation : cudaSuccess);
}

/* The C++ overloads of cudaMallocHost come here. */
cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned flags)
{
    if (flags != cudaHostAllocDefault && flags != cudaHostAllocMapped)
        fault("cudaHostAlloc's flags %#x are not simulated", flags);
    return cudaMallocHost(memory, bytes);
}

cudaError_t cudaFreeHost(void *memory)
{
    if (!memory)
        return cudaSuccess;
    wait_for_device(__func__);
    return noted(free_pinned(memory) ? cudaSuccess : cudaErrorInvalidValue);
}

cudaError_t cudaMemset2DAsync(void *memory, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream)
{
    if (!width || !height)
        return cudaSuccess;
    if (width > pitch || !on_device(memory, (height - 1) * pitch + width))
        return noted(cudaErrorInvalidValue);
    trace("fill %zu", width * height);
    enqueue(stream, [=] {
        for (size_t row = 0; row < height; row++)
            memset((char *)memory + row * pitch, value, width);
    });
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t stream)
{
    return cudaMemset2DAsync(memory, bytes, value, bytes, 1, stream);
}

static bool lies(const void *address, size_t bytes, bool on_the_device)
{
    if (on_the_device)
        return on_device(address, bytes);
    return is_pinned(address, 1) ? is_pinned(address, bytes) : address && !on_device(address, 1);
}

static cudaMemcpyKind direction_of(const void *to, const void *from)
{
    if (on_device(from, 1))
        return on_device(to, 1) ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
    return on_device(to, 1) ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

/* Pinned memory is read or written when the copy's turn comes. With pageable memory the manual lets the
 * call wait for the stream, so it does. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    if (!bytes)
        return cudaSuccess;
    if (kind == cudaMemcpyDefault)
        kind = direction_of(to, from);
    if (kind == cudaMemcpyHostToHost)
        fault("a copy within the host would make it wait, and is not simulated");
    bool upload = kind == cudaMemcpyHostToDevice, download = kind == cudaMemcpyDeviceToHost;
    if (!lies(to, bytes, !download) || !lies(from, bytes, !upload))
        return noted(cudaErrorInvalidValue);
    if (Span{(char *)to, bytes}.holds(from) || Span{(char *)from, bytes}.holds(to))
        fault("the two sides of a copy overlap");
    trace("%s %zu %d", upload ? "upload" : download ? "download" : "copy", bytes, stream_number(stream));
    enqueue(stream, [=] { memcpy(to, from, bytes); });
    if ((upload && !is_pinned(from, bytes)) || (download && !is_pinned(to, bytes)))
        wait_for_stream(stream, __func__);
    return cudaSuccess;
}

/* A __device__ variable is one of the plug-in's own. */
cudaError_t cudaGetSymbolAddress(void **address, const void *symbol)
{
    incur(CONTEXT);
    *address = const_cast<void *>(symbol);
    return noted(plugin_image().holds(symbol) ? cudaSuccess : cudaErrorInvalidSymbol);
}

cudaError_t cudaMemcpyToSymbolAsync(const void *symbol, const void *from, size_t bytes, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream)
{
    char *to = (char *)const_cast<void *>(symbol) + offset;
    if (kind != cudaMemcpyHostToDevice || !plugin_image().holds(to, bytes) || !lies(from, bytes, false))
        return noted(cudaErrorInvalidValue);
    enqueue(stream, [=] { memcpy(to, from, bytes); });
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *function, cudaFuncAttribute attribute, int value)
{
    Kernel &kernel = kernel_at(function);
    if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout)
        return noted(value >= -1 && value <= 100 ? cudaSuccess : cudaErrorInvalidValue);
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
        fault("the function attribute %d is not simulated", attribute);
    if (value < 0 || kernel.static_shared_bytes + value > gpu().max_shared_bytes)
        return noted(cudaErrorInvalidValue);
    kernel.allowed_shared_bytes = value;
    return cudaSuccess;
}

static bool within(dim3 size, dim3 largest)
{
    return size.x && size.y && size.z && size.x <= largest.x && size.y <= largest.y && size.z <= largest.z;
}

static cudaError_t judge_launch(const Kernel &kernel, const Grid &grid)
{
    if (!within(grid.blocks, LARGEST_GRID) || !within(grid.threads, LARGEST_BLOCK) ||
        grid.threads.x * grid.threads.y * grid.threads.z > MAX_THREADS)
        return cudaErrorInvalidConfiguration;
    if (grid.shared_bytes > kernel.allowed_shared_bytes ||
        grid.shared_bytes + kernel.static_shared_bytes > gpu().max_shared_bytes)
        return cudaErrorInvalidValue;
    return cudaSuccess;
}

void cudasim::launch(const void *function, const Grid &grid, cudaStream_t stream)
{
    const Kernel &kernel = kernel_at(function);
    if (noted(judge_launch(kernel, grid)) != cudaSuccess)
        return trace("refuse %s", kernel.name.c_str());
    incur(LOADED_KERNELS);
    trace("launch %s %u %zu", kernel.name.c_str(), grid.threads.x * grid.threads.y * grid.threads.z,
          grid.shared_bytes);
    if (*setting("BROKEN") && strstr(kernel.name.c_str(), setting("BROKEN")))
        return;

    std::vector<char> closure((const char *)grid.closure, (const char *)grid.closure + grid.closure_bytes);
    enqueue(stream, [&kernel, queued = grid, closure = std::move(closure), architecture = gpu().architecture,
                     reverse = setting_is("ORDER", "reverse")]() mutable {
        queued.closure = closure.data();
        run_grid(kernel, queued, architecture, reverse);
    });
}
