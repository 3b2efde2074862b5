/* Finds NVIDIA's driver and opens the plug-in. Whatever is opened stays open until the program ends. */
#pragma once

#include "kernels/cuda/plugin.h"

#define CUDA_PLUGIN_FILE "libheft-cuda.so"
#define CUDA_PLUGIN_VARIABLE "HEFT_CUDA_PLUGIN"

typedef struct {
    int major, minor; /* of the newest CUDA that it runs */
    CudaGpu newest;   /* its name and architecture only */
} CudaDriver;

/* Asks the driver alone, since the plug-in brings cuBLASLt, which takes some 200 MB of memory just to load.
 * It fails, saying why, where there is no driver or no GPU. */
Status cuda_driver_find(CudaDriver *driver);

/* The plug-in that the environment names, or null. */
const char *cuda_plugin_override(void);

/* Opens that one, or else the one beside the program or in ../lib. */
Status cuda_plugin_open(const CudaPlugin **plugin);
