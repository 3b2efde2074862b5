/* The little of NVML that heft uses. Its header is not in every toolkit. */
#pragma once

namespace cudasim
{

constexpr char BUS_ID_FORMAT[] = "0000:%02x:00.0"; /* the first GPU is on bus 1 */

enum NvmlStatus {
    NVML_SUCCESS = 0,
    NVML_ERROR_UNINITIALIZED = 1,
    NVML_ERROR_INVALID_ARGUMENT = 2,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
};

struct NvmlMemory {
    unsigned long long total, free, used;
};

struct NvmlProcess {
    unsigned pid;
    unsigned long long used;
    unsigned gpu_instance, compute_instance;
};

#pragma GCC visibility push(default)
extern "C" {
NvmlStatus nvmlInit_v2();
NvmlStatus nvmlShutdown();
NvmlStatus nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, const void **device);
NvmlStatus nvmlDeviceGetMemoryInfo(const void *device, NvmlMemory *memory);
NvmlStatus nvmlDeviceGetComputeRunningProcesses_v3(const void *device, unsigned *count,
                                                   NvmlProcess *processes);
}
#pragma GCC visibility pop

} // namespace cudasim
