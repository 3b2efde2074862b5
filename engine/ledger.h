/* A plan's bytes, by kind. */
#pragma once

#include "engine/plan.h"

typedef struct {
    int64_t bytes[KIND_COUNT]; /* of the tensors that are live where their region is fullest */
    int64_t padding;           /* the rest: alignment, and gaps that no tensor could fill */
    int64_t planned;           /* all the device's regions: the sum of the above, but for what is offloaded */
} Ledger;

Ledger ledger_of(const Plan *plan);
const char *kind_name(Kind kind);

typedef struct {
    int64_t of[KIND_COUNT];
} KindBytes;

int64_t bytes_in(const KindBytes *bytes, Region region);

/* A new array, by node, of what is live there. */
KindBytes *ledger_by_node(const Plan *plan, const Program *program);

/* A new array, indexed by Tensor, of the nodes at which the ledger counts it: all of them if it is
 * persistent, and not its writer if it overwrites an input. */
Lifetime *ledger_lifetimes(const Plan *plan, const Program *program);
