/* The passes that turn a forward program into a training step, in the order in which they run. */
#pragma once

#include "engine/device.h"
#include "engine/graph.h"

/* Appends the backward pass of a program that ends in a loss. Gradients are made only where a trained
 * parameter needs them; they read only what the descriptors keep, and cheap results are computed again. */
void append_backward(Graph *graph, Program *program);

/* Gradient checkpointing. Each layer's backward pass starts by running again those of its forward nodes whose
 * results it reads, so that only the layer's inputs are kept. The same kernels run on the same numbers, and
 * no result changes. Only the first `layers` do so. It must follow autodiff directly. */
void recompute_layers(Graph *graph, Program *program, int64_t layers);

/* Folds each OP_ADD into an OP_NORM next to it: the norm of its sum, or the backward norm whose gradient it
 * adds to. That saves a launch and a pass over memory, and changes no result. It must follow autodiff. */
void fold_residuals(const Graph *graph, Program *program);

/* Keeps a layer's saved activations (with recompute, its input) in host memory. They leave during the next
 * layer and return during its backward pass. The copies run on side streams and change no result. */
void offload_activations(Graph *graph, Program *program, LayerSet offloaded);

/* Takes a long batch through each run of nodes that are marked by_chunks one chunk of tokens at a time. A
 * tensor that only such nodes use becomes one tensor a chunk, so that with recompute the wide ones never
 * exist whole. Chunks are of `size`, or larger where there would be too many, or where
 * experts would get few tokens each.
 *
 * Parameters' gradients are rounded once a chunk, so the chunks depend only on shapes and the device. */
void split_into_chunks(Graph *graph, Program *program, ChunkSize size);

/* Replaces the node that multiplies by `head`, a loss or generation's linear, by nodes that each read one
 * slice of its rows: a multiple of SLICE_GRANULE rows, of at most `piece_bytes` if that allows. One sweep
 * over the slices gives the loss or the logits, and a second any gradients. Sums change their order. It does
 * nothing if the head fits in one piece, and must follow autodiff and recompute. */
void split_head(Graph *graph, Program *program, Tensor head, int64_t piece_bytes);

/* Shards the offloaded parameters that are trained, since no rank could gather its update into them. With
 * `all`, as in ZeRO 3, it shards the others too, but for offloaded tables and what `program` writes. */
void shard_weights(Graph *graph, const Program *program, bool all);

/* Has each layer read whole copies of its sharded parameters, which are gathered during the layer before it.
 * It changes no result. */
void gather_weights(Graph *graph, Program *program);

/* Has each layer use copies of its offloaded parameters, which arrive during the last layer that had any.
 * Those that the layer updates go back during the next. It follows the updates, and changes no result. */
void stream_weights(Graph *graph, Program *program);

/* Gives each update a copy of what it still has in host memory. While one node's goes back, the next one's
 * comes. */
void stage_updates(Graph *graph, Program *program);

/* Moves all that a finished graph offloads to the disk region. Copies to and from a GPU then pass through
 * pinned memory. */
void move_to_disk(Graph *graph, const Target *target);
