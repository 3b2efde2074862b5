#include "tools/train/stages/precision.h"

#include "tools/train/result/out_folder.h"

/* Summed in bf16, gradients are 1% off after about so many micro-batches. fp16 has three more bits. */
enum { MOST_BF16_SUMS = 96, MOST_FP16_SUMS = MOST_BF16_SUMS << 3 };

const char *half_precision(const Target *target)
{
    return target->slow_bf16 ? "fp16" : "bf16";
}

/* That of the largest tensor, since a 16-bit model may keep small ones in fp32. */
static Dtype dtype_of_files(const WeightFiles *files)
{
    Dtype dtype = DTYPE_NONE;
    int64_t most = 0;
    for (int i = 0; i < weight_files_count(files); i++) {
        const StoredTensor *tensor = weight_files_at(files, i);
        int64_t elements =
            tensor->dtype == DTYPE_F32 || tensor->dtype == DTYPE_BF16 || tensor->dtype == DTYPE_F16;
        for (int axis = 0; axis < tensor->rank; axis++)
            elements *= tensor->shape[axis];
        dtype = elements > most ? tensor->dtype : dtype;
        most = MAX(most, elements);
    }
    return dtype;
}

/* Until the weights are downloaded, config.json speaks for them. One that is silent is older than 16 bits. */
static Dtype stored_dtype(const Source *source)
{
    WeightFiles *files = NULL;
    Dtype dtype = DTYPE_NONE;
    if (source->base.folder.text[0] && weight_files_open(source->base.folder.text, NULL, &files) == STATUS_OK)
        dtype = dtype_of_files(files);
    weight_files_close(files);
    if (dtype != DTYPE_NONE || !source->base.repo)
        return dtype;
    const char *name = json_string_value(json_member(source->json, "dtype"));
    name = name ? name : json_string_value(json_member(source->json, "torch_dtype"));
    return text_equal(name, "bfloat16") ? DTYPE_BF16 : text_equal(name, "float16") ? DTYPE_F16 : DTYPE_F32;
}

/* What a fine-tune added to a weight may lie below 16 bits, so weights run as they are stored, and an adapter
 * as it was trained. Training takes 16 bits, but not for a frozen base that heft itself tuned in more. */
static Dtype dtype_to_keep(const Options *o, bool training, const Source *source)
{
    const WeightFiles *adapter = source->lora.files;
    if (adapter && weight_files_metadata(adapter, ADAPTER_BASE_BITS)) /* heft's; PEFT saves all in fp32 */
        return dtype_of_files(adapter);
    if (o->base_bits != BASE_16_BITS || (!training && o->origin.method > DEFAULTED))
        return DTYPE_NONE;
    bool tuned =
        source->base.folder.text[0] && is_file(path_join(source->base.folder.text, METRICS_FILE).text);
    return !training || (options_adapt(o) && tuned) ? stored_dtype(source) : DTYPE_NONE;
}

static void default_precision(Options *o, bool training, const Source *source, const Target *target,
                              const Reporter *reporter)
{
    Dtype kept = o->method == METHOD_FP32 ? DTYPE_F32 : dtype_to_keep(o, training, source);
    const char *name = half_precision(target);
    if (kept == DTYPE_F32) {
        name = "fp32";
    } else if (o->step_in_backward) { /* it cannot take back a step that overflows fp16 */
        name = "bf16";
        if (target->slow_bf16)
            report_note(reporter, "--step-in-backward needs bf16, which this card multiplies several times "
                                  "more slowly than fp16");
    } else if (kept == DTYPE_F16) {
        name = "fp16";
    } else if (target->slow_bf16) {
        report_note(reporter, "this card has no bf16 products, so the precision is fp16; --precision bf16 "
                              "works too, more slowly");
    }
    option_default_text(o, &o->precision, name);
}

static Status resolve_fp8(Options *o, Command command, const Config *config, const Target *target,
                          const Reporter *reporter)
{
    if (command == COMMAND_GENERATE || o->inference) {
        report_note(reporter, "generation runs in bf16: fp8 would round every weight again for each token");
        option_replace_text(o, &o->precision, "bf16");
        return STATUS_OK;
    }
    if (config->batch_norm)
        return FAIL_USAGE("--precision fp8 is for a transformer's linear layers, and this model has "
                          "convolutions instead; use --precision %s",
                          half_precision(target));
    if (target->lacks_fp8)
        return FAIL_USAGE(
            "--precision fp8 needs a card of sm_89 or later, as in the RTX 40 series, the L4 and "
            "the H100, and this one is older; use --precision %s",
            half_precision(target));
    if (o->base_bits != BASE_16_BITS)
        return FAIL_USAGE(
            "--precision fp8 would round a base of %d bits a second time; use --precision bf16, "
            "or --method lora with --base-bits 16",
            base_bits(o));
    return STATUS_OK;
}

Status resolve_precision(Options *o, Command command, const Source *source, const Target *target,
                         const Reporter *reporter)
{
    if (o->origin.precision == UNSET)
        default_precision(o, options_train(o, command), source, target, reporter);
    return o->precision == PRECISION_FP8 ? resolve_fp8(o, command, &source->config, target, reporter)
                                                 : STATUS_OK;
}

bool widens_gradients(const Options *o, int64_t micro_batches)
{
    if (o->origin.grad_precision > DEFAULTED)
        return o->grad_precision == GRADIENTS_FP32;
    return o->precision != PRECISION_FP32 &&
           micro_batches > (o->precision == PRECISION_FP16 ? MOST_FP16_SUMS : MOST_BF16_SUMS);
}

void resolve_gradient_precision(Options *o)
{
    if (o->origin.grad_precision == DEFAULTED)
        option_unset(&o->grad_precision);
    option_default_text(o, &o->grad_precision, widens_gradients(o, o->grad_accum) ? "fp32" : "same");
}
