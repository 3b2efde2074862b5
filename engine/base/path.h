#pragma once

#include "engine/base/util.h"

/* A path by value, so that none needs freeing. One that is too long is cut at a length that the system
 * refuses, and so fails where it is opened. */
typedef struct {
    char text[4100];
} Path;

Path path_format(const char *format, ...) PRINTF_LIKE(1);
