/* The workspace of the convolution (see space.h). */
#pragma once

#include "kernels/cuda/linear_space.h"

/* A chunk's patches take up to this much, or one image's. That is thousands of rows in any ResNet's layer,
 * which fills a GPU, and little enough for a recent GPU's cache to hold until they are multiplied. */
#define MAX_PATCH_BYTES (32 * MIB)

/* A patch is what one place of the window covers: `size` runs, each from one line of the image. Here a run is
 * padded with zeros to a multiple of 16 bytes, which keeps a stem of three channels on tensor cores. */
typedef struct {
    int64_t places; /* in an image */
    int64_t images; /* in a chunk */
    int32_t run, padded_run;
    View patches, d_patches; /* [images x places, size x padded_run], where they are needed */
    View parts[PART_SLOTS];  /* the call's own, or room for copies with padded runs */
    View sums[PART_SLOTS];   /* fp32, like `parts`: their gradients, over all the chunks */
    LinearSpace linear;
} ConvolutionSpace;

/* Whether a part's matrix has a column for each element of a patch. */
static inline bool multiplies_patches(int role)
{
    return role == PART_WEIGHT || role == PART_DOWN;
}

/* A toy's batch is cut in two, so that the kernel check meets several chunks. */
static inline int64_t images_in_chunk(int64_t images, int64_t image_bytes)
{
    return images * image_bytes <= MIB ? divide_up(images, 2)
                                       : MIN(images, MAX(MAX_PATCH_BYTES / image_bytes, 1));
}

static inline ConvolutionSpace take_convolution_space(Scratch *scratch, const Call *call)
{
    const View *part = call->values + LINEAR_PARTS, *d_part = call->gradients + LINEAR_PARTS;
    Window window = call->attrs->convolution.window;
    View y = call->backward ? call->gradients[Y] : call->values[Y];
    bool unfolds = !call->backward || view_exists(d_part[PART_WEIGHT]) || view_exists(d_part[PART_DOWN]);

    ConvolutionSpace space;
    space.run = (int32_t)(part[PART_WEIGHT].cols / window.size);
    space.padded_run = (int32_t)expanded_stride(space.run);
    space.places = (int64_t)window_places(window, window.height) * window_places(window, window.width);
    int64_t width = (int64_t)window.size * space.padded_run;
    space.images = images_in_chunk(y.rows / space.places, dtype_bytes(y.dtype, space.places * width));
    y.rows = space.images * space.places;
    space.patches = scratch_take(scratch, unfolds ? call->values[X].dtype : DTYPE_NONE, y.rows, width);
    space.d_patches = scratch_take(scratch, call->gradients[X].dtype, y.rows, width);
    for (int role = 0; role < PART_SLOTS; role++) {
        View own = part[role];
        if (view_exists(own) && multiplies_patches(role) && own.cols < width)
            own = scratch_take(scratch, dtype_is_quantised(own.dtype) ? y.dtype : own.dtype, own.rows, width);
        space.parts[role] = own;
        space.sums[role] =
            view_exists(d_part[role]) ? scratch_take(scratch, DTYPE_F32, own.rows, own.cols) : d_part[role];
    }
    space.linear =
        take_space_for_parts(scratch, &call->attrs->linear, space.parts, space.sums, 1, y, call->backward);
    return space;
}

WORKSPACE_RULE(convolution, take_convolution_space(scratch, call))
