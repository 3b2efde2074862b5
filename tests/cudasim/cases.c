/* Runs the table of kernel cases under the simulator, in every mode, against one reference answer each.
 *
 *     cudasim_cases [OP...] [MODE...] [CASE]
 *
 * Names narrow it to some ops or modes, or one case. Build heft-cudasim and heft-cudasim-checked first. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "kernels/check/check.h"
#include "kernels/cuda/plugin.h"
#include "kernels/cuda/target.h"

#define PLAIN LIBRARY_FOLDER "/libheft-cudasim.so"
#define CHECKED LIBRARY_FOLDER "/libheft-cudasim-checked.so"

typedef struct {
    const char *name, *library, *gpu, *order;
    bool slow; /* every access is watched */
    const CudaPlugin *plugin;
    Device *device; /* null if the mode is not wanted */
    uint64_t digest;
    double seconds;
} SimulatorMode;

#ifdef __SANITIZE_ADDRESS__
#define SANITIZED true
#else
#define SANITIZED false
#endif

/* A reverse mode comes right after the forward one, whose bytes it must repeat. */
static SimulatorMode modes[] = {
#ifdef __SANITIZE_ADDRESS__
    {"sm_89", PLAIN, "sm_89", "forward", .slow = true},
    {"sm_75", PLAIN, "sm_75", "forward", .slow = true},
#else
    {"sm_89", PLAIN, "sm_89", "forward"},
    {"sm_89-reverse", PLAIN, "sm_89", "reverse"},
    {"sm_89-checked", CHECKED, "sm_89", "forward", .slow = true},
    {"sm_75", PLAIN, "sm_75", "forward"},
    {"sm_75-reverse", PLAIN, "sm_75", "reverse"},
    {"sm_75-checked", CHECKED, "sm_75", "forward", .slow = true},
#endif
};

enum { MODES = sizeof modes / sizeof *modes };

static void enter(const SimulatorMode *mode)
{
    setenv("HEFT_CUDASIM_CARD", mode->gpu, 1);
    setenv("HEFT_CUDASIM_ORDER", mode->order, 1);
}

static void describe(const char *message)
{
    status_describe("%s", message);
}

static Status open_mode(SimulatorMode *mode)
{
    void *library = dlopen(mode->library, RTLD_NOW);
    CudaPluginEntry *entry = library ? (CudaPluginEntry *)dlsym(library, CUDA_PLUGIN_ENTRY) : NULL;
    if (!entry)
        return FAIL("%s", dlerror());
    const CudaPlugin *plugin = mode->plugin = entry(describe);
    CudaGpu gpu;
    enter(mode);
    TRY(plugin->describe_gpu(0, &gpu));
    TRY(plugin->open_gpu(0, &mode->device));
    mode->device->target = cuda_target(gpu.architecture);
    return STATUS_OK;
}

static Status run_in_mode(const Trial *trial, SimulatorMode *mode)
{
    enter(mode);
    int64_t refusals = mode->plugin->cublas_use(mode->device).refusals;
    clock_t start = clock();
    Status status = trial_run(trial, mode->device, &mode->digest);
    mode->seconds += (double)(clock() - start) / CLOCKS_PER_SEC;
    TRY(status);
    if (mode->plugin->cublas_use(mode->device).refusals > refusals)
        return FAIL("%s, case '%s' in %s: cuBLASLt refused a matmul; HEFT_CUDASIM_TRACE gives the reason",
                    op_info(trial->c->op)->name, trial->c->name, storage_name(trial->storage));
    if (strcmp(mode->order, "reverse") == 0 && mode[-1].device && mode[-1].digest != mode->digest)
        return FAIL("%s, case '%s' in %s: the bytes depend on the order of blocks or threads",
                    op_info(trial->c->op)->name, trial->c->name, storage_name(trial->storage));
    return STATUS_OK;
}

/* Every mode runs every case, but not the larger ones in every storage. fp32 takes the same kernels on every
 * GPU, so one GPU is enough for it; and a slow mode takes the GPU's own 16-bit format, and the middle
 * sizes in fp32. */
static bool runs_in(const SimulatorMode *mode, const Case *c, Storage storage)
{
    if (!mode->device || !device_takes(mode->device, storage))
        return false;
    if (c->size == CASE_SMALL || storage == STORAGE_FP8)
        return true;
    bool older = mode->device->target.slow_bf16;
    if (storage == STORAGE_FP32)
        return !older && (!mode->slow || c->size == CASE_MEDIUM);
    return !mode->slow || storage == (older ? STORAGE_MIXED_FP16 : STORAGE_BF16);
}

static bool passes(const Case *c, Storage storage)
{
    Trial trial = trial_create(c, storage);
    bool passed = true;
    for (SimulatorMode *mode = modes; mode < modes + MODES && passed; mode++) {
        passed = !runs_in(mode, c, storage) || run_in_mode(&trial, mode) == STATUS_OK;
        if (!passed)
            printf("FAILED as %s: %s\n", mode->name, status_message());
    }
    trial_free(&trial);
    return passed;
}

typedef struct {
    bool ops[OP_COUNT], modes[MODES];
    bool some_ops, some_modes;
    const char *case_name;
} Choice;

static bool choose(Choice *choice, const char *name)
{
    for (Op op = 0; op < KERNEL_OPS; op++)
        if (op_info(op)->name && strcmp(op_info(op)->name, name) == 0)
            return choice->ops[op] = choice->some_ops = true;
    for (int mode = 0; mode < MODES; mode++)
        if (strcmp(modes[mode].name, name) == 0)
            return choice->modes[mode] = choice->some_modes = true;
    for (const Case *c = next_case(NULL); c; c = next_case(c))
        if (strcmp(c->name, name) == 0)
            choice->case_name = name;
    return choice->case_name == name;
}

/* Under sanitizers the larger cases take minutes, so they run only where an op or a mode is named. */
static bool is_chosen(const Choice *choice, const Case *c)
{
    if (choice->case_name && strcmp(c->name, choice->case_name) != 0)
        return false;
    if (choice->some_ops)
        return choice->ops[c->op];
    return choice->some_modes || !SANITIZED || c->size == CASE_SMALL;
}

static Status prepare(Choice *choice, char **names)
{
    for (; *names; names++)
        if (!choose(choice, *names))
            return FAIL("'%s' is not an op, a case or a mode, such as sm_89 or sm_75-reverse", *names);
    for (int mode = 0; mode < MODES; mode++)
        if (choice->modes[mode] || !choice->some_modes)
            TRY(open_mode(&modes[mode]));
    return STATUS_OK;
}

int main(int argc, char **argv)
{
    (void)argc;
    setvbuf(stdout, NULL, _IOLBF, 0);
    unsetenv("CUDA_VISIBLE_DEVICES");
    Choice choice = {0};
    if (prepare(&choice, argv + 1) != STATUS_OK) {
        fprintf(stderr, "%s\n", status_message());
        return EXIT_FAILURE;
    }

    int trials = 0, failures = 0;
    for (const Case *c = next_case(NULL); c; c = next_case(c)) {
        for (Storage storage = 0; storage < STORAGE_COUNT; storage++) {
            if (case_runs_in(c, storage) && is_chosen(&choice, c)) {
                trials++;
                failures += !passes(c, storage);
            }
        }
    }

    for (SimulatorMode *mode = modes; mode < modes + MODES; mode++) {
        if (mode->device) {
            printf("%-14s %6.1f s\n", mode->name, mode->seconds);
            enter(mode);
            mode->device->table->close(mode->device);
        }
    }
    printf("%d of %d trials passed\n", trials - failures, trials);
    return trials && !failures ? EXIT_SUCCESS : EXIT_FAILURE;
}
