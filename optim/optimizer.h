/* Optimizers: each declares its state in the graph, and appends the nodes that update the parameters. */
#pragma once

#include "engine/graph.h"

/* A tensor that an optimizer keeps for each parameter, as "PARAMETER.suffix". */
typedef struct {
    const char *suffix; /* null for a slot that the optimizer does not use */
    Dtype dtype;
    int block;        /* if not 0, it has one value for each so many elements */
    bool is_momentum; /* so it exists only if beta1 > 0 */
    enum { PER_ELEMENT, PER_ROW /* so a vector has none */, PER_COLUMN } per; /* of each matrix */
} StateInfo;

typedef struct OptimizerType OptimizerType;
struct OptimizerType {
    const char *name; /* as --optimizer gives it */
    Op op;            /* OP_UPDATE, or else one that takes whole tensors, and so cannot be sharded */
    UpdateRule rule;
    StateInfo state[UPDATE_SLOTS]; /* by the op's slot */

    /* A parameter with fewer than `min_elements` gets the state of `fallback`, which has the same rule. */
    int64_t min_elements;
    const OptimizerType *fallback;
};

/* Null if there is none of that name. */
const OptimizerType *optimizer_type(const char *name);

/* ZeRO's stages: what the ranks shard. Each includes those before it. */
typedef enum { ZERO_OFF, ZERO_STATE, ZERO_GRADIENTS, ZERO_WEIGHTS /* by shard_weights() */ } Zero;

typedef struct {
    const OptimizerType *type;
    UpdateAttrs attrs; /* its `rule` is taken from the type */
    bool master;       /* a 16-bit parameter gets an fp32 copy */
    bool stochastic;   /* a 16-bit parameter is rounded at random, by `seed` */
    uint64_t seed;
    bool in_backward; /* each layer is updated once its gradients are whole, and then they are freed */
    bool offloaded;   /* the matrices' PER_ELEMENT state, master copies included, is kept in host memory */
    LayerSet offloaded_layers;
    Zero zero;
} Optimizer;

typedef struct {
    Program *step;       /* it makes the gradients, and gets the updates */
    Program *accumulate; /* a copy of it for a step's earlier micro-batches, or null */
    Tensor scalars;      /* the StepScalars */
    Tensor loss;         /* a rank's own, until the step's end sums them */
} Training;

/* Adds the update of every trained parameter. Only tensors of two or more dimensions decay. Returns the
 * tensor that gets the gradient's squared norm, before clipping: fp32 [1, 1]. */
Tensor add_updates(Graph *graph, Training training, const Optimizer *optimizer);
