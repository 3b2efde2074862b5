/* How to add the CUDA toolkit. This is the one copy of the commands: scripts get them from `heft devices`. */
#pragma once

#include "engine/base/path.h"

#define OLDEST_CUDA 12
#define NEWEST_CUDA 13

/* Lines of advice for the system whose os-release file is at `release_path`, and whose driver runs CUDA up to
 * `driver_major`. They never install a driver. */
Path cuda_setup_text(const char *release_path, int driver_major);
