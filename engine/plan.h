/* A plan gives every tensor of every program an offset in a region. It is the only account of memory. */
#pragma once

#include "engine/device.h"
#include "engine/graph.h"

/* Each region is allocated once. Its persistent tensors come first; others share the rest by lifetime. */
typedef enum {
    REGION_WEIGHTS,
    REGION_MASTER,
    REGION_GRADIENTS,
    REGION_OPTIMIZER,
    REGION_ARENA, /* activations and workspace */
    REGION_HOST,  /* what is offloaded to RAM */
    REGION_DISK,  /* and to a file */
    REGION_COUNT
} Region;

static inline Region region_of(Kind kind)
{
    return (Region)(kind < KIND_WORKSPACE ? kind : kind - 1); /* the arena holds two kinds */
}

#define UNPLACED (-1) /* the offset of a tensor that a program does not use */

typedef struct {
    const Graph *graph;
    int64_t alignment;
    int64_t region_bytes[REGION_COUNT];
    int64_t *offsets[GRAPH_MAX_PROGRAMS]; /* by program, then Tensor; the same in all for a persistent one */
} Plan;

/* Without reuse no two tensors of a program share a byte, which tests compare against. */
typedef enum { PLAN_REUSE, PLAN_NO_REUSE } Reuse;

/* Adds workspaces to a finished graph, places every tensor and verifies the result. It fails if the target
 * does not support a node. The graph must outlive the plan. Call plan_free() whatever this returns. */
Status plan_create(Graph *graph, const Target *target, Reuse reuse, Plan *plan);
Status plan_place(Graph *graph, const Target *target, Reuse reuse, Plan *plan); /* the same, unverified */
void plan_free(Plan *plan);

/* Proves that a plan is safe to run, or names the node and the tensors at fault. It shares nothing with the
 * planner: it knows no lifetimes, but plays each program through and tracks whose bytes are intact. */
Status verify_plan(const Plan *plan);

const char *region_name(Region region);
