/* Turns a node's collective op, on any number of tensors, into the communicator's calls. */
#pragma once

#include "engine/communicator.h"
#include "engine/graph.h"

#define COLLECTIVES_PER_SLOT 2 /* at most: a tensor's shares, and its rest */

/* Lists a call's collectives, and returns their number. Neighbours in memory travel as one. */
int list_collectives(const Call *call, Ranks ranks, Collective *collectives);

/* The bytes that a rank sends for a node, and receives, where the ranks form a ring. */
int64_t node_sent_bytes(const Graph *graph, const Node *node);
