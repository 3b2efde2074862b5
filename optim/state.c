#include "optim/state.h"

/* As in bitsandbytes: small tensors are the sensitive ones, and cost nothing in fp32. */
#define MIN_8_BIT_ELEMENTS 4096

typedef struct {
    Graph *graph;
    Tensor parameter;
    bool on_host, sharded;
} Owner;

static Tensor add_state(Owner owner, const char *suffix, Dtype dtype, Kind kind)
{
    Tensor state =
        graph_add_companion(owner.graph, owner.parameter, suffix, dtype, owner.on_host ? KIND_HOST : kind);
    graph_tensor(owner.graph, state)->evolves = true;
    if (owner.sharded)
        graph_shard(owner.graph, state);
    return state;
}

static Tensor add_scales(Owner owner, const char *suffix)
{
    Tensor scales = add_state(owner, suffix, DTYPE_F32, KIND_OPTIMIZER);
    TensorInfo *info = graph_tensor(owner.graph, scales);
    info->shape = fixed_shape(DTYPE_F32, 1, divide_up(shape_elements(info->shape), MOMENT_BLOCK));
    info->share_bytes /= MOMENT_BLOCK;
    return scales;
}

Trained declare_state(Graph *graph, Tensor parameter, const Optimizer *optimizer)
{
    TensorInfo info = *graph_tensor(graph, parameter);
    Owner owner = {graph, parameter, optimizer->offloaded && info.rank >= 2, optimizer->zero >= ZERO_STATE};
    bool adam = optimizer->attrs.rule == RULE_ADAMW;
    bool coded = optimizer->eight_bit && shape_elements(info.shape) >= MIN_8_BIT_ELEMENTS;
    Trained trained = {{[UPDATE_WEIGHT] = parameter, [UPDATE_GRADIENT] = info.gradient}, info.gradient};
    Tensor *slots = trained.slots;
    if (optimizer->master && info.shape.dtype != DTYPE_F32)
        slots[UPDATE_MASTER] = add_state(owner, "master", DTYPE_F32, KIND_MASTER);
    if (adam || optimizer->attrs.beta1 > 0)
        slots[UPDATE_MEAN] = add_state(owner, "mean", coded ? DTYPE_BYTE : DTYPE_F32, KIND_OPTIMIZER);
    if (adam)
        slots[UPDATE_VARIANCE] = add_state(owner, "variance", coded ? DTYPE_BYTE : DTYPE_F32, KIND_OPTIMIZER);
    if (coded) {
        slots[UPDATE_MEAN_SCALES] = add_scales(owner, "mean_scales");
        slots[UPDATE_VARIANCE_SCALES] = add_scales(owner, "variance_scales");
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
