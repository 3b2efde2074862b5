#pragma once

#include "engine/device.h"
#include "engine/graph.h"

/* Takes a long batch through each run of nodes that are marked by_chunks one chunk of tokens at a time. A
 * tensor that only such nodes use becomes one tensor a chunk, so that with recompute the wide ones never
 * exist whole. Chunks are of `size`, or larger where there would be too many.
 *
 * Parameters' gradients are rounded once a chunk, so the chunks depend only on shapes and the device. */
void split_into_chunks(Graph *graph, Program *program, ChunkSize size);
