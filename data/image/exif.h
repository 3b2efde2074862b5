#pragma once

#include <stdint.h>

#define MAX_EXIF_BYTES 65536
#define EXIF_MARK "Exif\0" /* and the string's own zero. JPEG starts with it, PNG does not, and WebP may */

/* The orientation, 1 to 8, in a block of EXIF data; `otherwise` if it has none or is damaged. */
int32_t exif_orientation(const uint8_t *exif, int64_t size, int32_t otherwise);
