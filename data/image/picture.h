/* A view of 8-bit pixels. Turning, mirroring and cropping one moves no pixel. */
#pragma once

#include "data/image/preprocess.h"

typedef struct {
    ImageShape shape;
    const uint8_t *origin; /* the top left pixel; a pixel's channels are side by side */
    int64_t down, across;  /* bytes to the pixel below, and to the one on the right; may be negative */
} Picture;

typedef struct {
    int32_t top, left, height, width;
} Box;

/* Of [height, width, channels] bytes. */
Picture picture_of(const uint8_t *pixels, ImageShape shape);

Picture picture_cropped(Picture picture, Box box); /* the box must lie inside */

/* As it is meant to be seen, given its EXIF orientation, 1 to 8. */
Picture picture_upright(Picture picture, int orientation);
ImageShape upright_shape(ImageShape stored, int orientation);

/* In place, from three channels to one. Grey is ITU-R 601's luma, rounded as Pillow rounds it. */
void pixels_to_grey(uint8_t *pixels, int64_t count);

/* An antialiased resize to height x width that gives Pillow's bytes, since models were trained on those. It
 * writes only `window` of the result, as [window.height, window.width, channels], in black where that reaches
 * outside. */
void resize_window(Picture source, int32_t height, int32_t width, Resample resample, Box window,
                   uint8_t *out);

/* Which part of a picture the model sees. */
typedef enum {
    FRAMING_CENTRE, /* as the settings say */
    FRAMING_SHIFT,  /* that, moved by up to a twelfth of its side */
    FRAMING_CROP    /* a random part, resized */
} Framing;

/* Writes the bytes of preprocess->shape. `picture` has its channels or one. With `flip` it is mirrored half
 * the time. `key` keys what is random. */
void frame_picture(Picture picture, const Preprocess *preprocess, Framing framing, bool flip, uint64_t key,
                   uint8_t *out);
