#include "models/io/slices.h"

#include <stdlib.h>

#include "data/weights/packed.h"

/* A quantised parameter's slices must start at blocks. */
static int64_t rows_per_slice(Shape shape, int64_t elements)
{
    int64_t granule = 1;
    while (dtype_is_quantised(shape.dtype) && granule * shape.cols % QUANTISED_BLOCK != 0)
        granule *= 2;
    return MIN(MAX(elements / shape.cols / granule, 1) * granule, shape.rows);
}

Status slices_each(Shape shape, SliceVisitor *visit, void *context)
{
    return slices_each_within(shape, SLICE_ELEMENTS, visit, context);
}

Status slices_each_within(Shape shape, int64_t elements, SliceVisitor *visit, void *context)
{
    int64_t step = rows_per_slice(shape, elements), capacity = round_up(step * shape.cols, QUANTISED_BLOCK);
    float *buffer = host_resize(NULL, 2 * capacity, sizeof *buffer);
    Status status = STATUS_OK;
    for (int64_t row = 0; status == STATUS_OK && row < shape.rows; row += step)
        status =
            visit(context, &(Slice){row, MIN(step, shape.rows - row), shape.cols, buffer, buffer + capacity});
    free(buffer);
    return status;
}

static void transpose(float *to, const float *from, int64_t from_rows, int64_t from_cols)
{
    enum { BAND = 16 }; /* rows at a time, to fill whole cache lines of the result */
    for (int64_t band = 0; band < from_rows; band += BAND)
        for (int64_t col = 0; col < from_cols; col++)
            for (int64_t row = band; row < MIN(band + BAND, from_rows); row++)
                to[col * from_rows + row] = from[row * from_cols + col];
}

/* Transposes each row of `from`, which is [across, rest]. A kernel's row is [in, pixels] in files, and
 * [pixels, in] here. */
static void transpose_rows(float *to, const float *from, const Slice *slice, int64_t across)
{
    for (int64_t first = 0; first < slice->rows * slice->cols; first += slice->cols)
        transpose(to + first, from + first, across, slice->cols / across);
}

static int64_t kernel_pixels(const Parameter *parameter)
{
    return MAX((int64_t)parameter->kernel * parameter->kernel, 1);
}

bool is_reordered(const Parameter *parameter)
{
    return parameter->transposed || parameter->experts_last || kernel_pixels(parameter) > 1;
}

bool is_transposed_in(const Parameter *parameter, const StoredTensor *stored)
{
    return parameter->transposed && !stored->packed;
}

bool is_copied_from(const Parameter *parameter, Dtype dtype, const StoredTensor *stored)
{
    return dtype == DTYPE_NF4 && packed_is_nf4(stored) && kernel_pixels(parameter) == 1;
}

static bool is_one_slice(const Parameter *parameter)
{
    return parameter->experts && is_reordered(parameter);
}

int64_t slice_elements(const Parameter *parameter, int64_t wanted)
{
    return is_one_slice(parameter) ? INT64_MAX : wanted;
}

/* Where files have an element of the experts' matrices, which `whole` holds. */
static int64_t place_in_file(const Parameter *parameter, const Slice *whole, int64_t index)
{
    int64_t rows = whole->rows / parameter->experts, each = rows * whole->cols;
    int64_t expert = index / each, within = index % each;
    if (parameter->transposed)
        within = within % whole->cols * rows + within / whole->cols;
    return parameter->experts_last ? within * parameter->experts + expert : expert * each + within;
}

static Status read_experts(const Parameter *parameter, const StoredTensor *stored, const Slice *whole)
{
    int64_t count = whole->rows * whole->cols;
    float *in_file = whole->coded;
    TRY(stored_read(stored, 0, count, whole->values));
    dtype_to_floats(in_file, whole->values, stored->dtype, count);
    for (int64_t i = 0; i < count; i++)
        whole->values[i] = in_file[place_in_file(parameter, whole, i)];
    return STATUS_OK;
}

static Status write_experts(const Parameter *parameter, const StoredTensor *stored, const Slice *whole)
{
    int64_t count = whole->rows * whole->cols;
    float *in_file = whole->coded;
    for (int64_t i = 0; i < count; i++)
        in_file[place_in_file(parameter, whole, i)] = whole->values[i];
    dtype_from_floats(whole->values, stored->dtype, in_file, count);
    return stored_write(stored, 0, count, whole->values);
}

Status slice_read(const Parameter *parameter, const StoredTensor *stored, const Slice *slice)
{
    Dtype dtype = stored->dtype;
    int64_t count = slice->rows * slice->cols;
    if (is_one_slice(parameter))
        return read_experts(parameter, stored, slice);
    if (kernel_pixels(parameter) > 1) {
        TRY(stored_read(stored, slice->first_row * slice->cols, count, slice->values));
        dtype_to_floats(slice->coded, slice->values, dtype, count);
        transpose_rows(slice->values, slice->coded, slice, slice->cols / kernel_pixels(parameter));
        return STATUS_OK;
    }
    if (!is_transposed_in(parameter, stored))
        return stored_read_floats(stored, slice->first_row * slice->cols, count, slice->values, slice->coded);
    for (int64_t col = 0; col < slice->cols; col++)
        TRY(stored_read(stored, col * stored->shape[1] + slice->first_row, slice->rows,
                        (char *)slice->values + dtype_bytes(dtype, col * slice->rows)));
    dtype_to_floats(slice->coded, slice->values, dtype, count);
    transpose(slice->values, slice->coded, slice->cols, slice->rows);
    return STATUS_OK;
}

Status slice_write(const Parameter *parameter, const StoredTensor *stored, const Slice *slice)
{
    Dtype dtype = stored->dtype;
    int64_t first = slice->first_row * slice->cols, count = slice->rows * slice->cols;
    if (is_one_slice(parameter))
        return write_experts(parameter, stored, slice);
    if (!is_reordered(parameter)) {
        dtype_from_floats(slice->coded, dtype, slice->values, count);
        return stored_write(stored, first, count, slice->coded);
    }
    if (!parameter->transposed) {
        transpose_rows(slice->coded, slice->values, slice, kernel_pixels(parameter));
        dtype_from_floats(slice->values, dtype, slice->coded, count);
        return stored_write(stored, first, count, slice->values);
    }
    transpose(slice->coded, slice->values, slice->rows, slice->cols);
    dtype_from_floats(slice->values, dtype, slice->coded, count);
    for (int64_t col = 0; col < slice->cols; col++)
        TRY(stored_write(stored, col * stored->shape[1] + slice->first_row, slice->rows,
                         (char *)slice->values + dtype_bytes(dtype, col * slice->rows)));
    return STATUS_OK;
}
