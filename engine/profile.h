/* Where the time of a step goes, node by node. All its memory is taken when it is made. */
#pragma once

#include "engine/device.h"
#include "engine/graph.h"

/* The first steps are also kept launch by launch, as far as both of these allow. */
#define TRACED_STEPS 10
#define TRACED_LAUNCHES 32768

/* Sums over launches. */
typedef struct {
    double launches, seconds, flops, model_flops, bytes;
    double rows; /* matmul_rows() */
} Usage;

void usage_add(Usage *sum, Usage term);

typedef struct {
    const Node *node;
    double start, end; /* by seconds_now() */
    float flops, bytes;
} Launch;

typedef struct {
    int64_t number;
    double start, end;
    int64_t first, count; /* its launches */
    bool cut;             /* it had more: only the first step is kept in part */
} TracedStep;

typedef struct {
    const Graph *graph;
    Device *device;
    Usage *usage[GRAPH_MAX_PROGRAMS]; /* by program, then node */
    int64_t steps;
    double seconds; /* of those steps, from begin to end */

    TracedStep traced[TRACED_STEPS];
    int traced_count;
    Launch *launches;

    bool warm, recording;
    TracedStep current;
    int32_t *layout; /* a host copy of a call's, for OpInfo.work */
} Profile;

/* The graph and the device must outlive it. */
Profile *profile_create(const Graph *graph, Device *device);
void profile_free(Profile *profile);

/* What runs outside a step is left out, and so is the first step, which pages memory in. These two and
 * profile_free() take null. */
void profile_begin_step(Profile *profile, int64_t number);
void profile_end_step(Profile *profile);

/* For the executor. profile_clock() waits for the device and returns the time. profile_record() waits too,
 * and counts the node as having run since `start`. */
double profile_clock(const Profile *profile);
void profile_record(Profile *profile, const Program *program, int node, const Call *call, double start);
