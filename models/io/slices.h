/* A parameter a few rows at a time, as floats viewed [out, in], whatever order and dtype its file has. */
#pragma once

#include "data/weights/safetensors.h"
#include "models/model.h"

#define SLICE_ELEMENTS (256 * KIB)

/* Some whole rows of one parameter, on the host. */
typedef struct {
    int64_t first_row, rows, cols;
    float *values; /* [rows, cols] */
    void *coded;   /* as many bytes again, for the same in another dtype or order */
} Slice;

typedef Status SliceVisitor(void *context, const Slice *slice);

/* Visits a buffer for each slice of a tensor, in order, until one fails. A slice has at most SLICE_ELEMENTS,
 * or `elements`, unless one row has more. A quantised tensor's start at blocks. */
Status slices_each_within(Shape shape, int64_t elements, SliceVisitor *visit, void *context);
Status slices_each(Shape shape, SliceVisitor *visit, void *context);

/* Whether files hold its elements in another order than a slice does. */
bool is_reordered(const Parameter *parameter);
bool is_transposed_in(const Parameter *parameter, const StoredTensor *stored);

/* Whether `stored` has the very codes and scales that the parameter has in `dtype`. */
bool is_copied_from(const Parameter *parameter, Dtype dtype, const StoredTensor *stored);

/* The size to ask for a parameter's slices: `wanted`, but an adapter's reordered experts must be one slice.
 */
int64_t slice_elements(const Parameter *parameter, int64_t wanted);

/* Both overwrite `coded`, and writing overwrites `values` too. */
Status slice_read(const Parameter *parameter, const StoredTensor *stored, const Slice *slice);
Status slice_write(const Parameter *parameter, const StoredTensor *stored, const Slice *slice);
