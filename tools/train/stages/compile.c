#include "tools/train/stages/compile.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "engine/passes/autodiff.h"
#include "engine/passes/chunks.h"
#include "engine/passes/offload.h"
#include "engine/passes/recompute.h"
#include "engine/passes/residuals.h"
#include "engine/passes/shard_weights.h"
#include "optim/update.h"
#include "tools/train/tasks/classifier.h"
#include "tools/job/options/tasks.h"

Dtype precision_dtype(const Options *o)
{
    static const Dtype dtypes[] = {[PRECISION_BF16] = DTYPE_BF16,
                                   [PRECISION_FP16] = DTYPE_F16,
                                   [PRECISION_FP32] = DTYPE_F32,
                                   [PRECISION_FP8] = DTYPE_BF16};
    return dtypes[o->precision];
}

/* The adapter that the model gets, or null. */
static const Lora *choose_lora(CompiledRun *b, const Options *o, bool training, const Source *source)
{
    b->lora = source->lora;
    if (!training)
        return source_has_adapter(source) ? &b->lora : NULL;
    if (!options_adapt(o))
        return NULL;
    b->lora.rank = (int32_t)o->lora_rank;
    b->lora.alpha = o->lora_alpha;
    b->lora.dropout = o->lora_dropout;
    b->lora.targets = o->lora_targets;
    b->lora.base_bits = base_bits(o);
    return &b->lora;
}

static Recipe recipe_of(const Options *o, bool training, const Lora *lora, int32_t seq_len)
{
    static const Dtype quantised[] = {[BASE_8_BITS] = DTYPE_INT8, [BASE_4_BITS] = DTYPE_NF4};
    return (Recipe){
        .dtype = precision_dtype(o),
        .gradients = o->grad_precision == GRADIENTS_FP32 ? DTYPE_F32 : precision_dtype(o),
        .quantised = quantised[o->base_bits],
        .fp8 = o->precision == PRECISION_FP8,
        .host_embeddings = o->offload & OFFLOAD_EMBEDDINGS,
        .train = training,
        .lora = lora,
        .seq_len = seq_len,
        .freeze_backbone = o->freeze_backbone,
        .label_smoothing = (float)o->label_smoothing,
    };
}

/* A rank alone has no one to share with. */
static Zero zero_stage(const Options *o)
{
    return o->ranks.count > 1 ? (Zero)o->zero : ZERO_OFF;
}

static Optimizer optimizer_of(const Options *o)
{
    bool sgd = o->optimizer == OPTIMIZER_SGD;
    UpdateAttrs attrs = {
        .beta1 = sgd ? o->momentum : o->betas.first,
        .beta2 = o->betas.second,
        .epsilon = (float)o->eps,
        .weight_decay = (float)o->weight_decay,
        .clip = (float)o->clip,
        .rule = sgd ? RULE_SGD : RULE_ADAMW,
    };
    return (Optimizer){
        .attrs = attrs,
        .eight_bit = o->optimizer == OPTIMIZER_ADAMW8,
        .master = o->master_weights == MASTER_ON,
        .stochastic = o->rounding == ROUNDING_STOCHASTIC && o->precision != PRECISION_FP32,
        .seed = o->seed,
        .in_backward = o->step_in_backward,
        .offloaded = o->offload & OFFLOAD_OPTIMIZER,
        .zero = zero_stage(o),
    };
}

/* A new pooler keeps --lr: at a new head's rate its tanh would saturate. */
static void set_head_rate(const Model *model, double factor)
{
    for (int64_t i = 0; i < model->parameters.count; i++) {
        TensorInfo *info = graph_tensor(model->graph, model->parameters.items[i].tensor);
        if (model->parameters.items[i].role == ROLE_HEAD && strstr(info->name, model->config->family->head))
            info->rate_factor = (float)MIN(MAX(factor, FLT_MIN), FLT_MAX);
    }
}

static Status add_training(CompiledRun *b, const Options *o, const Target *target)
{
    Model *model = &b->model;
    b->step = model_add_program(model, "step", PASS_TRAIN);
    TRY(model_check_adapter(model));
    append_backward(b->graph, b->step);
    if (o->grad_checkpoint)
        recompute_layers(b->graph, b->step);
    fold_residuals(b->graph, b->step);
    if (o->offload & OFFLOAD_ACTIVATIONS)
        offload_activations(b->graph, b->step);
    split_into_chunks(b->graph, b->step, target->chunk);
    if (zero_stage(o) == ZERO_WEIGHTS) {
        shard_weights(b->graph, b->step);
        gather_weights(b->graph, b->step);
    }
    if (o->grad_accum > 1)
        b->accumulate = graph_add_program(b->graph, "accumulate", b->step);
    if (o->origin.head_lr != UNSET && o->head_lr != o->lr)
        set_head_rate(model, o->head_lr / o->lr);
    Optimizer optimizer = optimizer_of(o);
    Training training = {b->step, b->accumulate, model->inputs[INPUT_STEP], model->loss};
    b->squared_norm = add_updates(b->graph, training, &optimizer);
    return STATUS_OK;
}

static void add_forward(CompiledRun *b, const Options *o, bool generating, const Target *target)
{
    b->forward = generating ? model_add_program(&b->model, "generate", PASS_GENERATE)
                            : model_add_program(&b->model, "evaluate", PASS_EVALUATE);
    fold_residuals(b->graph, b->forward);
    split_into_chunks(b->graph, b->forward, target->chunk);
    if (zero_stage(o) != ZERO_WEIGHTS)
        return;
    if (!b->step)
        shard_weights(b->graph, b->forward);
    gather_weights(b->graph, b->forward);
}

/* On the CPU, all else that the process holds counts too. */
static void add_host_needs(CompiledRun *b, const Workload *workload, Command command, const Target *target)
{
    if (config_task(&b->config) == TASK_IMAGE_CLASSES)
        b->overhead += image_loader_host_bytes(&b->loader);
    if (config_classifies(&b->config))
        b->overhead += classes_kept_bytes(b->config.classes, workload->held_out || command == COMMAND_EVAL);
    if (!b->step && command & (COMMAND_GENERATE | COMMAND_PLAN))
        b->overhead += workload->tokenizer.kept;
    int64_t running = b->ledger.planned + b->overhead + b->plan.region_bytes[REGION_HOST];
    b->surge = MAX(target->overhead + workload->tokenizer.reading - running, 0);
    b->overhead += b->surge;
}

static void predict_peak(CompiledRun *b, const Workload *workload, Command command, const Target *target)
{
    const int64_t *bytes = b->plan.region_bytes;
    b->ledger = ledger_of(&b->plan);
    b->uncertainty = target->uncertainty;
    b->overhead =
        target->overhead + b->uncertainty + (b->graph->ranks.count > 1 ? target->peers_overhead : 0);
    for (Region region = 0; target->page_bytes && region < REGION_HOST; region++)
        b->overhead += round_up(bytes[region], target->page_bytes) - bytes[region];
    if (target->shares_host_memory)
        add_host_needs(b, workload, command, target);
    b->predicted = b->ledger.planned + b->overhead + (target->shares_host_memory ? bytes[REGION_HOST] : 0);
}

static Status configure(CompiledRun *b, const Options *o, const Source *source)
{
    b->config = source->config;
    if (o->origin.dropout != UNSET)
        config_set_dropout(&b->config, (float)o->dropout);
    b->loader = (ImageLoaderOptions){source->preprocess, (int32_t)o->batch_size,
                                     (int)o->threads, source->decode_bytes};
    TRY(classifier_follow_options(o, &b->config, &b->loader.preprocess));
    if (o->batch_size > most_batch_size(o, &b->config))
        return FAIL_USAGE(
            "--batch-size is over the limit of %lld for examples of this size; use --grad-accum for "
            "larger steps",
            (long long)most_batch_size(o, &b->config));
    return STATUS_OK;
}

Status blueprint_create(const Options *o, Command command, const Workload *workload, const Source *source,
                        const Target *target, CompiledRun **compiled)
{
    CompiledRun *b = *compiled = host_zeroed(1, sizeof *b);
    bool training = options_train(o, command),
         generating = command == COMMAND_GENERATE || o->inference;
    TRY(configure(b, o, source));
    TRY(workload_capacity(workload, o, command, &b->config, &b->capacity));
    b->graph = graph_create(b->capacity.tokens, b->capacity.sequences, b->capacity.targets);
    b->graph->ranks = o->ranks;
    Recipe recipe = recipe_of(o, training, choose_lora(b, o, training, source), b->capacity.longest);
    b->model = model_create(b->graph, &b->config, recipe);
    if (training)
        TRY(add_training(b, o, target));
    b->model.recipe.fp8 &= !training; /* held-out data judges the result as it will be run */
    add_forward(b, o, generating, target);
    TRY(plan_create(b->graph, target, PLAN_REUSE, &b->plan));
    predict_peak(b, workload, command, target);
    return STATUS_OK;
}

void compiled_free(CompiledRun *b)
{
    if (!b)
        return;
    plan_free(&b->plan);
    model_free(&b->model);
    graph_free(b->graph);
    free(b);
}
