#include "kernels/cpu/memory.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/util.h"
#include "kernels/cpu/limits.h"
#include "kernels/resident.h"

static int64_t page_bytes(void)
{
    return sysconf(_SC_PAGESIZE);
}

/* The region's pages, and one more that no one may touch: it catches overruns, and keeps the kernel from
 * merging two regions into one mapping. */
static int64_t mapped_bytes(int64_t bytes)
{
    return round_up(bytes, page_bytes()) + page_bytes();
}

/* Pages come only as they are touched, so a resident one is one that was used. */
Status cpu_allocate(Device *device, int64_t bytes, void **memory)
{
    (void)device;
    int64_t mapped = mapped_bytes(bytes), usable = mapped - page_bytes();
    char *pages = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) {
        const char *reason = strerror(errno);
        return FAIL_NO_FIT("%s", mapped > limit_on_mappings() ? "ulimit -v or -d leaves too little" : reason);
    }
    mprotect(pages + usable, page_bytes(), PROT_NONE);
    madvise(pages, usable, MADV_HUGEPAGE);
    *memory = pages;
    return STATUS_OK;
}

void cpu_release(Device *device, void *memory, int64_t bytes)
{
    (void)device;
    munmap(memory, mapped_bytes(bytes));
}

int64_t cpu_used_bytes(Device *device, void *memory, int64_t bytes)
{
    (void)device;
    return resident_bytes(memory, bytes);
}

int64_t cpu_peak_bytes(Device *device)
{
    (void)device;
    return KIB * system_number("/proc/self", "status", "VmHWM:", 0);
}
