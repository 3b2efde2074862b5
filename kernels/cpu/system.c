#include "kernels/cpu/system.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/base/util.h"
#include "kernels/common/resident.h"

#define NO_LIMIT ((int64_t)1 << 62)

typedef struct {
    char text[4096];
} Line;

static FILE *open_in(const char *folder, const char *name)
{
    char *path = text_format("%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    free(path);
    return file;
}

/* Closes the file, which may be null, after its last line. */
static bool next_line(FILE *file, Line *line)
{
    bool found = file && fgets(line->text, sizeof line->text, file);
    if (file && !found)
        fclose(file);
    return found;
}

/* What follows `label` on the line that starts with it; empty if none does. */
static Line read_field(const char *folder, const char *name, const char *label)
{
    Line line, field = {""};
    for (FILE *file = open_in(folder, name); next_line(file, &line);)
        if (!field.text[0] && text_starts_with(line.text, label))
            text_append(field.text, sizeof field.text, "%s", line.text + strlen(label));
    return field;
}

int64_t system_number(const char *folder, const char *name, const char *label, int64_t otherwise)
{
    Line field = read_field(folder, name, label);
    char *end;
    int64_t number = strtoll(field.text, &end, 10);
    return end == field.text ? otherwise : number;
}

static bool lists(const char *between_commas, const char *name)
{
    char *list = text_format(",%s,", between_commas), *item = text_format(",%s,", name);
    bool found = strstr(list, item);
    free(list);
    free(item);
    return found;
}

/* This process's group in a controller's hierarchy of version 1, or for "" in that of version 2. */
static Line own_group(const char *root, const char *controller)
{
    Line line, group = {""};
    for (FILE *file = open_in(root, "proc/self/cgroup"); next_line(file, &line);) { /* ID:CONTROLLERS:PATH */
        char *rest = line.text;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (rest && lists(controllers, controller))
            snprintf(group.text, sizeof group.text, "%s", strsep(&rest, "\n"));
    }
    return group;
}

typedef double GroupLimit(const char *folder);

/* Over the folder `below` a mount, and each one above it. */
static double min_upwards(const char *root, const char *mount, const char *below, GroupLimit *limit)
{
    char *folder = text_format("%s%s/%s", root, mount, below), *top = folder + strlen(root) + strlen(mount);
    double lowest = INFINITY;
    for (char *end = top + strlen(top); end; end = strrchr(top, '/')) {
        *end = '\0';
        lowest = fmin(lowest, limit(folder));
    }
    free(folder);
    return lowest;
}

/* Over this process's groups and their ancestors. A container's mount may show only a part of the tree. */
static double min_over_groups(const char *root, const char *controller, GroupLimit *limit)
{
    double lowest = INFINITY;
    Line line;
    for (FILE *file = open_in(root, "proc/self/mountinfo"); next_line(file, &line);) {
        char shown[1024], mount[1024], type[16], options[256];
        const char *tail = strstr(line.text, " - ");
        if (!tail || sscanf(line.text, "%*s %*s %*s %1023s %1023s", shown, mount) != 2 ||
            sscanf(tail, " - %15s %*s %255s", type, options) != 2)
            continue;
        bool unified = text_equal(type, "cgroup2");
        if (!unified && !(text_equal(type, "cgroup") && lists(options, controller)))
            continue;
        Line group = own_group(root, unified ? "" : controller);
        if (text_starts_with(group.text, shown))
            lowest = fmin(lowest, min_upwards(root, mount, group.text + strlen(shown), limit));
    }
    return lowest;
}

/* Either version's names may be there. Above memory.high a process all but stops. File cache can
 * be taken back, but not shared memory or the files of a tmpfs. */
static double memory_in_group(const char *folder)
{
    static const char *const limits[][2] = {{"memory.max", ""},
                                            {"memory.high", ""},
                                            {"memory.limit_in_bytes", ""},
                                            {"memory.stat", "hierarchical_memory_limit "}};
    double limit = INFINITY;
    for (int i = 0; i < COUNT_OF(limits); i++)
        limit = fmin(limit, (double)system_number(folder, limits[i][0], limits[i][1], NO_LIMIT));
    int64_t own =
        system_number(folder, "memory.stat", "total_rss ", system_number(folder, "memory.stat", "anon ", 0));
    int64_t shared = system_number(folder, "memory.stat", "total_shmem ",
                                   system_number(folder, "memory.stat", "shmem ", 0));
    return fmax(limit - (double)(own + shared), 0);
}

int64_t limit_on_memory(const char *root)
{
    int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    int64_t available = KIB * system_number(root, "proc/meminfo", "MemAvailable:", installed / KIB);
    return (int64_t)fmin((double)available, min_over_groups(root, "memory", memory_in_group));
}

static double cores_in_group(const char *folder)
{
    Line both = read_field(folder, "cpu.max", ""); /* "QUOTA PERIOD", or "max PERIOD" */
    char *rest;
    int64_t quota = system_number(folder, "cpu.cfs_quota_us", "", strtoll(both.text, &rest, 10));
    int64_t period = system_number(folder, "cpu.cfs_period_us", "", strtoll(rest, NULL, 10));
    return quota > 0 && period > 0 ? (double)quota / (double)period : INFINITY;
}

double limit_on_cores(const char *root)
{
    return min_over_groups(root, "cpu", cores_in_group);
}

static int64_t left_of(int resource, const char *label)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= (rlim_t)NO_LIMIT)
        return NO_LIMIT;
    return (int64_t)limit.rlim_cur - KIB * system_number("/proc/self", "status", label, 0);
}

int64_t limit_on_mappings(void)
{
    int64_t addresses = left_of(RLIMIT_AS, "VmSize:"), data = left_of(RLIMIT_DATA, "VmData:");
    return MAX(MIN(addresses, data), 0);
}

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
