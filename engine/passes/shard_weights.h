/* ZeRO 3: a rank keeps its share of each parameter, and a layer's are whole only while it runs. */
#pragma once

#include "engine/graph.h"

/* Shards the parameters on the device that `program` does not write, frozen and quantised ones too. */
void shard_weights(Graph *graph, const Program *program);

/* Has each layer read whole copies of its sharded parameters, which are gathered during the layer before it.
 * It changes no result. */
void gather_weights(Graph *graph, Program *program);
