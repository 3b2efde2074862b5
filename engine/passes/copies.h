/* What the passes that move tensors share: the copies that nodes use in their place, and the nodes that start
 * and end a copy. */
#pragma once

#include "engine/graph.h"

/* A tensor or a slice of one, where it is kept, and the copy of it that nodes use. */
typedef struct {
    Operand copy, kept;
} Pair;

typedef ARRAY(Pair) Pairs;

/* A transient tensor named "TENSOR.suffix", in the same layer. */
Tensor add_twin(Graph *graph, Tensor tensor, const char *suffix, Shape shape, Kind kind);

/* Whether a slot's value is to be read from a copy. */
typedef bool NeedsCopy(const Graph *graph, const Node *node, int slot);

/* Adds what a node needs, each once and in the graph's order, with no copies yet. Returns whether any is new.
 * Slices of rows count as tensors of their own. A backward node loses what it never reads. */
bool find_needs(const Graph *graph, Node *node, NeedsCopy *needs_copy, Pairs *pairs);

/* Makes the copies, and has the nodes use them. A copy's access is that of any node that writes it. They lie
 * end to end, as the parameters would have, so that a back end joins the same matmuls. */
void use_copies(Graph *graph, Node *const *nodes, int count, const char *suffix, Pairs pairs);

typedef enum { TO_HOST, TO_DEVICE } Direction;

typedef struct {
    Cursor at;
    Ticket next_ticket;
    Ticket pending[2]; /* by Direction */
} Copier;

Copier copier_for(Graph *graph, Program *program);

/* The copies that follow count as part of this node's layer and phase. */
void move_beside(Copier *copier, const Node *node);

/* The last copy in that direction must be finished. With no pairs it does nothing. */
void start_copy(Copier *copier, Direction direction, Pairs pairs);
void finish_copy(Copier *copier, Direction direction);
