/* What planning needs to know of a CUDA GPU. It is plain C in the main library, and needs no GPU. */
#pragma once

#include "engine/device.h"

Target cuda_target(int architecture);
