/* Stands in for NVML. */
#include "tests/cudasim/simulator/nvml.h"

#include <stdio.h>
#include <unistd.h>

#include "tests/cudasim/simulator/memory.h"
#include "tests/cudasim/simulator/settings.h"

namespace cudasim
{

constexpr unsigned long long VALUE_NOT_AVAILABLE = ~0ull;
constexpr unsigned NO_INSTANCE = ~0u;

static int users;

static char handles[256];

static int number_of(const void *device)
{
    return (int)((const char *)device - handles);
}

static NvmlStatus judge(const void *device)
{
    bool known = Span{handles, (size_t)gpu_count()}.holds(device);
    return !users ? NVML_ERROR_UNINITIALIZED : known ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

NvmlStatus nvmlInit_v2()
{
    users++;
    return NVML_SUCCESS;
}

NvmlStatus nvmlShutdown()
{
    if (!users)
        return NVML_ERROR_UNINITIALIZED;
    users--;
    return NVML_SUCCESS;
}

NvmlStatus nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, const void **device)
{
    unsigned bus;
    if (sscanf(bus_id, BUS_ID_FORMAT, &bus) != 1 || bus < 1 || bus > (unsigned)gpu_count())
        return NVML_ERROR_NOT_FOUND;
    *device = &handles[bus - 1];
    return judge(*device);
}

NvmlStatus nvmlDeviceGetMemoryInfo(const void *device, NvmlMemory *memory)
{
    if (NvmlStatus status = judge(device))
        return status;
    size_t total = gpu(number_of(device)).memory_bytes, free = free_bytes(number_of(device));
    *memory = {total, free, total - free};
    return NVML_SUCCESS;
}

NvmlStatus nvmlDeviceGetComputeRunningProcesses_v3(const void *device, unsigned *count,
                                                   NvmlProcess *processes)
{
    if (NvmlStatus status = judge(device))
        return status;
    const NvmlProcess all[] = {
        {(unsigned)getpid() + 1, bytes_of_other_processes(number_of(device)), NO_INSTANCE, NO_INSTANCE},
        {(unsigned)getpid(), bytes_of_this_process(number_of(device)), NO_INSTANCE, NO_INSTANCE},
    };
    unsigned room = *count;
    *count = 0;
    for (NvmlProcess process : all) {
        if (!process.used)
            continue;
        if (setting_is("NVML", "wsl2"))
            process.used = VALUE_NOT_AVAILABLE;
        if (++*count <= room)
            processes[*count - 1] = process;
    }
    return *count <= room ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

} // namespace cudasim
