/* An export as a transformers folder. */
#include <stdlib.h>

#include "tools/cli/export/export.h"

static const Dtype DTYPES[] = {
    [EXPORT_F16] = DTYPE_F16, [EXPORT_BF16] = DTYPE_BF16, [EXPORT_F32] = DTYPE_F32};

typedef struct {
    const Parameter *parameter;
    const StoredTensor *stored;
} Sink;

/* Unless the user asks, nothing that is stored in fp32 is narrowed. */
static ExportDtype dtype_for(const Export *e, const MergedTensor *tensor)
{
    bool stays_wide = e->options->origin.dtype == UNSET &&
                      weights_find_source(&e->merged.model, tensor->parameter, e->base)->dtype == DTYPE_F32;
    return stays_wide || tensor->parameter->role == ROLE_STATISTIC ? EXPORT_F32 : e->dtype;
}

static int64_t bytes_of(const Export *e, int64_t index)
{
    const MergedTensor *tensor = &e->merged.tensors.items[index];
    return dtype_bytes(DTYPES[dtype_for(e, tensor)], shape_elements(merged_shape(&e->merged, tensor)));
}

/* The end of the shard that starts at tensor `first`. One too large for any has a shard to itself. */
static int64_t shard_end(const Export *e, int64_t first)
{
    int64_t end = first + 1, bytes = bytes_of(e, first);
    while (end < e->merged.tensors.count && (bytes += bytes_of(e, end)) <= e->options->shard_size)
        end++;
    return end;
}

static Status write_slice(void *sink, const Slice *slice)
{
    const Sink *to = sink;
    return slice_write(to->parameter, to->stored, slice);
}

/* Writes tensors `first` to `end`, and enters them in the index's `map`. */
static Status write_shard(Export *e, int64_t first, int64_t end, const char *name, json_t *map)
{
    const MergedTensor *tensors = e->merged.tensors.items;
    StoredTensors forms = {0};
    for (int64_t i = first; i < end; i++) {
        StoredTensor form = stored_form(&e->merged.model, tensors[i].parameter);
        form.name = tensors[i].name;
        form.dtype = DTYPES[dtype_for(e, &tensors[i])];
        ARRAY_PUSH(&forms, form);
    }
    Name *counters = add_batch_counters(&forms);
    for (int64_t i = 0; i < forms.count; i++)
        json_object_set_new(map, forms.items[i].name, json_string(name));
    Safetensors *file = NULL;
    Status status =
        safetensors_create(destination_draft(&e->out, name).text, forms.items, (int)forms.count, &file);
    for (int64_t i = first; i < end && status == STATUS_OK; i++)
        status = export_tensor(e, &tensors[i], dtype_for(e, &tensors[i]), write_slice,
                               &(Sink){tensors[i].parameter, safetensors_at(file, (int)(i - first))});
    if (status == STATUS_OK)
        status = safetensors_finish(file);
    safetensors_close(file);
    free(counters);
    free(forms.items);
    return status;
}

static Status write_weights(Export *e)
{
    int shards = 0;
    for (int64_t first = 0; first < e->merged.tensors.count; first = shard_end(e, first))
        shards++;
    json_t *index =
        json_pack("{s:{s:I}, s:{}}", "metadata", "total_size", (json_int_t)e->bytes, "weight_map");
    Status status = STATUS_OK;
    int64_t first = 0;
    for (int shard = 1; shard <= shards && status == STATUS_OK; shard++, first = shard_end(e, first)) {
        Path name = shards == 1 ? path_format(MODEL_WEIGHTS)
                                : path_format("model-%05d-of-%05d.safetensors", shard, shards);
        status = write_shard(e, first, shard_end(e, first), name.text, json_object_get(index, "weight_map"));
    }
    if (status == STATUS_OK && shards > 1)
        status = json_write_file(destination_draft(&e->out, MODEL_WEIGHTS ".index.json").text, index);
    json_decref(index);
    return status;
}

Status export_write_hf(Export *e)
{
    for (int64_t i = 0; i < e->merged.tensors.count; i++)
        e->bytes += bytes_of(e, i);
    TRY(destination_begin(&e->out, e->bytes));
    Path draft = destination_draft(&e->out, "");
    ModelFiles files = {&e->source, draft.text, DTYPES[e->dtype], saved_chat_of(e->chat, e->tokenizer),
                        .unties_head = e->merged.unties_head};
    Status status = model_files_write(&files);
    free(files.chat.source);
    return status == STATUS_OK ? write_weights(e) : status;
}
