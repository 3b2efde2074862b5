/* From NVIDIA's release notes for cuBLAS. Faults that a guard by shape avoids have no gate here. */
#include "kernels/cuda/versions.h"

#include <string.h>

#include "engine/base/util.h"

enum { ADA = 89, BLACKWELL = 100 };

/* The cuBLAS of each toolkit. */
enum {
    CUDA_12_1_1 = 120103,
    CUDA_12_2_2 = 120205,
    CUDA_12_3_1 = 120304,
    CUDA_12_8_0 = 120803,
    CUDA_12_8_1 = 120804,
    CUDA_13_2_0 = 130300
};

VersionsText cuda_versions_text(CudaVersions v)
{
    VersionsText text = {0};
    text_append(text.driver, sizeof text.driver, "%d.%d", v.driver / 1000, v.driver % 1000 / 10);
    text_append(text.runtime, sizeof text.runtime, "%d.%d", v.runtime / 1000, v.runtime % 1000 / 10);
    text_append(text.cublaslt, sizeof text.cublaslt, "%d.%d.%d", v.cublaslt / 10000, v.cublaslt / 100 % 100,
                v.cublaslt % 100);
    text_append(text.all, sizeof text.all, "driver for CUDA %s, runtime %s, cuBLASLt %s", text.driver,
                text.runtime, text.cublaslt);
    return text;
}

static Status ask_for(const CudaGpu *gpu, const char *toolkit, const char *flaw, const char *alternative)
{
    VersionsText versions = cuda_versions_text(gpu->versions);
    if (HAS_PIP_EXTRA)
        return FAIL("on the %s, cuBLASLt %s %s; get that of CUDA %s or later with `pip install --upgrade "
                    "nvidia-cublas`%s",
                    gpu->name, versions.cublaslt, flaw, toolkit, alternative);
    return FAIL("on the %s, cuBLASLt %s %s; install CUDA %s or later and build heft again%s", gpu->name,
                versions.cublaslt, flaw, toolkit, alternative);
}

Status cuda_versions_check(const CudaGpu *gpu, Dtype dtype)
{
    static const char without_fp8[] = ", or use --precision bf16";
    int version = gpu->versions.cublaslt;
    if (dtype_is_fp8(dtype) && strstr(gpu->name, "GeForce") && version < CUDA_13_2_0)
        return ask_for(gpu, "13.2", "can crash in FP8 (NVIDIA's bug 5846563)", without_fp8);
    if (dtype_is_fp8(dtype) && gpu->architecture == ADA && version < CUDA_12_1_1)
        return ask_for(gpu, "12.1.1", "has no FP8", without_fp8);
    if (gpu->architecture >= BLACKWELL && version < CUDA_12_8_0)
        return ask_for(gpu, "12.8.1", "is older than the GPU", "");
    if (gpu->architecture >= BLACKWELL && dtype != DTYPE_F32 && version < CUDA_12_8_1)
        return ask_for(gpu, "12.8.1", "can fail to launch in 8 or 16 bits (NVIDIA's bug 5124406)", "");
    if (gpu->versions.cublaslt_headers < CUDA_12_2_2 && version >= CUDA_12_2_2 && version < CUDA_12_3_1)
        return ask_for(gpu, "12.3.1",
                       "ignores some settings from a program that was built with an older CUDA", "");
    return STATUS_OK;
}
