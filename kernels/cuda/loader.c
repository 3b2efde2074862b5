#include "kernels/cuda/loader.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/common/plugins.h"

#define DRIVER_FILE "libcuda.so.1"
#define WSL_DRIVER_PATH "/usr/lib/wsl/lib/" DRIVER_FILE
#define WSL_GPU_DEVICE "/dev/dxg"

/* The little of cuda.h that is needed, since this is built where there is no toolkit. */
enum { DRIVER_NO_DEVICE = 100, ATTRIBUTE_MAJOR = 75, ATTRIBUTE_MINOR = 76 };
typedef struct {
    int (*init)(unsigned flags);
    int (*version)(int *version);
    int (*count)(int *count);
    int (*get)(int *device, int index);
    int (*name)(char *name, int size, int device);
    int (*attribute)(int *value, int attribute, int device);
} DriverCalls;

static bool find_driver_calls(void *library, DriverCalls *calls)
{
    return (calls->init = dlsym(library, "cuInit")) &&
           (calls->version = dlsym(library, "cuDriverGetVersion")) &&
           (calls->count = dlsym(library, "cuDeviceGetCount")) &&
           (calls->get = dlsym(library, "cuDeviceGet")) &&
           (calls->name = dlsym(library, "cuDeviceGetName")) &&
           (calls->attribute = dlsym(library, "cuDeviceGetAttribute"));
}

/* Returns the driver's error, or 0. */
static int ask_driver(const DriverCalls *calls, CudaDriver *driver)
{
    int error, version, count;
    if ((error = calls->init(0)) || (error = calls->version(&version)) || (error = calls->count(&count)))
        return error;
    *driver = (CudaDriver){version / 1000, version % 1000 / 10};
    for (int index = 0; index < count; index++) {
        int device, major, minor;
        CudaGpu gpu = {""};
        if ((error = calls->get(&device, index)) ||
            (error = calls->name(gpu.name, sizeof gpu.name - 1, device)) ||
            (error = calls->attribute(&major, ATTRIBUTE_MAJOR, device)) ||
            (error = calls->attribute(&minor, ATTRIBUTE_MINOR, device)))
            return error;
        gpu.architecture = 10 * major + minor;
        if (gpu.architecture > driver->newest.architecture)
            driver->newest = gpu;
    }
    return count > 0 ? 0 : DRIVER_NO_DEVICE;
}

Status cuda_driver_find(CudaDriver *driver)
{
    void *library = dlopen(DRIVER_FILE, RTLD_NOW);
    if (!library) /* not every distribution searches there; once it is open, CUDA finds it by name */
        library = dlopen(WSL_DRIVER_PATH, RTLD_NOW);
    if (!library)
        return FAIL("there is no NVIDIA driver%s",
                    access(WSL_GPU_DEVICE, F_OK) == 0
                        ? " (under WSL2 it is installed in Windows, never in Linux)"
                        : "");
    DriverCalls calls;
    if (!find_driver_calls(library, &calls))
        return FAIL(DRIVER_FILE " is not a whole NVIDIA driver: %s", dlerror());
    int error = ask_driver(&calls, driver);
    if (error == DRIVER_NO_DEVICE)
        return FAIL("the NVIDIA driver finds no GPU%s",
                    getenv("CUDA_VISIBLE_DEVICES") ? " that CUDA_VISIBLE_DEVICES allows" : "");
    return error ? FAIL("the NVIDIA driver does not start (CUDA error %d); nvidia-smi may say why", error)
                 : STATUS_OK;
}

const char *cuda_plugin_override(void)
{
    const char *path = getenv(CUDA_PLUGIN_VARIABLE);
    return path && *path ? path : NULL;
}

Status cuda_plugin_open(const CudaPlugin **plugin)
{
    static const PluginKind kind = {
        "CUDA", CUDA_PLUGIN_FILE, CUDA_PLUGIN_ENTRY, CUDA_PLUGIN_VERSION, RTLD_LOCAL, ""};
    const void *table = NULL;
    Status status = plugin_open(&kind, cuda_plugin_override(), &table);
    *plugin = table;
    return status;
}
