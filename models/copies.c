#include "models/copies.h"

#include <stdlib.h>
#include <string.h>

#include "models/stored.h"

#define SLICE_ELEMENTS (64 * KIB)

const Parameter *copy_of(const Model *model, const char *name)
{
    bool of_head =
        text_equal(name, HEAD_MODULE ".weight") || is_copy_of_table(model->config, TABLE_HEAD, name);
    if (!of_head && !is_copy_of_table(model->config, TABLE_EMBEDDINGS, name))
        return NULL;
    return model_table(model, of_head ? TABLE_HEAD : TABLE_EMBEDDINGS);
}

/* A slice as bf16, since a copy may have been saved at that precision. `room` holds two slices of floats. */
static Status read_rounded(const StoredTensor *tensor, int64_t first, int64_t count, float *room)
{
    TRY(stored_read(tensor, first, count, room));
    dtype_to_floats(room + count, room, tensor->dtype, count);
    dtype_from_floats(room, DTYPE_BF16, room + count, count);
    return STATUS_OK;
}

static Status compare(const StoredTensor *a, const StoredTensor *b, bool *same)
{
    *same = a->rank == 2 && a->shape[0] == b->shape[0] && a->shape[1] == b->shape[1] &&
            (a->dtype == DTYPE_F32 || a->dtype == DTYPE_BF16 || a->dtype == DTYPE_F16);
    float *left = host_zeroed(4 * SLICE_ELEMENTS, sizeof *left), *right = left + 2 * SLICE_ELEMENTS;
    Status status = STATUS_OK;
    int64_t total = b->shape[0] * b->shape[1];
    for (int64_t first = 0; *same && first < total; first += SLICE_ELEMENTS) {
        int64_t count = MIN(SLICE_ELEMENTS, total - first);
        *same = (status = read_rounded(a, first, count, left)) == STATUS_OK &&
                (status = read_rounded(b, first, count, right)) == STATUS_OK &&
                memcmp((void *)left, (void *)right, dtype_bytes(DTYPE_BF16, count)) == 0;
    }
    free(left);
    return status;
}

static Status check_in(const Model *model, const WeightFiles *base, const WeightFiles *files,
                       const char *remedy)
{
    for (int i = 0; files && i < weight_files_count(files); i++) {
        const StoredTensor *copy = weight_files_at(files, i);
        const Parameter *parameter = copy_of(model, copy->name);
        bool is_replaced = parameter && parameter->source == FROM_ADAPTER && files == base;
        const StoredTensor *original =
            parameter && !is_replaced ? weights_find_source(model, parameter, base) : copy;
        bool same = true;
        if (original != copy)
            TRY(compare(copy, original, &same));
        if (!same)
            return FAIL("%s: %s differs from the model's %s; %s", copy->path, copy->name, original->name,
                        remedy);
    }
    return STATUS_OK;
}

Status check_copies(const Model *model, const WeightFiles *base, const WeightFiles *adapter)
{
    TRY(check_in(model, base, base, "to use both, set \"tie_word_embeddings\" to false in config.json"));
    return check_in(model, base, adapter, MERGE_IN_PEFT);
}
