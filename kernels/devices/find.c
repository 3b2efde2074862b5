#include "kernels/devices/find.h"

#include <stdlib.h>

#include "engine/base/util.h"
#include "kernels/cpu/device.h"
#include "kernels/cuda/loader.h"
#include "kernels/cuda/target.h"
#include "kernels/cuda/versions.h"
#include "tools/train/stages/compile.h"
#include "kernels/devices/gpu_check.h"
#include "kernels/devices/cuda_setup.h"
#include "tools/launch/launch.h"

Status gpu_check_age(const CudaCard *card)
{
    if (card->architecture >= CUDA_OLDEST_ARCHITECTURE)
        return STATUS_OK;
    return FAIL("the %s (sm_%d) is too old: heft needs sm_%d or later, as in the T4 and the RTX 20 series",
                card->name, card->architecture, CUDA_OLDEST_ARCHITECTURE);
}

/* Opens heft's own plug-in, if there is a card that it could serve. */
static Status open_own_plugin(const CudaPlugin **plugin)
{
    CudaDriver driver;
    TRY(cuda_driver_find(&driver));
    TRY(gpu_check_age(&driver.newest));
    if (driver.major < OLDEST_CUDA)
        return FAIL("the driver of the %s runs CUDA %d.%d, and heft needs %d or later; update the driver",
                    driver.newest.name, driver.major, driver.minor, OLDEST_CUDA);
    Path setup = cuda_setup_text("/etc/os-release", driver.major);
    if (cuda_plugin_open(plugin) != STATUS_OK)
        return FAIL("the %s cannot be used: %s.\n%s", driver.newest.name, status_message(), setup.text);
    return STATUS_OK;
}

Status gpus_find(FoundGpus *cards)
{
    *cards = (FoundGpus){0};
    if (!cuda_plugin_override())
        TRY(open_own_plugin(&cards->plugin));
    else if (cuda_plugin_open(&cards->plugin) != STATUS_OK)
        return FAIL_USAGE("%s; correct or unset " CUDA_PLUGIN_VARIABLE, status_message());
    return cards->plugin->count_cards(&cards->count);
}

static Status describe_usable(const FoundGpus *cards, int index, CudaCard *card)
{
    if (index >= cards->count)
        return FAIL("there is no such card: the last is cuda:%d (see heft devices)", cards->count - 1);
    TRY(cards->plugin->describe_card(index, card));
    return gpu_check_age(card);
}

/* A launcher may show each rank its own card alone, or all those of the host. */
static Status choose_card_of_rank(const Option *choice, const FoundGpus *cards, Ranks host, int *index)
{
    if (choice->integer == DEVICE_NUMBERED_GPU)
        return FAIL_USAGE("that is one card, and this host has %d ranks; leave --device out, and choose the "
                          "cards with CUDA_VISIBLE_DEVICES",
                          host.count);
    if (cards->count > 1 && cards->count < host.count)
        return FAIL_USAGE(
            "this host has %d ranks and %d GPUs; start one task for each GPU, or give --device cpu",
            host.count, cards->count);
    *index = cards->count == 1 ? 0 : host.own;
    return STATUS_OK;
}

/* The card that --device numbers, or else the first that will do: CUDA puts the fastest first. */
static Status choose_card(const Option *choice, FoundGpus *cards, int *index, CudaCard *card)
{
    TRY(gpus_find(cards));
    Ranks host = launch_seat().host;
    if (host.count > 1) {
        TRY(choose_card_of_rank(choice, cards, host, index));
        return describe_usable(cards, *index, card);
    }
    bool numbered = choice->integer == DEVICE_NUMBERED_GPU;
    *index = numbered ? (int)choice->number : 0;
    Status status = describe_usable(cards, *index, card);
    while (status != STATUS_OK && !numbered && *index + 1 < cards->count)
        status = describe_usable(cards, ++*index, card);
    return status;
}

Device *device_open_cpu(const Options *o)
{
    return cpu_device_open(o->origin.threads == UNSET ? cpu_default_threads() : (int)o->threads,
                           cpu_best_simd());
}

static void close_imagined(Device *device)
{
    free(device);
}

Device *device_imagine(const GpuSpec *card)
{
    static const DeviceTable table = {DEVICE_TABLE_VERSION, close_imagined};
    Device *device = host_zeroed(1, sizeof *device);
    *device = (Device){&table, cuda_target(card->architecture)};
    text_append(device->description, sizeof device->description, "%s, sm_%d", card->title,
                card->architecture);
    return device;
}

Status device_open(const Options *o, Command command, const Reporter *reporter, Device **device,
                   bool *is_gpu)
{
    FoundGpus cards;
    CudaCard card;
    int index = 0;
    *is_gpu = o->device.kind != DEVICE_CPU;
    Status status = *is_gpu ? choose_card(&o->device, &cards, &index, &card) : STATUS_OK;
    if (*is_gpu && status == STATUS_OK && (status = cards.plugin->open_card(index, device)) != STATUS_OK)
        status_describe("the %s is full or busy (see nvidia-smi): %s", card.name, status_message());
    bool needs_card = o->origin.gpus != UNSET && command != COMMAND_PLAN;
    if (status != STATUS_OK && status != STATUS_USAGE && o->device.kind == DEVICE_AUTO && !needs_card) {
        report_note(reporter, "using the CPU, because %s", status_message());
        *is_gpu = false;
    } else if (status != STATUS_OK) {
        if (needs_card && o->device.kind == DEVICE_AUTO)
            status_describe("--gpus %lld: %s", (long long)o->gpus, status_message());
        else
            status_describe("--device %s: %s", o->device.text, status_message());
        return status;
    }
    if (!*is_gpu) {
        *device = device_open_cpu(o);
        return STATUS_OK;
    }
    (*device)->target = cuda_target(card.architecture);
    if (card.simulated)
        report_note(reporter, "cuda:%d is simulated on the CPU: no figure here is a real GPU's", index);
    return STATUS_OK;
}

/* --fit chooses the bits of the base and of the moments later, but never the precision. */
static UsedFormats used_formats(const Options *o, Command command)
{
    Dtype dtype = precision_dtype(o);
    bool training = options_train(o, command), open = o->fit;
    return (UsedFormats){
        .storage = dtype == DTYPE_F32   ? STORAGE_FP32
                   : dtype == DTYPE_F16 ? STORAGE_FP16
                                        : STORAGE_BF16,
        .fp32_gradients = training && dtype != DTYPE_F32 && o->grad_precision == GRADIENTS_FP32,
        .fp8 = o->precision == PRECISION_FP8,
        .nf4 = open || o->base_bits == BASE_4_BITS,
        .int8 = open || o->base_bits == BASE_8_BITS,
        .eight_bit_moments = training && (open || o->optimizer == OPTIMIZER_ADAMW8),
    };
}

static Status test_kernels(Device *card, const Options *o, Command command)
{
    UsedFormats used = used_formats(o, command);
    used.fp8 &= device_takes(card, STORAGE_FP8);
    const CudaCard *facts = gpu_facts(card);
    TRY(cuda_versions_check(facts, used.fp8 ? DTYPE_E4M3 : precision_dtype(o)));
    Status status = check_formats(card, &used, gpu_check_case);
    if (status == STATUS_NO_FIT)
        return FAIL_NO_FIT("%s has too little free memory to test its kernels: %s", card->description,
                           status_message());
    if (status != STATUS_OK)
        return FAIL(
            "a kernel is wrong on %s (%s), so nothing was run: %s. Please report this with the output of "
            "heft devices --check; --device cpu does without the card",
            card->description, cuda_versions_text(facts->versions).all, status_message());
    return STATUS_OK;
}

Status card_prepare(Device *card, const Options *o, Command command, bool compares, const Reporter *reporter)
{
    Status status = test_kernels(card, o, command);
    if (status == STATUS_FAILED && compares)
        report_note(reporter, "a run in %s would stop: %s", o->precision.text, status_message());
    else if (status != STATUS_OK)
        return status;
    Path refusals = gpu_refusals(card);
    if (refusals.text[0])
        report_own_warning(reporter, "%s", refusals.text);
    card->target.overhead = card->table->peak_bytes(card);
    return STATUS_OK;
}
