/* What an optimizer keeps for each trained parameter. */
#pragma once

#include "engine/graph.h"

/* ZeRO's stages: what the ranks shard. Each includes those before it. */
typedef enum { ZERO_OFF, ZERO_STATE, ZERO_GRADIENTS, ZERO_WEIGHTS /* by shard_weights() */ } Zero;

typedef struct {
    UpdateAttrs attrs;
    bool eight_bit;  /* AdamW's moments */
    bool master;     /* a 16-bit parameter gets an fp32 copy */
    bool stochastic; /* a 16-bit parameter is rounded at random, by `seed` */
    uint64_t seed;
    bool in_backward; /* each layer is updated once its gradients are whole, and they then make room */
    bool offloaded;   /* the matrices' state, master copies included, is kept in host memory */
    Zero zero;
} Optimizer;

/* A parameter's tensors, by OP_UPDATE's slots. */
typedef struct {
    Tensor slots[UPDATE_SLOTS];
    Tensor summed; /* the gradient that the update reads: that slot's, or else a sharded sum of them */
} Trained;

/* Adds a trained parameter's state to the graph. */
Trained declare_state(Graph *graph, Tensor parameter, const Optimizer *optimizer);
