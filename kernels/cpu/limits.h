/* What Linux lets this process use. /proc and the control groups are read under `root`: "" but in tests. */
#pragma once

#include <stdint.h>

/* The free RAM, or the least that the limit of this process's control group, or of one above it, leaves. */
int64_t limit_on_memory(const char *root);

/* The same for processor time, in cores; infinite if there is no quota. */
double limit_on_cores(const char *root);

/* What `ulimit -v` and `ulimit -d` leave to map, whether or not it is touched; vast without them. */
int64_t limit_on_mappings(void);

/* The number after `label` on the first line of `folder`/`name` that starts with it, or `otherwise`. */
int64_t system_number(const char *folder, const char *name, const char *label, int64_t otherwise);
