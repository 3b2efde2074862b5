/* OP_LINEAR's operands by name and by part, for every back end. The head uses them for a chunk of rows. */
#pragma once

#include "engine/call.h"

typedef struct {
    const LinearAttrs *attrs;
    int64_t rows;
    View x, y, low, keys, dx, dy;
    View d_low;                  /* [rows or more, ranks], in the workspace */
    const View *parts, *d_parts; /* [part_count][PART_SLOTS] */
    int part_count;
} LinearOperands;

/* One projection's matrices, and its columns of the side-by-side results. */
typedef struct {
    View value[PART_SLOTS], gradient[PART_SLOTS];
    View y, dy, low, d_low;
    uint64_t site;
} LinearPart;

static inline LinearOperands linear_operands(const Call *call)
{
    const View *v = call->values, *d = call->gradients;
    LinearOperands l = {&call->attrs->linear, call->backward ? d[Y].rows : v[X].rows};
    l.x = v[X], l.y = v[Y], l.low = v[LINEAR_LOW], l.keys = v[LINEAR_KEYS];
    l.dx = d[X], l.dy = d[Y];
    l.parts = v + LINEAR_PARTS, l.d_parts = d + LINEAR_PARTS;
    l.part_count = (call->slot_count - LINEAR_PARTS) / PART_SLOTS;
    return l;
}

/* The columns of y that the first `count` parts take. */
static inline int64_t linear_width(const LinearOperands *l, int count)
{
    int64_t width = 0;
    for (int p = 0; p < count; p++)
        width += l->parts[p * PART_SLOTS + PART_WEIGHT].rows;
    return width;
}

static inline bool linear_trains_weights(const LinearOperands *l)
{
    bool trains = false;
    for (int p = 0; p < l->part_count; p++)
        trains |= view_exists(l->d_parts[p * PART_SLOTS + PART_WEIGHT]);
    return trains;
}

static inline LinearPart linear_part(const LinearOperands *l, int index)
{
    int64_t col = linear_width(l, index), rank = 0;
    for (int earlier = 0; earlier < index; earlier++)
        rank += l->parts[earlier * PART_SLOTS + PART_DOWN].rows;
    LinearPart part;
    memcpy(part.value, l->parts + index * PART_SLOTS, sizeof part.value);
    memcpy(part.gradient, l->d_parts + index * PART_SLOTS, sizeof part.gradient);
    part.y = view_cols(l->y, col, part.value[PART_WEIGHT].rows);
    part.dy = view_cols(l->dy, col, part.value[PART_WEIGHT].rows);
    part.low = view_cols(l->low, rank, part.value[PART_DOWN].rows);
    part.d_low = view_cols(view_rows(l->d_low, 0, l->rows), rank, part.value[PART_DOWN].rows);
    part.site = l->attrs->sites[index];
    return part;
}
