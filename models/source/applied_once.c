#include "models/source/adapter_base.h"

#include "models/source/adapter_base.h"

#define MERGED_ADAPTERS "heft_merged_adapters" /* the CRC-32 of each one's weights */

static Status adapter_checksum(const Source *source, uint32_t *checksum)
{
    int64_t size;
    return file_checksum(weight_files_path(source->lora.files), &size, checksum);
}

Status record_merge(Source *source)
{
    uint32_t checksum;
    TRY(adapter_checksum(source, &checksum));
    if (!json_is_array(json_object_get(source->json, MERGED_ADAPTERS)))
        json_object_set_new(source->json, MERGED_ADAPTERS, json_array());
    json_array_append_new(json_object_get(source->json, MERGED_ADAPTERS), json_integer(checksum));
    if (source->lora.tables[TABLE_EMBEDDINGS].whole)
        json_object_set_new(source->json, "vocab_size", json_integer(source->config.vocabulary));
    return STATUS_OK;
}

Status check_not_merged(const Source *source)
{
    const json_t *merged = json_object_get(source->json, MERGED_ADAPTERS);
    uint32_t checksum = 0;
    if (merged)
        TRY(adapter_checksum(source, &checksum));
    for (size_t i = 0; i < json_array_size(merged); i++)
        if (json_integer_value(json_array_get(merged, i)) == checksum)
            return FAIL(
                "%s has the adapter %s merged in already, so it would be applied twice; use the model "
                "alone, or the adapter with its own base",
                source->name.text, weight_files_path(source->lora.files));
    return STATUS_OK;
}

Status check_shared_folder(const Source *source)
{
    const char *folder = source->base.folder.text;
    Path base = adapter_base_find(source);
    if (base.text[0] && !same_file(base.text, folder))
        return FAIL(
            "%s holds both a model and an adapter for %s, and the model may have it merged in already. If "
            "it has, move " ADAPTER_CONFIG " away; if it is the plain base, add --adapter %s",
            folder, base.text, folder);
    report_note(source->reporter, "%s holds a model and an adapter, which is applied to it", folder);
    return STATUS_OK;
}
