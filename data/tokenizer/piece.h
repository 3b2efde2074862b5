/* A piece of text on its way through the pipeline, with the offsets that a caller wants to find among the
 * tokens. Each stage moves those in place, and the last turns them into indices of ids. */
#pragma once

#include "data/span.h"

/* A view of rising offsets. One at or past the end of its text belongs to whatever comes next. */
typedef struct {
    int64_t *items;
    int64_t count;
} Offsets;

typedef struct {
    Span text;
    bool opens_text; /* whether nothing comes before it */
    Offsets offsets;
} Piece;

#define ALL_OFFSETS INT64_MAX

/* Takes the offsets below `end` off the front of `rest`. */
static inline Offsets offsets_take(Offsets *rest, int64_t end)
{
    Offsets taken = {rest->items, 0};
    for (; rest->count > 0 && (rest->items[0] < end || end == ALL_OFFSETS); rest->items++, rest->count--)
        taken.count++;
    return taken;
}

/* The same, and sets each to `place`. */
static inline Offsets offsets_settle(Offsets *rest, int64_t end, int64_t place)
{
    Offsets taken = offsets_take(rest, end);
    for (int64_t i = 0; i < taken.count; i++)
        taken.items[i] = place;
    return taken;
}

/* The same, for text whose byte `from` has moved to `to`, and the later ones with it. Earlier go to `to`. */
static inline Offsets offsets_move(Offsets *rest, int64_t end, int64_t from, int64_t to)
{
    Offsets taken = offsets_take(rest, end);
    for (int64_t i = 0; i < taken.count; i++)
        taken.items[i] = to + MAX(taken.items[i] - from, 0);
    return taken;
}

/* For a prefix of `size` bytes, which counts as part of the first character. */
static inline void offsets_prepend(Offsets offsets, int64_t size)
{
    offsets_take(&offsets, 1);
    offsets_move(&offsets, ALL_OFFSETS, 0, size);
}

/* The piece for `part` of the text of `whole`, which gives up its offsets as far as the end of that. */
static inline Piece piece_take(Piece *whole, Span part)
{
    int64_t start = part.bytes - whole->text.bytes;
    return (Piece){part, whole->opens_text && start == 0,
                   offsets_move(&whole->offsets, start + part.size, start, 0)};
}
