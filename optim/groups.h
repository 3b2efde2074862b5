/* The trained parameters, in the order in which a backward pass finishes with them. */
#pragma once

#include "optim/state.h"

typedef ARRAY(Trained) TrainedList;

typedef struct {
    TrainedList members; /* in the graph's order */
    int end;             /* no node from this one on uses their weights or their gradients */
    int layer;
} Group;

typedef ARRAY(Group) Groups;

/* Each group is whole layers, with gradients of at least `min_bytes` unless it is the last. */
Groups find_groups(const Graph *graph, const Program *program, TrainedList all, int64_t min_bytes);
void groups_free(Groups groups);

/* Lets the groups' gradients share their region by lifetime. */
void make_gradients_transient(Graph *graph, const Program *program, Groups groups);

/* Rebuilds a program, and calls `visit` at the end of each group with a cursor there. */
void after_each_group(Graph *graph, Program *program, Groups groups,
                      void (*visit)(void *context, const Cursor *at, const Group *group), void *context);
