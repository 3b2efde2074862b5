#include "models/source/adapter_base.h"

#include <stdlib.h>
#include <string.h>

#include "models/families/families.h"
#include "models/source/publishable.h"

/* In the weights' metadata, since PEFT warns of unknown settings. */
#define BASE_FINGERPRINT "heft_base_fingerprint"
#define BASE_SETTINGS "heft_base_settings"
#define BASE_FOLDER "heft_base_folder" /* from the adapter, if its configuration's path starts elsewhere */

#define MERGED_ADAPTERS "heft_merged_adapters" /* in config.json: the CRC-32 of each one's weights */

/* These two take resolved paths. */
static bool lies_in(const char *path, const char *folder)
{
    return text_starts_with(path_join(path, "").text, path_join(folder, "").text);
}

/* It starts with a dot, so that nothing takes it for a Hub id; or with ~, where it would spell the way to the
 * user's home. */
static Path path_from(const char *start, const char *path)
{
    Path home = path_resolved(getenv("HOME") ? getenv("HOME") : ""), shared = path_format("%s", start),
         way = {""};
    if (home.text[0] == '/' && lies_in(path, home.text) && !lies_in(start, home.text)) {
        shared = home;
        way = path_format("~/");
    }
    for (; !lies_in(path, shared.text) && shared.text[0] == '/'; shared = path_parent(shared.text))
        text_append(way.text, sizeof way.text, "../");
    const char *rest = path + MIN(strlen(path), strlen(path_join(shared.text, "").text));
    return path_format("%s%s", way.text[0] ? way.text : "./", rest);
}

/* Tries a path that path_from() made: from the adapter's folder, and then from each one above it. */
static bool follow(const char *path, const char *adapter, Path *found)
{
    if (path && text_starts_with(path, "~/") && getenv("HOME")) {
        *found = path_join(getenv("HOME"), path + 2);
        return holds_model(found->text);
    }
    if (!path || (!text_starts_with(path, "./") && !text_starts_with(path, "../")))
        return false;
    for (Path start = path_resolved(adapter);; start = path_parent(start.text)) {
        *found = path_resolved(path_join(start.text, path).text);
        if (holds_model(found->text))
            return true;
        if (strlen(start.text) <= 1)
            return false;
    }
}

/* PEFT follows the path from the current folder, so that is its start, unless the run has nothing there. */
HubName adapter_base_name(const Source *source, const char *out)
{
    HubName name;
    if (place_hub_name(&source->base, &name))
        return name;
    Path here = path_resolved("."), there = path_resolved(out);
    bool from_here = lies_in(source->name.text, here.text) || lies_in(there.text, here.text);
    return (HubName){path_from(from_here ? here.text : there.text, source->name.text)};
}

static Path fingerprint_text(uint32_t fingerprint)
{
    return path_format("%08x", fingerprint);
}

/* The base's config.json, less its classes' names, which can be many. */
static json_t *settings_text(const Source *source)
{
    static const char *const names[] = {"id2label", "label2id", "label_names", "label_descriptions"};
    json_t *settings = json_copy(source->json);
    for (int i = 0; i < COUNT_OF(names); i++)
        json_object_del(settings, names[i]);
    json_t *published = publishable_json(settings);
    char *text = json_dumps(published, JSON_COMPACT | JSON_ENSURE_ASCII);
    json_t *string = json_string(text);
    free(text);
    json_decref(published);
    json_decref(settings);
    return string;
}

json_t *adapter_base_metadata(const Source *source, uint32_t fingerprint, const char *out)
{
    json_t *metadata = json_pack("{s:s, s:o}", BASE_FINGERPRINT, fingerprint_text(fingerprint).text,
                                 BASE_SETTINGS, settings_text(source));
    HubName name = adapter_base_name(source, out);
    Path found;
    if (!name.commit.text[0] &&
        !(follow(name.id.text, out, &found) && same_file(found.text, source->name.text)))
        json_object_set_new(metadata, BASE_FOLDER,
                            json_text(path_from(path_resolved(out).text, source->name.text).text));
    return metadata;
}

Path adapter_base_find(const Source *source)
{
    const char *name = lora_base_name(&source->lora), *folder = source->adapter.folder.text;
    if (!name)
        return (Path){""};
    Path out = path_join(folder, is_file(path_join(folder, CHECKPOINT_FILE).text) ? ".." : ".");
    const char *own = name[0] == '.' ? weight_files_metadata(source->lora.files, BASE_FOLDER) : NULL;
    Path found;
    return follow(own, out.text, &found) || follow(name, out.text, &found) ? found : path_format("%s", name);
}

bool adapter_has_fingerprint(const Source *source)
{
    return source_has_adapter(source) && weight_files_metadata(source->lora.files, BASE_FINGERPRINT);
}

/* Both are read anew, since data or an adapter may have changed the source's Config. */
static bool settings_differ(const Source *source)
{
    const char *recorded = weight_files_metadata(source->lora.files, BASE_SETTINGS);
    json_t *then = recorded ? json_loads(recorded, 0, NULL) : NULL;
    Config *both = host_zeroed(2, sizeof *both);
    bool differ = json_is_object(then) && config_read(BASE_SETTINGS, then, both) == STATUS_OK &&
                  config_read(MODEL_CONFIG, source->json, both + 1) == STATUS_OK &&
                  !config_computes_alike(both, both + 1);
    free(both);
    json_decref(then);
    return differ;
}

Status adapter_base_check(const Source *source, uint32_t fingerprint)
{
    if (!adapter_has_fingerprint(source))
        return STATUS_OK;
    bool same_weights = text_equal(weight_files_metadata(source->lora.files, BASE_FINGERPRINT),
                                   fingerprint_text(fingerprint).text);
    const char *what = !same_weights ? "weights" : settings_differ(source) ? MODEL_CONFIG " settings" : NULL;
    if (!what)
        return STATUS_OK;
    const char *adapter = place_name(&source->adapter), *base = source->name.text;
    if (!source->base_is_named)
        return FAIL(
            "%s: its base model, %s, no longer has the %s that the adapter was trained against; give "
            "--model BASE --adapter %s, with a copy of the original, or with this one to use it anyway",
            adapter, base, what, adapter);
    report_warning(source->reporter,
                   "%s was trained against other %s than those of %s, and may do badly on them", adapter,
                   what, base);
    return STATUS_OK;
}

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
        json_object_set_new(text_settings(&source->config, source->json), "vocab_size",
                            json_integer(source->config.vocabulary));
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
