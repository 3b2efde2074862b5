/* Deals out the tiles of packed sequences to blocks, though the host does not know the sequences' lengths. If
 * sequence s, which starts at token t, gets the slots from t / rows + s on, each has room for its tiles of
 * `rows` and at most one slot to spare. */
#pragma once

#include "kernels/cuda/launch.cuh"

static inline int64_t slot_count(int64_t tokens, int sequences, int rows)
{
    return tokens / rows + sequences;
}

struct SpanSlot {
    int start, length; /* of the sequence */
    int first;         /* of the tile, within the sequence; a spare slot's is at or past the length */
    int sequence;
};

/* It belongs to the last sequence whose slots start at or before it. A span has `cols` numbers. */
DEVICE SpanSlot span_slot(const int32_t *spans, int cols, int sequences, int slot, int rows)
{
    int low = 0, high = sequences - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (spans[cols * middle] / rows + middle <= slot)
            low = middle;
        else
            high = middle - 1;
    }
    int start = spans[cols * low];
    return {start, spans[cols * low + 1] - start, (slot - start / rows - low) * rows, low};
}
