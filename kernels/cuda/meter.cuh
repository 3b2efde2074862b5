/* A GPU's memory, by the driver's figures. */
#pragma once

#include "kernels/cuda/launch.cuh"

struct Meter;

/* Call it before the GPU's context exists, so that the context's own memory can be told from others'. */
Meter *meter_open(int gpu);
void meter_close(Meter *meter); /* null is fine */

/* What the GPU has free, and what this process holds of it: the context, kernels and allocations. */
int64_t meter_free_bytes(const Meter *meter);
int64_t meter_held_bytes(const Meter *meter);
