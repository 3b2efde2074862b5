/* From --device to an open device that can be trusted. */
#pragma once

#include "engine/base/reporter.h"
#include "kernels/cuda/plugin.h"

typedef struct {
    enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_ANY_GPU, DEVICE_NUMBERED_GPU } kind;
    int index; /* of a numbered one */
} DeviceChoice;

typedef struct {
    const CudaPlugin *plugin;
    int count;
} FoundGpus;

/* Fails where there are none, saying why and what would help. */
Status gpus_find(FoundGpus *gpus);

/* Fails, naming the GPU, if it is too old for heft. */
Status gpu_check_age(const CudaGpu *gpu);

/* Opens the GPU that `choice` numbers, or else the first that will do. One of several ranks on a `host` gets
 * the GPU of its place there. */
Status gpu_open(DeviceChoice choice, Ranks host, const Reporter *reporter, Device **gpu);
