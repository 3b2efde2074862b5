/* What report_profile() makes, for the sections that read it:
 *     "layers"   their count
 *     "head_pieces"   how many a streamed head's loss is taken in, or 0
 *     "stages"   forward, then backward and update if there are any, each with
 *         "name", "nodes"
 *         "points"   some of its nodes, in order: [node, then the live bytes of each Kind]
 *         "asides"   where a layer is in another phase, such as recompute in backward: [node, count, Phase]
 *     "peak"     where the device holds most: "stage" (an index), "node", "name", "phase", "layer", "bytes"
 *     "state", "activations"   the tensors that are live there, grouped by name and shape, largest first:
 *         "name", "kind", "dtype", "rows", "cols", "count", "bytes" (a rank's, of them all), and "sharded" if
 *         they are; the last may stand for all the rest, with only "count" and "bytes"
 * Nodes are counted from the start of their stage. */
#pragma once

#include "engine/ledger.h"
#include "tools/report/report.h"

static inline int64_t integer_at(const json_t *array, size_t index)
{
    return json_integer_value(json_array_get(array, index));
}

static inline KindBytes point_bytes(const json_t *point)
{
    KindBytes bytes;
    for (Kind kind = 0; kind < KIND_COUNT; kind++)
        bytes.of[kind] = integer_at(point, 1 + kind);
    return bytes;
}

static inline int64_t device_bytes(const KindBytes *bytes)
{
    int64_t sum = 0;
    for (Region region = 0; region < REGION_HOST; region++)
        sum += bytes_in(bytes, region);
    return sum;
}
