#include "kernels/devices/gpu_check.h"

#include <assert.h>

#include "kernels/cuda/loader.h"
#include "kernels/cuda/versions.h"

/* It opened the GPU, so it is loaded already. */
static const CudaPlugin *loaded_plugin(void)
{
    const CudaPlugin *plugin = NULL;
    cuda_plugin_open(&plugin);
    assert(plugin);
    return plugin;
}

const CudaGpu *gpu_facts(Device *gpu)
{
    return loaded_plugin()->facts_of(gpu);
}

bool gpu_passes_without_cublas(Device *gpu, const Case *c, Storage storage)
{
    const CudaPlugin *plugin = loaded_plugin();
    bool passes = plugin->resume(gpu, false) == STATUS_OK && check_case(gpu, c, storage) == STATUS_OK;
    plugin->resume(gpu, true);
    return passes;
}

/* Of a case that has just failed, having called cuBLASLt or not. */
static const char *find_culprit(Device *gpu, const Case *c, Storage storage, bool used_cublas)
{
    bool alive = loaded_plugin()->resume(gpu, true) == STATUS_OK;
    if (!used_cublas)
        return "heft's kernel is at fault: the case does not use cuBLASLt";
    if (!alive)
        return "cuBLASLt or heft's kernel may be at fault: the case uses both, and the GPU cannot run it "
               "again";
    return gpu_passes_without_cublas(gpu, c, storage)
               ? "cuBLASLt is at fault: the case passes without it, and another CUDA toolkit may help"
               : "heft's kernel is at fault: the case fails without cuBLASLt too";
}

Status gpu_check_case(Device *gpu, const Case *c, Storage storage)
{
    const CudaPlugin *plugin = loaded_plugin();
    int64_t earlier = plugin->cublas_use(gpu).matmuls;
    Status status = check_case(gpu, c, storage);
    if (status != STATUS_FAILED)
        return status;
    Path failure = path_format("%s", status_message());
    const char *culprit = find_culprit(gpu, c, storage, plugin->cublas_use(gpu).matmuls > earlier);
    return FAIL("%s; %s", failure.text, culprit);
}

Status gpu_check_own_kernels(Device *gpu, const Case *c, Storage storage)
{
    TRY(loaded_plugin()->resume(gpu, false));
    return gpu_check_case(gpu, c, storage);
}

Path gpu_refusals(Device *gpu)
{
    CublasUse use = loaded_plugin()->cublas_use(gpu);
    if (use.refusals == 0)
        return (Path){""};
    return path_format("cuBLASLt refused %lld of the check's matmuls (first %s), and heft's own kernel for "
                       "those is far slower",
                       (long long)use.refusals, use.first_refusal);
}

Status gpu_test_kernels(Device *gpu, UsedFormats used, Dtype dtype)
{
    used.fp8 &= device_takes(gpu, STORAGE_FP8);
    const CudaGpu *facts = gpu_facts(gpu);
    TRY(cuda_versions_check(facts, used.fp8 ? DTYPE_E4M3 : dtype));
    Status status = check_formats(gpu, &used, gpu_check_case);
    if (status == STATUS_NO_FIT)
        return FAIL_NO_FIT("%s has too little free memory to test its kernels: %s", gpu->description,
                           status_message());
    if (status != STATUS_OK)
        return FAIL(
            "a kernel is wrong on %s (%s), so nothing was run: %s. Please report this with the output of "
            "heft devices --check; --device cpu does without the GPU",
            gpu->description, cuda_versions_text(facts->versions).all, status_message());
    return STATUS_OK;
}
