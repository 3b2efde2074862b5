#include "tools/job/options/savings.h"

#include "tools/train/stages/precision.h"

Status resolve_base_bits(Options *o, bool training, const Source *source, const Reporter *reporter)
{
    int trained_at = source_has_adapter(source) ? source->lora.base_bits : 16;
    bool preset = o->method == METHOD_QLORA;
    option_default_text(o, &o->base_bits, path_format("%d", preset ? 4 : trained_at).text);
    if (training && !options_adapt(o) && o->base_bits != BASE_16_BITS)
        return FAIL_USAGE("--base-bits %s is for a frozen base, and --method %s trains every parameter; use "
                          "--method lora or qlora",
                          o->base_bits.text, o->method.text);
    if (source_has_adapter(source) && base_bits(o) != trained_at)
        report_warning(reporter, "the adapter was trained against a base of %d bits, and this one has %d",
                       trained_at, base_bits(o));
    return STATUS_OK;
}

static void resolve_optimizer(Options *o, const Reporter *reporter)
{
    bool lean = o->method == METHOD_ADAM8;
    option_default_text(o, &o->optimizer, lean ? "adamw8" : "adamw");
    option_default_text(o, &o->master_weights, lean ? "off" : "on");
    if (o->origin.momentum == GIVEN && o->optimizer != OPTIMIZER_SGD)
        report_note(reporter, "--momentum does nothing with --optimizer %s; its own is the first of --betas",
                    o->optimizer.text);
    if (o->origin.rounding == GIVEN && o->precision == PRECISION_FP32)
        report_note(reporter, "--rounding does nothing here: updates go to fp32 weights, and none is lost");
}

static Status check_step_in_backward(Options *o)
{
    static const char why[] =
        "--step-in-backward updates each layer before the others have their gradients, so it";
    if (o->origin.clip < o->origin.step_in_backward) /* the command line wins over a --config */
        option_unset(&o->clip);
    option_default_number(&o->clip, 0);
    if (o->clip > 0)
        return FAIL_USAGE("%s cannot clip by their norm; give --clip 0, or leave one of the two out", why);
    if (o->precision == PRECISION_FP16)
        return FAIL_USAGE("%s cannot skip a step that overflows fp16; use --precision bf16", why);
    if (o->grad_accum > 1)
        return FAIL_USAGE("%s keeps none for --grad-accum to add to; use a larger --batch-size instead", why);
    return STATUS_OK;
}

const char *why_embeddings_stay(const Options *o, bool training, const Config *config)
{
    if (config_task(config) == TASK_IMAGE_CLASSES)
        return "a model of images has none";
    if (training && !options_adapt(o) && !o->freeze_backbone)
        return "this method trains the table";
    return config->tied ? "this model's head is the same table, and reads all of it" : NULL;
}

static Status check_offload(const Options *o, bool training, const Source *source, const Target *target,
                            const Reporter *reporter)
{
    const char *why = why_embeddings_stay(o, training, &source->config);
    if (o->offload & OFFLOAD_EMBEDDINGS && why)
        return FAIL_USAGE(
            "--offload embeddings needs a frozen table that only gives rows, but %s; leave it out", why);
    if (o->offload && target->shares_host_memory)
        report_note(reporter, "--offload saves nothing on the CPU, whose memory is the host's");
    return STATUS_OK;
}

Status resolve_savings(Options *o, bool training, const Source *source, const Target *target,
                       const Reporter *reporter)
{
    TRY(check_offload(o, training, source, target, reporter));
    if (!training)
        return STATUS_OK;
    resolve_optimizer(o, reporter);
    resolve_gradient_precision(o);
    if (o->step_in_backward)
        TRY(check_step_in_backward(o));
    option_default_number(&o->clip, 1);
    return STATUS_OK;
}
