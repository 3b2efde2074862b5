/* NVML's figure for this process is the best one, but WSL2 has none, and in a container the process goes by
 * another number. Then what the GPU has lost since the start stands in for it, which is right while other
 * programs hold still. With no NVML at all, what they hold is counted as heft's. */
#include "kernels/cuda/meter.cuh"

#include <dlfcn.h>
#include <unistd.h>

/* The little that is used of nvml.h, which comes with the driver's interface and not with every toolkit. */
struct NvmlMemory {
    unsigned long long total, free, used;
};

struct NvmlProcess {
    unsigned pid;
    unsigned long long used; /* all ones where it is not known */
    unsigned gpu_instance, compute_instance;
};

struct Meter {
    void *library, *gpu; /* null without NVML */
    int64_t free_at_start;
};

/* Whether the function exists and succeeds. */
template <class... Arguments> static bool nvml(const Meter *meter, const char *name, Arguments... arguments)
{
    auto function = meter->library ? (int (*)(Arguments...))dlsym(meter->library, name) : nullptr;
    return function && function(arguments...) == 0;
}

Meter *meter_open(int gpu)
{
    Meter *meter = new Meter{dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)};
    char bus[32]; /* NVML numbers GPUs its own way, and ignores CUDA_VISIBLE_DEVICES */
    NvmlMemory memory;
    if (nvml(meter, "nvmlInit_v2") && cudaDeviceGetPCIBusId(bus, sizeof bus, gpu) == cudaSuccess &&
        nvml(meter, "nvmlDeviceGetHandleByPciBusId_v2", (const char *)bus, &meter->gpu) &&
        nvml(meter, "nvmlDeviceGetMemoryInfo", meter->gpu, &memory))
        meter->free_at_start = (int64_t)memory.free;
    else
        meter->gpu = nullptr;
    return meter;
}

void meter_close(Meter *meter)
{
    if (meter)
        nvml(meter, "nvmlShutdown");
    delete meter;
}

/* NVML's free memory now, or `otherwise`. */
static int64_t free_by_nvml(const Meter *meter, int64_t otherwise)
{
    NvmlMemory memory;
    return meter->gpu && nvml(meter, "nvmlDeviceGetMemoryInfo", meter->gpu, &memory) ? (int64_t)memory.free
                                                                                     : otherwise;
}

/* Under WSL2 the runtime counts as free what Windows could page out to make room, and an allocation past
 * the GPU's real memory then spills into the host's, which is far slower. So the lower figure holds. */
int64_t meter_free_bytes(const Meter *meter)
{
    size_t free = 0, total = 0;
    cudaMemGetInfo(&free, &total);
    int64_t seen = free_by_nvml(meter, (int64_t)free);
    return MIN((int64_t)free, seen);
}

int64_t meter_held_bytes(const Meter *meter)
{
    NvmlProcess processes[256];
    unsigned count = COUNT_OF(processes);
    if (meter->gpu &&
        nvml(meter, "nvmlDeviceGetComputeRunningProcesses_v3", meter->gpu, &count, &processes[0]))
        for (unsigned i = 0; i < count; i++)
            if (processes[i].pid == (unsigned)getpid() && (int64_t)processes[i].used > 0)
                return (int64_t)processes[i].used;
    if (meter->gpu) {
        int64_t lost = meter->free_at_start - free_by_nvml(meter, meter->free_at_start);
        if (lost > 0)
            return lost;
    }
    size_t free = 0, total = 0;
    cudaMemGetInfo(&free, &total);
    return (int64_t)(total - free);
}
