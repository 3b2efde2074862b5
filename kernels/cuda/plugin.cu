/* The plug-in's entry: finding GPUs, and passing failures' messages to the program. */
#include <cublasLt.h>
#include <stdarg.h>
#include <stdio.h>

#include "kernels/cuda/communicator.cuh"
#include "kernels/cuda/errors.cuh"

static void (*describe_to_program)(const char *message);

void status_describe(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    describe_to_program(text);
}

static Status count_gpus(int *count)
{
    int driver = 0;
    *count = 0; /* a failure leaves it unwritten */
    cudaError_t error = cudaGetDeviceCount(count);
    cudaDriverGetVersion(&driver);
    if (error == cudaErrorInsufficientDriver && driver == 0)
        return FAIL("no NVIDIA driver is installed");
    if (error == cudaErrorInsufficientDriver)
        return FAIL(
            "the NVIDIA driver serves CUDA %d.%d, but heft was built with CUDA %d; update the driver%s",
            driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000,
            driver >= 12000 ? ", or build with CUDA 12" : "");
    if (error == cudaErrorNoDevice || (error == cudaSuccess && *count == 0))
        return FAIL("the NVIDIA driver shows no GPU (see nvidia-smi and CUDA_VISIBLE_DEVICES)");
    return cuda_status(error, "list the GPUs");
}

static Status describe_gpu(int index, CudaGpu *gpu)
{
    static const char simulated[] = "Simulated";
    cudaDeviceProp properties;
    TRY(cuda_status(cudaGetDeviceProperties(&properties, index), "describe the GPU"));
    snprintf(gpu->name, sizeof gpu->name, "%.127s", properties.name);
    gpu->architecture = 10 * properties.major + properties.minor;
    gpu->total_bytes = (int64_t)properties.totalGlobalMem;
    gpu->simulated = strncmp(gpu->name, simulated, sizeof simulated - 1) == 0;
    gpu->versions = {0, CUDART_VERSION, (int)cublasLtGetVersion(), CUBLAS_VERSION};
    return cuda_status(cudaDriverGetVersion(&gpu->versions.driver), "tell the driver's version");
}

static Status open_gpu(int index, Device **device)
{
    CudaGpu gpu;
    TRY(describe_gpu(index, &gpu));
    return open_device(index, gpu, device);
}

extern "C" __attribute__((visibility("default"))) CudaPluginEntry heft_cuda_plugin;

const CudaPlugin *heft_cuda_plugin(void (*describe)(const char *message))
{
    static const CudaPlugin plugin = {
        CUDA_PLUGIN_VERSION, count_gpus, describe_gpu,   open_gpu,  make_communicator_id,
        open_communicator,   gpu_facts,  gpu_cublas_use, gpu_resume};
    describe_to_program = describe;
    return &plugin;
}
