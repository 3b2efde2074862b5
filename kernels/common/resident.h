/* How much of some host memory is in RAM, by Linux's own page tables. */
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/util.h"

/* In whole pages; 0 if Linux will not say. */
static inline int64_t resident_bytes(void *memory, int64_t bytes)
{
    unsigned char resident[4096];
    int64_t page = sysconf(_SC_PAGESIZE), lead = (int64_t)((uintptr_t)memory % page);
    int64_t pages = divide_up(lead + bytes, page), used = 0;
    for (int64_t first = 0; first < pages; first += COUNT_OF(resident)) {
        int64_t count = MIN(COUNT_OF(resident), pages - first);
        if (mincore((char *)memory - lead + first * page, count * page, resident) != 0)
            return 0;
        for (int64_t i = 0; i < count; i++)
            used += resident[i] & 1;
    }
    return used * page;
}
