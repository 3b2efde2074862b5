/* The row of its table that OP_GATHER has for each of x's, for every back end. */
#pragma once

#include "engine/call.h"

#define NO_ROW (-1)

typedef struct {
    const int32_t *ids, *places;
    int32_t skipped; /* an id that has no row */
} Lookup;

static inline Lookup lookup_of(const Call *call)
{
    GatherAttrs attrs = call->attrs->gather;
    Lookup lookup = {(const int32_t *)call->values[X].data,
                     (const int32_t *)call_optional(call, GATHER_PLACES).data,
                     call->backward && attrs.pads ? attrs.padding : NO_ROW};
    return lookup;
}

SCALAR int32_t lookup_row(Lookup lookup, int64_t index)
{
    int32_t id = lookup.ids[index];
    return id == lookup.skipped ? NO_ROW : lookup.places ? lookup.places[id] - 1 : id;
}
