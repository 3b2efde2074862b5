/* From a collective op to the exchanges that carry it out. */
#pragma once

#include "engine/graph.h"
#include "engine/peers.h"

#define EXCHANGES_A_SLOT 2 /* at most: a tensor's shares, and its rest */

/* Lists a call's exchanges, and returns their number. Neighbours in memory travel as one. */
int list_exchanges(const Call *call, Ranks ranks, Exchange *exchanges);

/* The bytes that a rank sends for a node, and receives, where the ranks form a ring. */
int64_t node_sent_bytes(const Graph *graph, const Node *node);
