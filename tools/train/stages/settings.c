#include "tools/train/stages/settings.h"

#include "data/dataset/data_files.h"
#include "data/image/image_set.h"
#include "kernels/cpu/device.h"
#include "tools/job/chat_date.h"
#include "tools/train/stages/precision.h"
#include "tools/job/options/savings.h"
#include "tools/job/options/tasks.h"

static Status require(const Option *option, const char *what)
{
    return option->origin == UNSET ? FAIL_USAGE("this command needs %s", what) : STATUS_OK;
}

static bool holds_out(const Options *o)
{
    if (o->origin.eval_data != UNSET || o->origin.eval_split != UNSET)
        return o->origin.eval_data != UNSET || o->eval_split > 0;
    return o->origin.data != UNSET &&
           (image_set_has_held_out(o->data.name) || data_files_have_held_out(&o->data.list));
}

static Status check_generation(const Options *o)
{
    if (o->raw && o->origin.prompt == UNSET)
        return FAIL_USAGE("--raw continues a text; give it with --prompt TEXT, or leave out --raw to chat");
    if (o->raw && (o->origin.system != UNSET || o->origin.chat_template == GIVEN))
        return FAIL_USAGE("--raw uses no chat template, and so no %s; leave one of the two out",
                          o->origin.system != UNSET ? "--system" : "--chat-template");
    if (o->prompt && !text_is_utf8(o->prompt))
        return FAIL("--prompt is not valid UTF-8; convert it, with iconv for example");
    if (o->system && !text_is_utf8(o->system))
        return FAIL("--system is not valid UTF-8; convert it, with iconv for example");
    return STATUS_OK;
}

Status options_check(const Options *o, Command command)
{
    TRY(require(&o->model, "--model, such as --model HuggingFaceTB/SmolLM2-135M"));
    if (command & (COMMAND_TRAIN | COMMAND_EVAL | COMMAND_DATA))
        TRY(require(&o->data, "--data FILE"));
    if (command == COMMAND_TRAIN)
        TRY(require(&o->out, "--out DIR, the folder for the result"));
    if (command == COMMAND_GENERATE)
        TRY(check_generation(o));
    TRY(chat_date_check(o));
    if (o->origin.epochs != UNSET && o->origin.steps != UNSET)
        return FAIL_USAGE("--epochs and --steps both set the run's length; give one");
    if (o->origin.eval_data != UNSET && o->eval_split > 0)
        return FAIL_USAGE("--eval-data and --eval-split both give the held-out data; give one");
    if (o->eval_every > 0 && !holds_out(o))
        return FAIL_USAGE("--eval-every needs held-out data; add --eval-data FILE or --eval-split 0.05");
    return STATUS_OK;
}

static Status check_positions(const char *name, long long length, const Config *config,
                              const Reporter *reporter)
{
    int32_t limit = config->max_positions;
    if (length > limit && config->learned_positions)
        return FAIL_USAGE("--%s %lld is more than this model's %d positions; give --%s %d or less", name,
                          length, limit, name, limit);
    if (length > limit)
        report_warning(reporter, "--%s %lld is more than the %d positions that this model was made for", name,
                       length, limit);
    return STATUS_OK;
}

static Status resolve_seq_len(Options *o, const Config *config, const Reporter *reporter)
{
    option_default_integer(&o->seq_len, example_tokens(o, config));
    int64_t most = o->origin.seq_len > DEFAULTED ? o->seq_len : config->max_positions;
    if (o->origin.text_window == GIVEN && o->text_window > most)
        return FAIL_USAGE(
            "--text-window is more than the %lld tokens of an example; lower it, or raise --seq-len",
            (long long)most);
    return check_positions("seq-len", o->seq_len, config, reporter);
}

static Status resolve_text(Options *o, const Config *config, const Reporter *reporter)
{
    /* In a --config, a 0 would turn off the data's own held-out part. */
    if (o->origin.eval_data != UNSET || !data_files_have_held_out(&o->data.list))
        option_default_number(&o->eval_split, 0);
    TRY(resolve_seq_len(o, config, reporter));
    if (o->seq_len * o->batch_size > MAX_BATCH_TOKENS)
        return FAIL_USAGE(
            "--batch-size times --seq-len is over the limit of %d tokens; use --grad-accum for larger steps",
            MAX_BATCH_TOKENS);
    return STATUS_OK;
}

static Status resolve_classifier(Options *o, const Config *config)
{
    option_default_integer(&o->num_labels, config->classes);
    if (config_task(config) == TASK_IMAGE_CLASSES && config->image.height == config->image.width)
        option_default_integer(&o->image_size, config->image.height);
    if (o->head_lr > 0 && o->origin.lr != UNSET && o->lr == 0)
        return FAIL_USAGE("--head-lr needs an --lr above 0; to train only the head, use --freeze-backbone");
    if (o->freeze_backbone && options_adapt(o))
        return FAIL_USAGE(
            "--freeze-backbone trains only the head, and --method %s trains adapters with it; leave "
            "one of the two out",
            o->method.text);
    return STATUS_OK;
}

static Status resolve_inference(Options *o)
{
    if (o->origin.batch_size == GIVEN && o->batch_size > 1)
        return FAIL_USAGE("--inference plans what heft generate does, which is one sequence at a time; leave "
                          "out --batch-size");
    if (o->ranks.count > 1)
        return FAIL_USAGE(
            "--inference plans what heft generate does, which uses one GPU; leave out --gpus, and "
            "try --base-bits 4 if the model is too large");
    option_replace_integer(&o->batch_size, 1);
    option_replace_integer(&o->grad_accum, 1);
    return STATUS_OK;
}

/* Training goes on from an adapter, whose shape is fixed. */
static Status resolve_old_adapter(Options *o, const Lora *lora)
{
    option_default_integer(&o->lora_rank, lora->rank);
    option_default_number(&o->lora_alpha, lora->alpha);
    option_default_number(&o->lora_dropout, lora->dropout);
    if (o->lora_rank != lora->rank)
        return FAIL_USAGE("--lora-rank %lld differs from the adapter's rank of %d; leave it out",
                          (long long)o->lora_rank, lora->rank);
    return STATUS_OK;
}

static Status resolve_lora(Options *o, const Source *source, const Reporter *reporter)
{
    if (options_adapt(o) && !config_classifies(&source->config) && !o->from_scratch)
        option_default_text(o, &o->train_tokens, "auto");
    if (source_has_adapter(source))
        return resolve_old_adapter(o, &source->lora);
    if (options_adapt(o)) {
        option_default_integer(&o->lora_rank, 16);
        option_default_number(&o->lora_alpha, 2.0 * (double)o->lora_rank);
        option_default_number(&o->lora_dropout, 0);
        option_default_text(o, &o->lora_targets, ALL_LINEAR);
        return STATUS_OK;
    }
    /* They stay set, since advice to switch to LoRA must count them. */
    const Option *unused[] = {&o->lora_rank, &o->lora_alpha, &o->lora_dropout, &o->lora_targets};
    bool given = false;
    for (int i = 0; i < COUNT_OF(unused); i++)
        given |= unused[i]->origin == GIVEN;
    if (given)
        report_note(reporter, "the --lora options do nothing with --method %s, which trains every parameter",
                    o->method.text);
    return STATUS_OK;
}

const char *method_name(const Options *o, const Source *source)
{
    if (o->method.text)
        return o->method.text;
    bool whole =
        o->from_scratch || (config_classifies(&source->config) && !source_has_adapter(source));
    return whole ? "mixed" : "lora";
}

Status options_resolve_reading(Options *o, const Config *config, const Reporter *reporter)
{
    option_default_integer(&o->threads, cpu_default_threads());
    return config_task(config) == TASK_IMAGE_CLASSES ? STATUS_OK : resolve_seq_len(o, config, reporter);
}

Status options_resolve(Options *o, Command command, const Source *source, const Target *target,
                       const Reporter *reporter)
{
    const Config *config = &source->config;
    TRY(task_check(o, command, o->model ? o->model : source->name.text, config));
    option_default_text(o, &o->method, method_name(o, source));
    if (source_has_adapter(source) && options_train(o, command) &&
        (!options_adapt(o) || o->from_scratch))
        return FAIL_USAGE(
            "an adapter trains further only with --method lora or qlora, on its own base model; leave out %s",
            o->from_scratch ? "--from-scratch" : "--method");
    TRY(resolve_base_bits(o, options_train(o, command), source, reporter));
    TRY(resolve_precision(o, command, source, target, reporter));
    TRY(resolve_savings(o, options_train(o, command), source, target, reporter));
    option_default_integer(&o->threads, cpu_default_threads());
    option_default_integer(&o->top_k, command == COMMAND_PREDICT);
    if (command == COMMAND_GENERATE)
        return check_positions("context", o->context, config, reporter);
    if (o->inference)
        TRY(resolve_inference(o));
    if (config_task(config) != TASK_IMAGE_CLASSES)
        TRY(resolve_text(o, config, reporter));
    if (config_classifies(config))
        TRY(resolve_classifier(o, config));
    if (!options_train(o, command))
        return STATUS_OK;

    bool adapting = options_adapt(o);
    option_default_number(&o->lr, adapting ? 2e-4 : o->from_scratch ? 1e-3 : 5e-5);
    if (o->origin.steps == UNSET)
        option_default_integer(&o->epochs, 1);
    if (adapting && o->from_scratch && command == COMMAND_TRAIN)
        report_note(reporter, "--method lora with --from-scratch adapts a random base that is not saved: "
                              "good only for measuring");
    if (o->freeze_backbone && o->from_scratch && command == COMMAND_TRAIN)
        report_note(reporter,
                    "--freeze-backbone with --from-scratch trains a head on features that stay random");
    return resolve_lora(o, source, reporter);
}
