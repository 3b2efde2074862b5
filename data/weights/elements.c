/* Finding a tensor of a safetensors file, and reading and writing its elements. */
#include <assert.h>
#include <stdlib.h>

#include "data/files.h"
#include "data/weights/packed.h"

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const StoredTensor *)left)->name, ((const StoredTensor *)right)->name);
}

void stored_sort(StoredTensors *tensors)
{
    qsort(tensors->items, tensors->count, sizeof *tensors->items, compare_names);
}

const StoredTensor *stored_find(const StoredTensors *sorted, const char *name)
{
    StoredTensor key = {.name = name};
    return bsearch(&key, sorted->items, sorted->count, sizeof key, compare_names);
}

int64_t stored_elements(const StoredTensor *tensor)
{
    int64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= tensor->shape[axis];
    return elements;
}

/* Where a slice starts in the file. */
static int64_t slice_offset(const StoredTensor *tensor, int64_t first, int64_t count)
{
    assert(first >= 0 && count >= 0 && count <= stored_elements(tensor) - first);
    return tensor->offset + dtype_bytes(tensor->dtype, first);
}

/* As floats if there is a `spare` buffer. */
static Status read_pieces(const StoredTensor *tensor, int64_t first, int64_t count, char *elements,
                          void *spare)
{
    int64_t each = stored_elements(&tensor->pieces[0]);
    for (int64_t at = first, size; at < first + count; at += size) {
        size = MIN(each - at % each, first + count - at);
        const StoredTensor *piece = &tensor->pieces[at / each];
        void *out = elements + dtype_bytes(spare ? DTYPE_F32 : tensor->dtype, at - first);
        TRY(spare ? stored_read_floats(piece, at % each, size, out, spare)
                  : stored_read(piece, at % each, size, out));
    }
    return STATUS_OK;
}

Status stored_read(const StoredTensor *tensor, int64_t first, int64_t count, void *elements)
{
    if (tensor->pieces)
        return read_pieces(tensor, first, count, elements, NULL);
    if (tensor->packed)
        return packed_read(tensor, first, count, tensor->dtype, elements);
    if (tensor->dtype == DTYPE_NONE)
        return FAIL(
            "%s: tensor %s is stored as %s, which heft does not read; use weights in F32, BF16 or F16",
            tensor->path, tensor->name, tensor->dtype_name);
    return read_at(tensor->descriptor, tensor->path, elements, dtype_bytes(tensor->dtype, count),
                   slice_offset(tensor, first, count));
}

Status stored_read_floats(const StoredTensor *tensor, int64_t first, int64_t count, float *values,
                          void *spare)
{
    if (tensor->pieces)
        return read_pieces(tensor, first, count, (char *)values, spare);
    if (tensor->packed)
        return packed_read(tensor, first, count, DTYPE_F32, values);
    TRY(stored_read(tensor, first, count, spare));
    dtype_to_floats(values, spare, tensor->dtype, count);
    return STATUS_OK;
}

Status stored_write(const StoredTensor *tensor, int64_t first, int64_t count, const void *elements)
{
    return write_at(tensor->descriptor, tensor->path, elements, dtype_bytes(tensor->dtype, count),
                    slice_offset(tensor, first, count));
}
