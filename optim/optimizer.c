/* Each optimizer's descriptor, and the state that follows from it. */
#include <string.h>

#include "optim/updater.h"

static const OptimizerType ADAMW = {
    "adamw",
    OP_UPDATE,
    RULE_ADAMW,
    {[UPDATE_MEAN] = {"mean", DTYPE_F32}, [UPDATE_VARIANCE] = {"variance", DTYPE_F32}},
};

/* As in bitsandbytes, small tensors keep fp32 moments: they are the sensitive ones, and cost little. */
static const OptimizerType ADAMW8 = {
    "adamw8",
    OP_UPDATE,
    RULE_ADAMW,
    {
        [UPDATE_MEAN] = {"mean", DTYPE_BYTE},
        [UPDATE_VARIANCE] = {"variance", DTYPE_BYTE},
        [UPDATE_MEAN_SCALES] = {"mean_scales", DTYPE_F32, MOMENT_BLOCK},
        [UPDATE_VARIANCE_SCALES] = {"variance_scales", DTYPE_F32, MOMENT_BLOCK},
    },
    .min_elements = 4096,
    .fallback = &ADAMW,
};

static const OptimizerType SGD = {
    "sgd", OP_UPDATE, RULE_SGD, {[UPDATE_MEAN] = {"mean", DTYPE_F32, .is_momentum = true}}};

static const OptimizerType ADAFACTOR = {
    "adafactor",
    OP_ADAFACTOR,
    .state = {[ADAFACTOR_ROWS] = {"row_variance", DTYPE_F32, .per = PER_ROW},
              [ADAFACTOR_COLUMNS] = {"column_variance", DTYPE_F32, .per = PER_COLUMN}},
};

const OptimizerType *optimizer_type(const char *name)
{
    static const OptimizerType *const types[] = {&ADAMW, &ADAMW8, &SGD, &ADAFACTOR, NULL};
    const OptimizerType *const *type = types;
    while (*type && strcmp((*type)->name, name) != 0)
        type++;
    return *type;
}

static Tensor add_state(Graph *graph, Tensor parameter, const Optimizer *optimizer, StateInfo state,
                        Kind kind)
{
    TensorInfo of = *graph_tensor(graph, parameter);
    if (state.per == PER_ROW && of.rank < 2)
        return NO_TENSOR;
    bool on_host = optimizer->offloaded && layer_set_has(optimizer->offloaded_layers, of.layer) &&
                   of.rank >= 2 && state.per == PER_ELEMENT;
    Tensor tensor =
        graph_add_companion(graph, parameter, state.suffix, state.dtype, on_host ? KIND_HOST : kind);
    TensorInfo *info = graph_tensor(graph, tensor);
    info->evolves = true;
    if (state.per != PER_ELEMENT) {
        int64_t matrices = MAX(of.matrices, 1);
        info->shape = fixed_shape(state.dtype, matrices,
                                  state.per == PER_ROW ? of.shape.rows / matrices : of.shape.cols);
    }
    if (optimizer->zero >= ZERO_STATE)
        graph_shard(graph, tensor);
    if (state.block) {
        info->shape = fixed_shape(state.dtype, 1, divide_up(shape_elements(info->shape), state.block));
        info->share_bytes /= state.block;
    }
    return tensor;
}

Trained declare_state(Graph *graph, Tensor parameter, const Optimizer *optimizer)
{
    TensorInfo info = *graph_tensor(graph, parameter);
    const OptimizerType *type = optimizer->type;
    if (shape_elements(info.shape) < type->min_elements)
        type = type->fallback;
    Trained trained = {{[UPDATE_WEIGHT] = parameter, [UPDATE_GRADIENT] = info.gradient}, info.gradient, type};
    Tensor *slots = trained.slots;
    if (optimizer->master && info.shape.dtype != DTYPE_F32)
        slots[UPDATE_MASTER] =
            add_state(graph, parameter, optimizer, (StateInfo){"master", DTYPE_F32}, KIND_MASTER);
    for (int slot = 0; slot < UPDATE_SLOTS; slot++) {
        StateInfo state = type->state[slot];
        if (state.suffix && (!state.is_momentum || optimizer->attrs.beta1 > 0))
            slots[slot] = add_state(graph, parameter, optimizer, state, KIND_OPTIMIZER);
    }
    if (optimizer->zero >= ZERO_GRADIENTS && !optimizer->in_backward) {
        Dtype dtype = graph_tensor(graph, info.gradient)->shape.dtype;
        trained.summed = graph_add_companion(graph, parameter, "summed_gradient", dtype, KIND_GRADIENTS);
        graph_shard(graph, trained.summed);
    }
    graph_tensor(graph, parameter)->master = slots[UPDATE_MASTER];
    graph_tensor(graph, parameter)->evolves = true;
    return trained;
}
