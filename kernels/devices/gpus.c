#include "kernels/devices/gpus.h"

#include <ctype.h>
#include <string.h>

#include "engine/base/path.h"
#include "engine/base/suggest.h"

/* GB/s of 16 lanes, one way. */
#define PCIE3 15.75
#define PCIE4 31.5
#define PCIE5 63.0

#define TYPICAL_CARD "rtx4090"

/* Tensor rates are without sparsity; a GeForce has half the rate that it has with fp16 sums. A GPU with
 * error correction turned on shows less memory than its box says. NVLink's rate is half the maker's,
 * which counts both ways. */
/* clang-format off */
static const GpuSpec GPUS[] = {
    /* name        title                  MiB   sm  tensor  fp32   GB/s  link     NVLink */
    {"t4",         "T4 16GB",            15360,  75, {  65,    8.1,  320, PCIE3}},
    {"rtx2080ti",  "RTX 2080 Ti 11GB",   11264,  75, {  56.9, 14.2,  616, PCIE3}, {50, BRIDGED_GPUS}},
    {"rtx3060",    "RTX 3060 12GB",      12288,  86, {  25.5, 12.7,  360, PCIE4}},
    {"rtx3070",    "RTX 3070 8GB",        8192,  86, {  40.6, 20.3,  448, PCIE4}},
    {"rtx3080",    "RTX 3080 10GB",      10240,  86, {  59.5, 29.8,  760, PCIE4}},
    {"rtx3090",    "RTX 3090 24GB",      24576,  86, {  71.2, 35.6,  936, PCIE4}, {56.25, BRIDGED_GPUS}},
    {"rtx4060",    "RTX 4060 8GB",        8188,  89, {  30.2, 15.1,  272, PCIE4 / 2}},
    {"rtx4060ti",  "RTX 4060 Ti 16GB",   16380,  89, {  44.1, 22.1,  288, PCIE4 / 2}},
    {"rtx4070",    "RTX 4070 12GB",      12282,  89, {  58.3, 29.1,  504, PCIE4}},
    {"rtx4080",    "RTX 4080 16GB",      16376,  89, {  97.5, 48.7,  717, PCIE4}},
    {"rtx4090",    "RTX 4090 24GB",      24564,  89, { 165.2, 82.6, 1008, PCIE4}},
    {"rtx5060ti",  "RTX 5060 Ti 16GB",   16311, 120, {  47.4, 23.7,  448, PCIE5 / 2}},
    {"rtx5070",    "RTX 5070 12GB",      12227, 120, {  61.7, 30.9,  672, PCIE5}},
    {"rtx5070ti",  "RTX 5070 Ti 16GB",   16303, 120, {  87.9, 43.9,  896, PCIE5}},
    {"rtx5080",    "RTX 5080 16GB",      16303, 120, { 112.6, 56.3,  960, PCIE5}},
    {"rtx5090",    "RTX 5090 32GB",      32607, 120, { 209.5, 104.8, 1792, PCIE5}},
    {"l4",         "L4 24GB",            23034,  89, { 121,   30.3,  300, PCIE4}},
    {"a10",        "A10 24GB",           22731,  86, { 125,   31.2,  600, PCIE4}},
    {"l40s",       "L40S 48GB",          46068,  89, { 362,   91.6,  864, PCIE4}},
    {"a6000",      "RTX A6000 48GB",     49140,  86, { 154.8, 38.7,  768, PCIE4}, {56.25, BRIDGED_GPUS}},
    {"rtx6000ada", "RTX 6000 Ada 48GB",  49140,  89, { 364,   91.1,  960, PCIE4}},
    {"rtxpro6000", "RTX PRO 6000 96GB",  97887, 120, { 503.8, 126,  1792, PCIE5}},
    {"a100-40gb",  "A100 40GB",          40960,  80, { 312,   19.5, 1555, PCIE4}, {300, BOARD_GPUS}},
    {"a100-80gb",  "A100 80GB",          81920,  80, { 312,   19.5, 2039, PCIE4}, {300, BOARD_GPUS}},
    {"h100-pcie",  "H100 PCIe 80GB",     81559,  90, { 756,   51.2, 2039, PCIE5}, {300, BRIDGED_GPUS}},
    {"h100",       "H100 SXM 80GB",      81559,  90, { 989.4, 66.9, 3352, PCIE5}, {450, BOARD_GPUS}},
    {"h200",       "H200 SXM 141GB",    143771,  90, { 989.4, 66.9, 4800, PCIE5}, {450, BOARD_GPUS}},
    {"b200",       "B200 SXM 180GB",    183359, 100, {2250,   75,   8000, PCIE5}, {900, BOARD_GPUS}},
};
/* clang-format on */

#define EACH_GPU(gpu) for (const GpuSpec *(gpu) = GPUS; (gpu) < GPUS + COUNT_OF(GPUS); (gpu)++)

/* Lower-case letters and digits, without the words that tell no GPUs apart. */
static Path plain(const char *text)
{
    static const char *const idle[] = {"nvidia", "geforce", "tesla", "rtx", "sxm"};
    Path out = {""};
    for (; *text; text++)
        if (isalnum((unsigned char)*text))
            text_append(out.text, sizeof out.text, "%c", tolower((unsigned char)*text));
    for (int i = 0; i < COUNT_OF(idle); i++) {
        char *at = strstr(out.text, idle[i]);
        if (at)
            memmove(at, at + strlen(idle[i]), strlen(at) - strlen(idle[i]) + 1);
    }
    return out;
}

static Path plain_without_size(const GpuSpec *gpu)
{
    return plain(path_format("%.*s", (int)(strrchr(gpu->title, ' ') - gpu->title), gpu->title).text);
}

static Status refuse_name(const char *typed)
{
    Path wanted = plain(typed), as_geforce = path_format("rtx%s", wanted.text), names = {""};
    Suggestion suggestion = {isdigit((unsigned char)wanted.text[0]) ? as_geforce.text : wanted.text};
    EACH_GPU(gpu)
    {
        suggest(&suggestion, gpu->name);
        text_append(names.text, sizeof names.text, "%s%s", gpu == GPUS ? "" : ", ", gpu->name);
    }
    bool near = suggestion.best && suggestion.distance < (int)strlen(wanted.text);
    Path guess = near ? path_format("; did you mean %s?", suggestion.best) : path_format(".");
    return FAIL_USAGE(
        "unknown GPU \"%s\"%s For one that is not listed, name a similar one and give --memory. "
        "The GPUs are %s",
        typed, guess.text, names.text);
}

Status gpu_named(const char *typed, const GpuSpec **found)
{
    Path wanted = plain(typed);
    EACH_GPU(gpu)
    {
        Path title = plain(gpu->title);
        if (text_equal(wanted.text, plain_without_size(gpu).text) || text_equal(wanted.text, title.text) ||
            text_equal(path_format("%sgb", wanted.text).text, title.text) ||
            text_equal(path_format("%sb", wanted.text).text, title.text)) {
            *found = gpu;
            return STATUS_OK;
        }
    }
    return refuse_name(typed);
}

static void add_once(GpuList *gpus, const GpuSpec *gpu)
{
    for (int64_t i = 0; i < gpus->count; i++)
        if (gpus->items[i] == gpu)
            return;
    ARRAY_PUSH(gpus, gpu); /* NOLINT(bugprone-sizeof-expression): an array of pointers */
}

Status gpus_named(const char *typed, GpuList *gpus)
{
    Path copy = path_format("%s", typed);
    for (char *rest = copy.text; rest;) {
        const char *name = strsep(&rest, ",");
        const GpuSpec *named = NULL;
        if (!text_equal(plain(name).text, "all"))
            TRY(gpu_named(name, &named));
        EACH_GPU(gpu)
        if (!named || gpu == named)
            add_once(gpus, gpu);
    }
    return STATUS_OK;
}

const GpuSpec *gpu_like(const char *description)
{
    Path whole = plain(description);
    const GpuSpec *best = NULL;
    size_t longest = 0;
    EACH_GPU(gpu)
    {
        Path name = plain_without_size(gpu);
        if (strstr(whole.text, name.text) && strlen(name.text) > longest)
            best = gpu, longest = strlen(name.text);
        else if (!best && text_equal(gpu->name, TYPICAL_CARD))
            best = gpu;
    }
    return best;
}
