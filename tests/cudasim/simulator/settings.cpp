#include "tests/cudasim/simulator/settings.h"

#include <algorithm>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <string>

#include "tests/cudasim/simulator/report.h"

namespace cudasim
{

/* Shared memory is from the CUDA programming guide's table of compute capabilities. */
static const Gpu GPUS[] = {
    {"sm_61", 61, 20, 8 * GIBIBYTE, 48 * KIBIBYTE},       {"sm_75", 75, 40, 15 * GIBIBYTE, 64 * KIBIBYTE},
    {"sm_80", 80, 108, 40 * GIBIBYTE, 163 * KIBIBYTE},    {"sm_86", 86, 28, 12 * GIBIBYTE, 99 * KIBIBYTE},
    {"sm_89", 89, 128, 24 * GIBIBYTE, 99 * KIBIBYTE},     {"sm_90", 90, 132, 80 * GIBIBYTE, 227 * KIBIBYTE},
    {"sm_100", 100, 148, 180 * GIBIBYTE, 227 * KIBIBYTE}, {"sm_120", 120, 170, 32 * GIBIBYTE, 99 * KIBIBYTE},
    {"GeForce", 89, 128, 24 * GIBIBYTE, 99 * KIBIBYTE},
};

/* Each thread's GPU, or null. It cannot be thread_local, which here means a kernel's shared array. */
static pthread_key_t chosen_gpu;
[[maybe_unused]] static const int keyed = pthread_key_create(&chosen_gpu, nullptr);

int gpu_count()
{
    return *setting("CARDS") ? atoi(setting("CARDS")) : 1;
}

/* As in the real runtime, the list ends at the first entry that names no GPU, and a repeat spoils it. */
std::vector<int> visible_gpus()
{
    std::vector<int> visible;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (int number = 0; !list && number < gpu_count(); number++)
        visible.push_back(number);
    for (char *end; list; list = *end == ',' ? end + 1 : nullptr) {
        long number = strtol(list, &end, 10);
        if (end == list || number < 0 || number >= gpu_count())
            break;
        if (std::count(visible.begin(), visible.end(), number))
            return {};
        visible.push_back((int)number);
    }
    return visible;
}

int current_gpu()
{
    if (void *chosen = pthread_getspecific(chosen_gpu))
        return (int)(intptr_t)chosen - 1;
    std::vector<int> visible = visible_gpus();
    return visible.empty() ? 0 : visible[0];
}

void choose_gpu(int number)
{
    pthread_setspecific(chosen_gpu, (void *)(intptr_t)(number + 1));
}

static std::string setting_for_gpu(const char *name, int number)
{
    const char *list = setting(name);
    for (; number > 0 && strchr(list, ','); number--)
        list = strchr(list, ',') + 1;
    return {list, strcspn(list, ",")};
}

Gpu gpu(int number)
{
    std::string name = *setting("CARD") ? setting_for_gpu("CARD", number) : "sm_89";
    for (Gpu known : GPUS) {
        if (name == known.name) {
            known.memory_bytes = setting_bytes("MEMORY", known.memory_bytes, number);
            return known;
        }
    }
    fault("HEFT_CUDASIM_CARD=%s names no GPU; try sm_75 or sm_89", name.c_str());
}

const char *setting(const char *name)
{
    char variable[64] = "HEFT_CUDASIM_";
    const char *value = getenv(strcat(variable, name));
    return value ? value : "";
}

bool setting_is(const char *name, const char *value)
{
    return strcmp(setting(name), value) == 0;
}

size_t setting_bytes(const char *name, size_t otherwise, int gpu_number)
{
    std::string value = setting_for_gpu(name, gpu_number);
    const char *text = value.c_str();
    if (!*text)
        return otherwise;
    char *unit;
    size_t count = strtoull(text, &unit, 10);
    if (unit == text || (*unit && *unit != 'M' && *unit != 'G'))
        fault("HEFT_CUDASIM_%s=%s is not a size such as 600M or 8G", name, text);
    return count * (*unit == 'G' ? GIBIBYTE : *unit == 'M' ? MEBIBYTE : 1);
}

} // namespace cudasim
