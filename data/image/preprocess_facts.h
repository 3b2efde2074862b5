/* What reading and writing the settings must agree on. */
#pragma once

#include "data/image/preprocess.h"

#define MAX_RESIZED_SIDE (4 * MAX_INPUT_SIDE)
#define CONVNEXT_UNCROPPED_SIDE 384        /* from here on, that processor ignores crop_pct */
#define ROUNDING_KEY "crop_rounds_to_even" /* heft's own; transformers passes over it */

/* What to resize to, so that `side` is `fraction` of it. */
static inline int32_t side_before_crop(int32_t side, double fraction)
{
    double resized = side / fraction;
    return resized < 1 ? 1 : resized > MAX_RESIZED_SIDE ? MAX_RESIZED_SIDE : (int32_t)resized;
}

/* As timm spells it. */
static inline const char *resample_name(Resample resample)
{
    static const char *const names[] = {"nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"};
    return names[resample];
}
