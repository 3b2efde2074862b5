/* The CPU back end's memory, and what Linux lets this process use. /proc and the control groups are read
 * under `root`, which is "" except in tests. */
#pragma once

#include "engine/device.h"

/* The free RAM, or the least that the limit of this process's control group, or of one above it, leaves. */
int64_t limit_on_memory(const char *root);

/* The same for processor time, in cores; infinite if there is no quota. */
double limit_on_cores(const char *root);

/* What `ulimit -v` and `ulimit -d` leave to map, whether or not it is touched; vast without them. */
int64_t limit_on_mappings(void);

/* The number after `label` on the first line of `folder`/`name` that starts with it, or `otherwise`. */
int64_t system_number(const char *folder, const char *name, const char *label, int64_t otherwise);

/* These fill the DeviceTable. */
Status cpu_allocate(Device *device, int64_t bytes, void **memory);
void cpu_release(Device *device, void *memory, int64_t bytes);
int64_t cpu_peak_bytes(Device *device);
int64_t cpu_used_bytes(Device *device, void *memory, int64_t bytes);
