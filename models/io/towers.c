#include "models/io/towers.h"

#include <stdlib.h>
#include <string.h>

#include "data/files.h"

#define COPIED_BYTES (256 * KIB) /* at a time */

static const Spelling OLDER[] = {
    {"model." TEXT_MODEL, TEXT_MODEL "model."},
    {LM_HEAD ".", TEXT_MODEL LM_HEAD "."},
};

Name name_in_older_files(const Config *config, const char *name)
{
    for (int i = 0; config->multimodal && i < COUNT_OF(OLDER); i++)
        if (text_starts_with(name, OLDER[i].usual))
            return name_format("%s%s", OLDER[i].other, name + strlen(OLDER[i].usual));
    return name_format("%s", name);
}

Name name_in_memory(const Config *config, const char *name)
{
    for (int i = 0; config->multimodal && i < COUNT_OF(OLDER); i++)
        if (text_starts_with(name, OLDER[i].other))
            return name_format("%s%s", OLDER[i].usual, name + strlen(OLDER[i].other));
    return name_format("%s", name);
}

bool is_of_towers(const Config *config, const char *name)
{
    return config->multimodal && !text_starts_with(name_in_older_files(config, name).text, TEXT_MODEL);
}

static bool has_older_names(const Config *config, const WeightFiles *base)
{
    for (int i = 0; config->multimodal && base && i < weight_files_count(base); i++)
        if (text_starts_with(weight_files_at(base, i)->name, OLDER[0].other))
            return true;
    return false;
}

Name *name_as_in_base(const Config *config, const WeightFiles *base, StoredTensors *tensors)
{
    if (!has_older_names(config, base))
        return NULL;
    Name *names = host_zeroed(tensors->count, sizeof *names);
    for (int64_t i = 0; i < tensors->count; i++) {
        names[i] = name_in_older_files(config, tensors->items[i].name);
        tensors->items[i].name = names[i].text;
    }
    return names;
}

void add_towers(const Config *config, const WeightFiles *base, StoredTensors *tensors)
{
    for (int i = 0; base && i < weight_files_count(base); i++)
        if (is_of_towers(config, weight_files_at(base, i)->name))
            ARRAY_PUSH(tensors, *weight_files_at(base, i));
}

int64_t tower_bytes(const Config *config, const char *folder)
{
    WeightFiles *base = NULL;
    if (!config->multimodal || !folder[0] || weight_files_open(folder, NULL, &base) != STATUS_OK)
        return 0;
    int64_t bytes = 0;
    for (int i = 0; i < weight_files_count(base); i++)
        if (is_of_towers(config, weight_files_at(base, i)->name))
            bytes += stored_bytes(weight_files_at(base, i));
    weight_files_close(base);
    return bytes;
}

/* As bytes, so the dtype may be one that heft does not compute with. A packed one is dequantised. */
static Status copy_tensor(const StoredTensor *to, const StoredTensor *from)
{
    AUTO_FREE char *buffer = host_resize(NULL, COPIED_BYTES, 1);
    for (int64_t done = 0, total = stored_bytes(from); done < total; done += COPIED_BYTES) {
        int64_t size = MIN(COPIED_BYTES, total - done);
        if (from->packed)
            TRY(stored_read(from, dtype_elements(from->dtype, done), dtype_elements(from->dtype, size),
                            buffer));
        else
            TRY(read_at(from->descriptor, from->path, buffer, size, from->offset + done));
        TRY(write_at(to->descriptor, to->path, buffer, size, to->offset + done));
    }
    return STATUS_OK;
}

Status copy_towers(const Config *config, const WeightFiles *base, const Safetensors *file)
{
    for (int i = 0; base && i < safetensors_count(file); i++) {
        const StoredTensor *to = safetensors_at(file, i);
        if (is_of_towers(config, to->name))
            TRY(copy_tensor(to, weight_files_find(base, to->name)));
    }
    return STATUS_OK;
}
