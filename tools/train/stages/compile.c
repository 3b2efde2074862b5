#include "tools/job/blueprint.h"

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
#include "tools/job/classify/classifier.h"
#include "tools/job/options/tasks.h"

Dtype precision_dtype(const Options *o)
{
    static const Dtype dtypes[] = {[PRECISION_BF16] = DTYPE_BF16,
                                   [PRECISION_FP16] = DTYPE_F16,
                                   [PRECISION_FP32] = DTYPE_F32,
                                   [PRECISION_FP8] = DTYPE_BF16};
    return dtypes[o->precision.integer];
}

/* The adapter that the model gets, or null. */
static const Lora *choose_lora(Blueprint *b, const Options *o, bool training, const Source *source)
{
    b->lora = source->lora;
    if (!training)
        return source_has_adapter(source) ? &b->lora : NULL;
    if (!options_adapt(o))
        return NULL;
    b->lora.rank = (int32_t)o->lora_rank.integer;
    b->lora.alpha = o->lora_alpha.number;
    b->lora.dropout = o->lora_dropout.number;
    b->lora.targets = o->lora_targets.text;
    b->lora.base_bits = base_bits(o);
    return &b->lora;
}

static Recipe recipe_of(const Options *o, bool training, const Lora *lora, int32_t seq_len)
{
    static const Dtype quantised[] = {[BASE_8_BITS] = DTYPE_INT8, [BASE_4_BITS] = DTYPE_NF4};
    return (Recipe){
        .dtype = precision_dtype(o),
        .gradients = o->grad_precision.integer == GRADIENTS_FP32 ? DTYPE_F32 : precision_dtype(o),
        .quantised = quantised[o->base_bits.integer],
        .fp8 = o->precision.integer == PRECISION_FP8,
        .host_embeddings = o->offload.integer & OFFLOAD_EMBEDDINGS,
        .train = training,
        .lora = lora,
        .seq_len = seq_len,
        .freeze_backbone = o->freeze_backbone.integer,
        .label_smoothing = (float)o->label_smoothing.number,
    };
}

/* A rank alone has no one to share with. */
static Zero zero_stage(const Options *o)
{
    return o->ranks.count > 1 ? (Zero)o->zero.integer : ZERO_OFF;
}

static Optimizer optimizer_of(const Options *o)
{
    bool sgd = o->optimizer.integer == OPTIMIZER_SGD;
    UpdateAttrs attrs = {
        .beta1 = sgd ? o->momentum.number : o->betas.number,
        .beta2 = o->betas.second_number,
        .epsilon = (float)o->eps.number,
        .weight_decay = (float)o->weight_decay.number,
        .clip = (float)o->clip.number,
        .rule = sgd ? RULE_SGD : RULE_ADAMW,
    };
    return (Optimizer){
        .attrs = attrs,
        .eight_bit = o->optimizer.integer == OPTIMIZER_ADAMW8,
        .master = o->master_weights.integer == MASTER_ON,
        .stochastic = o->rounding.integer == ROUNDING_STOCHASTIC && o->precision.integer != PRECISION_FP32,
        .seed = o->seed.integer,
        .in_backward = o->step_in_backward.integer,
        .offloaded = o->offload.integer & OFFLOAD_OPTIMIZER,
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

static Status add_training(Blueprint *b, const Options *o, const Target *target)
{
    Model *model = &b->model;
    b->step = model_add_program(model, "step", PASS_TRAIN);
    TRY(model_check_adapter(model));
    append_backward(b->graph, b->step);
    if (o->grad_checkpoint.integer)
        recompute_layers(b->graph, b->step);
    fold_residuals(b->graph, b->step);
    if (o->offload.integer & OFFLOAD_ACTIVATIONS)
        offload_activations(b->graph, b->step);
    split_into_chunks(b->graph, b->step, target->chunk);
    if (zero_stage(o) == ZERO_WEIGHTS) {
        shard_weights(b->graph, b->step);
        gather_weights(b->graph, b->step);
    }
    if (o->grad_accum.integer > 1)
        b->accumulate = graph_add_program(b->graph, "accumulate", b->step);
    if (o->head_lr.origin != UNSET && o->head_lr.number != o->lr.number)
        set_head_rate(model, o->head_lr.number / o->lr.number);
    Optimizer optimizer = optimizer_of(o);
    Training training = {b->step, b->accumulate, model->inputs[INPUT_STEP], model->loss};
    b->squared_norm = add_updates(b->graph, training, &optimizer);
    return STATUS_OK;
}

static void add_forward(Blueprint *b, const Options *o, bool generating, const Target *target)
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
static void add_host_needs(Blueprint *b, const Workload *workload, Command command, const Target *target)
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

static void predict_peak(Blueprint *b, const Workload *workload, Command command, const Target *target)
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

static Status configure(Blueprint *b, const Options *o, const Source *source)
{
    b->config = source->config;
    if (o->dropout.origin != UNSET)
        config_set_dropout(&b->config, (float)o->dropout.number);
    b->loader = (ImageLoaderOptions){source->preprocess, (int32_t)o->batch_size.integer,
                                     (int)o->threads.integer, source->decode_bytes};
    TRY(classifier_follow_options(o, &b->config, &b->loader.preprocess));
    if (o->batch_size.integer > most_batch_size(o, &b->config))
        return FAIL_USAGE(
            "--batch-size is over the limit of %lld for examples of this size; use --grad-accum for "
            "larger steps",
            (long long)most_batch_size(o, &b->config));
    return STATUS_OK;
}

Status blueprint_create(const Options *o, Command command, const Workload *workload, const Source *source,
                        const Target *target, Blueprint **blueprint)
{
    Blueprint *b = *blueprint = host_zeroed(1, sizeof *b);
    bool training = options_train(o, command),
         generating = command == COMMAND_GENERATE || o->inference.integer;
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

void blueprint_free(Blueprint *b)
{
    if (!b)
        return;
    plan_free(&b->plan);
    model_free(&b->model);
    graph_free(b->graph);
    free(b);
}
