#include "data/size_text.h"

#include <stdio.h>

#include "engine/base/util.h"

SizeText size_text(int64_t bytes)
{
    SizeText size;
    if (bytes >= 10 * GIB)
        snprintf(size.text, sizeof size.text, "%.2f GiB", (double)bytes / GIB);
    else
        snprintf(size.text, sizeof size.text, "%.1f MiB", (double)bytes / MIB);
    return size;
}
