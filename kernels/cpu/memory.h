/* The CPU back end's memory, and what Linux says of it. These fill the DeviceTable. */
#pragma once

#include "engine/device.h"

Status cpu_allocate(Device *device, int64_t bytes, void **memory);
void cpu_release(Device *device, void *memory, int64_t bytes);
int64_t cpu_peak_bytes(Device *device);
int64_t cpu_used_bytes(Device *device, void *memory, int64_t bytes);
