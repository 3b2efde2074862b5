#include "kernels/devices/gpu_check.h"

#include <assert.h>

#include "kernels/cuda/loader.h"

/* It opened the card, so it is loaded already. */
static const CudaPlugin *loaded_plugin(void)
{
    const CudaPlugin *plugin = NULL;
    cuda_plugin_open(&plugin);
    assert(plugin);
    return plugin;
}

const CudaCard *gpu_facts(Device *card)
{
    return loaded_plugin()->facts_of(card);
}

bool gpu_passes_without_cublas(Device *card, const Case *c, Storage storage)
{
    const CudaPlugin *plugin = loaded_plugin();
    bool passes = plugin->resume(card, false) == STATUS_OK && check_case(card, c, storage) == STATUS_OK;
    plugin->resume(card, true);
    return passes;
}

/* Of a case that has just failed, having called cuBLASLt or not. */
static const char *find_culprit(Device *card, const Case *c, Storage storage, bool used_cublas)
{
    bool alive = loaded_plugin()->resume(card, true) == STATUS_OK;
    if (!used_cublas)
        return "heft's kernel is at fault: the case does not use cuBLASLt";
    if (!alive)
        return "cuBLASLt or heft's kernel may be at fault: the case uses both, and the GPU cannot run it "
               "again";
    return gpu_passes_without_cublas(card, c, storage)
               ? "cuBLASLt is at fault: the case passes without it, and another CUDA toolkit may help"
               : "heft's kernel is at fault: the case fails without cuBLASLt too";
}

Status gpu_check_case(Device *card, const Case *c, Storage storage)
{
    const CudaPlugin *plugin = loaded_plugin();
    int64_t earlier = plugin->cublas_use(card).matmuls;
    Status status = check_case(card, c, storage);
    if (status != STATUS_FAILED)
        return status;
    Path failure = path_format("%s", status_message());
    const char *culprit = find_culprit(card, c, storage, plugin->cublas_use(card).matmuls > earlier);
    return FAIL("%s; %s", failure.text, culprit);
}

Status gpu_check_own_kernels(Device *card, const Case *c, Storage storage)
{
    TRY(loaded_plugin()->resume(card, false));
    return gpu_check_case(card, c, storage);
}

Path gpu_refusals(Device *card)
{
    CublasUse use = loaded_plugin()->cublas_use(card);
    if (use.refusals == 0)
        return (Path){""};
    return path_format("cuBLASLt refused %lld of the check's matmuls (first %s), and heft's own kernel for "
                       "those is far slower",
                       (long long)use.refusals, use.first_refusal);
}
