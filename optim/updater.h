/* What the files of optim/ share: the trained parameters, and the nodes that update this rank's slices of
 * them. */
#pragma once

#include "optim/optimizer.h"

/* A parameter's tensors, by the slots of its optimizer's op. */
typedef struct {
    Tensor slots[UPDATE_SLOTS];
    Tensor summed; /* the gradient that the update reads: that slot's, or else a sharded sum of them */
    const OptimizerType *type; /* whose state it has */
} Trained;

typedef ARRAY(Trained) TrainedList;

/* Adds a trained parameter's state to the graph. */
Trained declare_state(Graph *graph, Tensor parameter, const Optimizer *optimizer);

typedef struct {
    const Optimizer *optimizer;
    Tensor scalars, squared_norm;
    bool norm_started;
    int64_t piece; /* the most elements that one node updates */
} Updater;

Updater updater_create(Graph *graph, TrainedList all, Tensor scalars, const Optimizer *optimizer);

/* Adds each whole gradient into its `summed` one. */
void append_accumulation(const Cursor *at, TrainedList members);

/* Adds to the squared gradient norm. Each rank sums its shares, and rank 0 the remainders too. */
void append_squared_norm(Updater *u, const Cursor *at, TrainedList members);

void append_updates(const Updater *u, const Cursor *at, TrainedList members);
