#include "tests/cudasim/simulator/memory.h"

#include <map>
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/cudasim/simulator/report.h"
#include "tests/cudasim/simulator/settings.h"
#include "tests/cudasim/simulator/threads.h"

namespace cudasim
{

constexpr size_t ALIGNMENT = 256;

/* The driver maps memory in units of this, and packs small allocations into shared units. */
constexpr size_t GRANULE = 2 * MEBIBYTE;

constexpr size_t RESIDENT_THREADS = 128 * KIBIBYTE, BARE_CONTEXT_BYTES = 276 * MEBIBYTE;

static size_t overhead_bytes[OVERHEAD_COUNT] = {BARE_CONTEXT_BYTES + RESIDENT_THREADS * KIBIBYTE,
                                                10 * MEBIBYTE, 40 * MEBIBYTE, 0, 200 * MEBIBYTE};
static bool incurred[OVERHEAD_COUNT];

struct Allocation {
    Span span, pages;
};

typedef std::map<const void *, Allocation, std::greater<>> Allocations;
static Allocations device, pinned;

static struct sigaction earlier_handler;

static void explain_segmentation_fault(int signal, siginfo_t *info, void *)
{
    if (running.kernel)
        fault("illegal address: %p is outside device, pinned and shared memory", info->si_addr);
    if (on_device(info->si_addr, 1))
        fault("the host touched device memory at %p", info->si_addr);
    sigaction(signal, &earlier_handler, nullptr); /* which gets the fault when it repeats */
}

static bool catch_segmentation_faults()
{
    struct sigaction handler = {};
    handler.sa_sigaction = explain_segmentation_fault;
    handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
    return sigaction(SIGSEGV, &handler, &earlier_handler) == 0;
}

Span map_between_guards(size_t bytes, int protection)
{
    [[maybe_unused]] static bool catching = catch_segmentation_faults();
    bytes = rounded_up(bytes, PAGE_BYTES);
    void *guard = mmap(nullptr, bytes + 2 * PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (guard == MAP_FAILED || mprotect((char *)guard + PAGE_BYTES, bytes, protection) != 0)
        fault("the host has too little memory to simulate %zu bytes", bytes);
    return {(char *)guard + PAGE_BYTES, bytes};
}

/* It ends as near to the guard page as its alignment lets it. */
static const Allocation &allocate(Allocations &allocations, size_t bytes)
{
    Span pages = map_between_guards(bytes, PROT_READ | PROT_WRITE);
    Span span = {pages.start + pages.bytes - rounded_up(bytes, ALIGNMENT), bytes};
    memset(pages.start, POISON, pages.bytes);
    ASAN_POISON_MEMORY_REGION(pages.start, pages.bytes);
    ASAN_UNPOISON_MEMORY_REGION(span.start, span.bytes);
    return allocations[span.start] = {span, pages};
}

/* The addresses are never used again, so that a stale pointer faults. */
static bool release(Allocations &allocations, void *start, const char *event)
{
    auto found = allocations.find(start);
    if (found == allocations.end())
        return false;
    auto [span, pages] = found->second;
    trace("%s %zu", event, span.bytes);
    if (mmap(pages.start, pages.bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
        MAP_FAILED)
        fault("cannot protect %zu freed bytes", span.bytes);
    allocations.erase(found);
    return true;
}

static Span find(const Allocations &allocations, const void *address)
{
    auto below = allocations.lower_bound(address);
    return below != allocations.end() && below->second.span.holds(address) ? below->second.span : Span{};
}

/* With one more allocation, of `extra` bytes. */
static size_t mapped_bytes(size_t extra)
{
    size_t large = 0, small = 0;
    auto count = [&](size_t bytes) {
        if (bytes > GRANULE / 2)
            large += rounded_up(bytes, GRANULE);
        else
            small += rounded_up(bytes, 2 * ALIGNMENT);
    };
    count(extra);
    for (const auto &entry : device)
        count(entry.second.span.bytes);
    return large + rounded_up(small, GRANULE);
}

void *allocate_device(size_t bytes)
{
    if (bytes > gpu().memory_bytes || mapped_bytes(bytes) - mapped_bytes(0) > free_bytes(current_gpu()))
        return nullptr;
    trace("allocate %zu", bytes);
    const Allocation &allocation = allocate(device, bytes);
    mprotect(allocation.pages.start, allocation.pages.bytes, PROT_NONE);
    return allocation.span.start;
}

void *allocate_pinned(size_t bytes)
{
    size_t all = bytes;
    for (const auto &entry : pinned)
        all += entry.second.span.bytes;
    if (all > setting_bytes("PINNABLE", SIZE_MAX))
        return nullptr;
    trace("pin %zu", bytes);
    return allocate(pinned, bytes).span.start;
}

bool free_device(void *start)
{
    return release(device, start, "free");
}

bool free_pinned(void *start)
{
    return release(pinned, start, "unpin");
}

/* With unified addressing, all pinned memory is mapped, whatever flags it was asked for with. */
Span reachable_at(const void *address)
{
    Span span = find(device, address);
    return span.bytes ? span : find(pinned, address);
}

bool on_device(const void *address, size_t bytes)
{
    return find(device, address).holds(address, bytes);
}

bool is_pinned(const void *address, size_t bytes)
{
    return find(pinned, address).holds(address, bytes);
}

void open_device_memory()
{
    for (const auto &entry : device)
        mprotect(entry.second.pages.start, entry.second.pages.bytes, PROT_READ | PROT_WRITE);
}

[[gnu::no_sanitize("address")]] static bool all_poison(const char *start, const char *end)
{
    unsigned char common = POISON;
    for (const char *byte = start; byte < end; byte++)
        common &= *byte;
    return common == POISON;
}

static void check_surroundings(const Allocation &allocation)
{
    auto [span, pages] = allocation;
    if (!all_poison(pages.start, span.start) ||
        !all_poison(span.start + span.bytes, pages.start + pages.bytes))
        fault("a write outside an allocation of %zu bytes", span.bytes);
}

void close_device_memory()
{
    for (const auto &entry : pinned)
        check_surroundings(entry.second);
    for (const auto &entry : device) {
        check_surroundings(entry.second);
        mprotect(entry.second.pages.start, entry.second.pages.bytes, PROT_NONE);
    }
}

void incur(Overhead overhead)
{
    incurred[CONTEXT] = incurred[overhead] = true;
}

bool afford(Overhead overhead)
{
    incur(overhead);
    int number = current_gpu();
    return bytes_of_this_process(number) + bytes_of_other_processes(number) <= gpu().memory_bytes;
}

bool afford_late_kernels()
{
    overhead_bytes[LATE_KERNELS] = setting_bytes("LATE_KERNELS", 6 * MEBIBYTE);
    return device.size() < 2 || afford(LATE_KERNELS);
}

void set_stack_bytes(size_t bytes)
{
    overhead_bytes[CONTEXT] = BARE_CONTEXT_BYTES + RESIDENT_THREADS * bytes;
}

void relieve(Overhead overhead)
{
    incurred[overhead] = false;
}

size_t bytes_of_this_process(int gpu_number)
{
    size_t bytes = mapped_bytes(0);
    for (int overhead = 0; overhead < OVERHEAD_COUNT; overhead++)
        bytes += incurred[overhead] ? overhead_bytes[overhead] : 0;
    return gpu_number == current_gpu() ? bytes : 0;
}

size_t bytes_of_other_processes(int gpu_number)
{
    return setting_bytes("NEIGHBOUR", 0, gpu_number) +
           (incurred[LOADED_KERNELS] ? setting_bytes("LATECOMER", 0, gpu_number) : 0);
}

size_t free_bytes(int gpu_number)
{
    size_t total = gpu(gpu_number).memory_bytes;
    return total - std::min(total, bytes_of_this_process(gpu_number) + bytes_of_other_processes(gpu_number));
}

} // namespace cudasim
