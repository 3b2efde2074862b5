#include "kernels/devices/find.h"

#include "engine/base/util.h"
#include "kernels/cuda/loader.h"
#include "kernels/cuda/target.h"
#include "kernels/devices/cuda_setup.h"

Status gpu_check_age(const CudaGpu *gpu)
{
    if (gpu->architecture >= CUDA_OLDEST_ARCHITECTURE)
        return STATUS_OK;
    return FAIL("the %s (sm_%d) is too old: heft needs sm_%d or later, as in the T4 and the RTX 20 series",
                gpu->name, gpu->architecture, CUDA_OLDEST_ARCHITECTURE);
}

/* Opens heft's own plug-in, if there is a GPU that it could serve. */
static Status open_own_plugin(const CudaPlugin **plugin)
{
    CudaDriver driver;
    TRY(cuda_driver_find(&driver));
    TRY(gpu_check_age(&driver.newest));
    if (driver.major < OLDEST_CUDA)
        return FAIL("the driver of the %s runs CUDA %d.%d, and heft needs %d or later; update the driver",
                    driver.newest.name, driver.major, driver.minor, OLDEST_CUDA);
    Path setup = cuda_setup_text("/etc/os-release", driver.major);
    if (cuda_plugin_open(plugin) != STATUS_OK)
        return FAIL("the %s cannot be used: %s.\n%s", driver.newest.name, status_message(), setup.text);
    return STATUS_OK;
}

Status gpus_find(FoundGpus *gpus)
{
    *gpus = (FoundGpus){0};
    if (!cuda_plugin_override())
        TRY(open_own_plugin(&gpus->plugin));
    else if (cuda_plugin_open(&gpus->plugin) != STATUS_OK)
        return FAIL_USAGE("%s; correct or unset " CUDA_PLUGIN_VARIABLE, status_message());
    return gpus->plugin->count_gpus(&gpus->count);
}

static Status describe_usable(const FoundGpus *gpus, int index, CudaGpu *gpu)
{
    if (index >= gpus->count)
        return FAIL("there is no such GPU: the last is cuda:%d (see heft devices)", gpus->count - 1);
    TRY(gpus->plugin->describe_gpu(index, gpu));
    return gpu_check_age(gpu);
}

/* A launcher may show each rank its own GPU alone, or all those of the host. */
static Status choose_gpu_of_rank(DeviceChoice choice, const FoundGpus *gpus, Ranks host, int *index)
{
    if (choice.kind == DEVICE_NUMBERED_GPU)
        return FAIL_USAGE("that is one GPU, and this host has %d ranks; leave --device out, and choose the "
                          "GPUs with CUDA_VISIBLE_DEVICES",
                          host.count);
    if (gpus->count > 1 && gpus->count < host.count)
        return FAIL_USAGE(
            "this host has %d ranks and %d GPUs; start one task for each GPU, or give --device cpu",
            host.count, gpus->count);
    *index = gpus->count == 1 ? 0 : host.own;
    return STATUS_OK;
}

/* The GPU that --device numbers, or else the first that will do: CUDA puts the fastest first. */
static Status choose_gpu(DeviceChoice choice, Ranks host, FoundGpus *gpus, int *index, CudaGpu *gpu)
{
    TRY(gpus_find(gpus));
    if (host.count > 1) {
        TRY(choose_gpu_of_rank(choice, gpus, host, index));
        return describe_usable(gpus, *index, gpu);
    }
    bool numbered = choice.kind == DEVICE_NUMBERED_GPU;
    *index = numbered ? choice.index : 0;
    Status status = describe_usable(gpus, *index, gpu);
    while (status != STATUS_OK && !numbered && *index + 1 < gpus->count)
        status = describe_usable(gpus, ++*index, gpu);
    return status;
}

Status gpu_open(DeviceChoice choice, Ranks host, const Reporter *reporter, Device **gpu)
{
    FoundGpus gpus;
    CudaGpu facts;
    int index = 0;
    TRY(choose_gpu(choice, host, &gpus, &index, &facts));
    Status status = gpus.plugin->open_gpu(index, gpu);
    if (status != STATUS_OK) {
        status_describe("the %s is full or busy (see nvidia-smi): %s", facts.name, status_message());
        return status;
    }
    (*gpu)->target = cuda_target(facts.architecture);
    if (facts.simulated)
        report_note(reporter, "cuda:%d is simulated on the CPU: no figure here is a real GPU's", index);
    return STATUS_OK;
}
