/* Which part of a picture the model sees. */
#pragma once

#include "data/image/picture.h"

typedef enum {
    FRAMING_CENTRE, /* as the settings say */
    FRAMING_SHIFT,  /* that, moved by up to a twelfth of its side */
    FRAMING_CROP    /* a random part, resized */
} Framing;

/* Writes the bytes of preprocess->shape. `picture` has its channels or one. With `flip` it is mirrored half
 * the time. `key` keys what is random. */
void frame_picture(Picture picture, const Preprocess *preprocess, Framing framing, bool flip, uint64_t key,
                   uint8_t *out);
