/* A size in bytes, for a message or a table. */
#pragma once

#include <stdint.h>

typedef struct {
    char text[32];
} SizeText;

/* Such as "612.4 MiB" or "17.25 GiB". */
SizeText size_text(int64_t bytes);
