/* What a sliding window covers, as a matrix that matmuls take a tile at a time. */
#pragma once

#include "kernels/cpu/matmul.h"

/* Along one side of an image: place i covers `taps` pixels from first + i * stride. */
typedef struct {
    int32_t length, places, taps, stride, first;
} Slide;

/* [images x places down x places across, taps down x taps across x channels]. Outside an image are zeros. */
typedef struct {
    Scattered matrix;
    View images;
    Slide down, across;
} Patches;

Patches patches_to_read(View images, Slide down, Slide across);

/* Each place is one pixel, within the image. */
Patches pixels_to_write(View images, Slide down, Slide across);
