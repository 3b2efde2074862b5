#include "data/weights/weight_files.h"

#include <assert.h>

#include "data/weights/packed.h"
#include "data/weights/pieces.h"

#define SINGLE_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"
#define SHARD_LIMIT 1000 /* each stays open, and a process may usually have 1,024 files open */

struct WeightFiles {
    Path path;
    Safetensors **shards;
    int shard_count;
    JsonSize headers;
    StoredTensors tensors, wholes; /* each sorted by name; the wholes are joined from pieces */
};

/* What a folder holds in place of the weights: one file name of each kind, or an empty one. */
typedef struct {
    Path safetensors, pickle, gguf;
} OtherFiles;

static Status folder_has(const char *folder, HubRepo *repo, const char *name, bool *has)
{
    if (repo)
        return hub_has(repo, name, has);
    *has = is_file(path_join(folder, name).text);
    return STATUS_OK;
}

static void sort_other_file(OtherFiles *others, const char *name)
{
    if (name[0] == '.' || text_equal(name, "training_args.bin"))
        return;
    if (text_ends_with(name, ".safetensors"))
        others->safetensors = path_format("%s", name);
    else if (text_ends_with(name, ".gguf"))
        others->gguf = path_format("%s", name);
    else if (text_ends_with(name, ".bin") || text_ends_with(name, ".bin.index.json") ||
             text_ends_with(name, ".pt") || text_ends_with(name, ".pth") || text_ends_with(name, ".ckpt"))
        others->pickle = path_format("%s", name);
}

static Status find_other_files(const char *folder, HubRepo *repo, OtherFiles *others)
{
    if (!repo) {
        AUTO(listing_close) FolderListing listing = {folder};
        for (const char *name; (name = listing_next(&listing));)
            sort_other_file(others, name);
        return STATUS_OK;
    }
    for (int i = 0; hub_listed_name(repo, i); i++)
        sort_other_file(others, hub_listed_name(repo, i));

    /* Where the Hub gave no list, the usual names can still be asked for. */
    static const char *const usual[] = {"pytorch_model.bin", "pytorch_model.bin.index.json"};
    for (int i = 0; i < COUNT_OF(usual); i++) {
        bool has;
        TRY(hub_has(repo, usual[i], &has));
        if (has)
            sort_other_file(others, usual[i]);
    }
    return STATUS_OK;
}

static Status refuse_other_formats(const char *model, const OtherFiles *others)
{
    if (others->safetensors.text[0])
        return STATUS_OK;
    if (others->pickle.text[0])
        return FAIL(
            "%s: its weights are only a PyTorch pickle (%s), which can run code and which heft does not "
            "read; load the model in transformers and call save_pretrained() to get safetensors",
            model, others->pickle.text);
    if (others->gguf.text[0])
        return FAIL("%s: its weights are only GGUF (%s), a format for inference; use the safetensors model "
                    "that it was made from",
                    model, others->gguf.text);
    return STATUS_OK;
}

/* The file that leads to the weights, or null. As in transformers, the single file wins over an index. */
static Status find_entry_file(const char *folder, HubRepo *repo, const char **name)
{
    bool has;
    *name = SINGLE_FILE;
    TRY(folder_has(folder, repo, *name, &has));
    if (has)
        return STATUS_OK;
    TRY(folder_has(folder, repo, INDEX_FILE, &has));
    *name = has ? INDEX_FILE : NULL;
    return STATUS_OK;
}

Status weight_files_check_format(const char *folder, HubRepo *repo)
{
    const char *entry_file;
    TRY(find_entry_file(folder, repo, &entry_file));
    if (entry_file || (repo && hub_offline_reason(repo)))
        return STATUS_OK;
    OtherFiles others = {0};
    TRY(find_other_files(folder, repo, &others));
    return refuse_other_formats(repo ? hub_id(repo) : folder, &others);
}

Status weight_files_present(const char *folder, HubRepo *repo, bool *present)
{
    const char *entry_file;
    TRY(find_entry_file(folder, repo, &entry_file));
    *present = entry_file || (repo && hub_offline_reason(repo));
    if (*present)
        return STATUS_OK;
    OtherFiles others = {0};
    TRY(find_other_files(folder, repo, &others));
    *present = others.safetensors.text[0] || others.pickle.text[0] || others.gguf.text[0];
    return STATUS_OK;
}

static Status explain_missing_weights(const char *folder, HubRepo *repo)
{
    const char *model = repo ? hub_id(repo) : folder;
    if (repo && hub_offline_reason(repo))
        return FAIL("%s: its weights are not in the cache, and %s", model, hub_offline_reason(repo));
    if (!repo && !is_folder(folder))
        return FAIL("%s: no such folder; name a model's folder", folder);

    OtherFiles others = {0};
    TRY(find_other_files(folder, repo, &others));
    TRY(refuse_other_formats(model, &others));
    if (others.safetensors.text[0])
        return FAIL("%s: it has %s, but neither " SINGLE_FILE " nor " INDEX_FILE "; add the missing file, as "
                    "transformers' save_pretrained() writes it",
                    model, others.safetensors.text);
    return FAIL("%s: it has no weights (" SINGLE_FILE " or " INDEX_FILE "); add them, or train with "
                "--from-scratch",
                model);
}

/* The tensors must be sorted. A piece may be packed. */
static Status join_tensors(WeightFiles *files)
{
    TRY(packed_join(&files->tensors));
    StoredTensor whole;
    for (int64_t i = 0; i < files->tensors.count; i++)
        if (pieces_join(&files->tensors.items[i], &files->tensors, &whole))
            ARRAY_PUSH(&files->wholes, whole);
    stored_sort(&files->wholes);
    return STATUS_OK;
}

/* Opens a file and takes the tensors that `weight_map` puts in `shard_name`: with no map, all of them. */
static Status add_shard(WeightFiles *files, const char *path, const json_t *weight_map,
                        const char *shard_name)
{
    Safetensors *shard;
    TRY(safetensors_open(path, &files->headers, &shard));
    files->shards = host_resize(files->shards, files->shard_count + 1, sizeof(Safetensors *));
    files->shards[files->shard_count++] = shard;
    for (int i = 0; i < safetensors_count(shard); i++) {
        const StoredTensor *tensor = safetensors_at(shard, i);
        if (!weight_map ||
            text_equal(json_string_value(json_object_get(weight_map, tensor->name)), shard_name))
            ARRAY_PUSH(&files->tensors, *tensor);
    }
    return STATUS_OK;
}

/* Gathers the shards' names as the keys of `shard_names`, so that all are checked before any is fetched. */
static Status list_shards(const char *index_path, json_t *weight_map, json_t *shard_names)
{
    if (json_object_size(weight_map) == 0)
        return FAIL("%s: it has no \"weight_map\" from tensors to files; copy or download it again",
                    index_path);
    const char *tensor;
    json_t *shard;
    json_object_foreach (weight_map, tensor, shard) {
        const char *name = json_string_value(shard);
        if (!name || strlen(name) != json_string_length(shard))
            return FAIL("%s: the entry for %s is not a file name; fix the index", index_path, tensor);
        if (!name_stays_inside(name))
            return FAIL("%s: the shard \"%s\" is not inside the model's folder; fix the index", index_path,
                        name);
        json_object_set_new(shard_names, name, json_null());
        if (json_object_size(shard_names) > SHARD_LIMIT)
            return FAIL("%s: it names more than the limit of %d shards; save the model in larger ones",
                        index_path, SHARD_LIMIT);
    }
    return STATUS_OK;
}

static Status add_shards(WeightFiles *files, const char *folder, HubRepo *repo, json_t *weight_map,
                         json_t *shard_names)
{
    const char *name;
    json_t *value;
    json_object_foreach (shard_names, name, value) {
        Path path = path_join(folder, name);
        if (repo)
            TRY(hub_fetch(repo, name));
        if (!is_file(path.text))
            return FAIL("%s: this shard is missing, though " INDEX_FILE " names it; copy or download it",
                        path.text);
        TRY(add_shard(files, path.text, weight_map, name));
    }
    stored_sort(&files->tensors);
    json_object_foreach (weight_map, name, value) {
        if (!weight_files_find(files, name))
            return FAIL("%s: it lacks tensor %s, which " INDEX_FILE " puts there; take the index and the "
                        "shards from the same version of the model",
                        path_join(folder, json_string_value(value)).text, name);
    }
    return STATUS_OK;
}

static Status follow_index(WeightFiles *files, const char *folder, HubRepo *repo)
{
    json_auto_t *index = NULL, *shard_names = json_object();
    TRY(json_read_object(files->path.text, &index));
    TRY(list_shards(files->path.text, json_member(index, "weight_map"), shard_names));
    return add_shards(files, folder, repo, json_member(index, "weight_map"), shard_names);
}

static WeightFiles *make_empty(const char *path)
{
    WeightFiles *files = host_zeroed(1, sizeof *files);
    files->path = path_format("%s", path);
    ARRAY_RESERVE(&files->tensors, 1); /* qsort and bsearch take no null */
    ARRAY_RESERVE(&files->wholes, 1);
    return files;
}

static Status finish_opening(Status status, WeightFiles *opened, WeightFiles **files)
{
    if (status == STATUS_OK)
        status = join_tensors(opened);
    if (status == STATUS_OK)
        *files = opened;
    else
        weight_files_close(opened);
    return status;
}

Status weight_files_open(const char *folder, HubRepo *repo, WeightFiles **files)
{
    const char *entry_file;
    TRY(find_entry_file(folder, repo, &entry_file));
    return entry_file ? weight_files_open_named(folder, repo, entry_file, files)
                      : explain_missing_weights(folder, repo);
}

Status weight_files_open_named(const char *folder, HubRepo *repo, const char *name, WeightFiles **files)
{
    if (repo)
        TRY(hub_fetch(repo, name));
    Path path = path_join(folder, name);
    if (!text_ends_with(name, ".json"))
        return weight_files_open_one(path.text, files);
    WeightFiles *opened = make_empty(path.text);
    return finish_opening(follow_index(opened, folder, repo), opened, files);
}

Status weight_files_open_one(const char *path, WeightFiles **files)
{
    WeightFiles *opened = make_empty(path);
    Status status = add_shard(opened, path, NULL, NULL);
    stored_sort(&opened->tensors);
    return finish_opening(status, opened, files);
}

void weight_files_close(WeightFiles *files)
{
    if (!files)
        return;
    for (int i = 0; i < files->shard_count; i++)
        safetensors_close(files->shards[i]);
    for (int64_t i = 0; i < files->wholes.count; i++)
        pieces_free(&files->wholes.items[i]);
    for (int64_t i = 0; i < files->tensors.count; i++)
        packed_free(&files->tensors.items[i]);
    free(files->wholes.items);
    free(files->shards);
    free(files->tensors.items);
    free(files);
}

const StoredTensor *weight_files_find(const WeightFiles *files, const char *name)
{
    const StoredTensor *tensor = stored_find(&files->tensors, name);
    return tensor ? tensor : stored_find(&files->wholes, name);
}

int weight_files_count(const WeightFiles *files)
{
    return (int)files->tensors.count;
}

const StoredTensor *weight_files_at(const WeightFiles *files, int index)
{
    assert(index >= 0 && index < files->tensors.count);
    return &files->tensors.items[index];
}

const char *weight_files_path(const WeightFiles *files)
{
    return files->path.text;
}

const char *weight_files_metadata(const WeightFiles *files, const char *key)
{
    return files->shard_count ? safetensors_metadata(files->shards[0], key) : NULL;
}

enum { SAMPLES = 16, SAMPLE_ELEMENTS = 1024 }; /* adapters and checkpoints hold values that depend on these */

Status tensor_fingerprint(const StoredTensor *tensor, uint32_t *fingerprint)
{
    int64_t elements = stored_elements(tensor);
    int64_t stride = MAX(divide_up(elements, SAMPLES), SAMPLE_ELEMENTS);
    *fingerprint = 0;
    for (int64_t first = 0; first < elements; first += stride) {
        uint64_t sample[SAMPLE_ELEMENTS];
        int64_t count = MIN(SAMPLE_ELEMENTS, elements - first);
        TRY(stored_read(tensor, first, count, sample));
        *fingerprint = checksum_add(*fingerprint, sample, dtype_bytes(tensor->dtype, count));
    }
    return STATUS_OK;
}

Status weights_fingerprint(const WeightFiles *files, uint32_t *fingerprint)
{
    *fingerprint = 0;
    for (int i = 0; i < weight_files_count(files); i++) {
        const StoredTensor *tensor = weight_files_at(files, i);
        uint32_t own = 0;
        if (tensor->dtype == DTYPE_F32 || tensor->dtype == DTYPE_F16 || tensor->dtype == DTYPE_BF16)
            TRY(tensor_fingerprint(tensor, &own));
        *fingerprint += own;
    }
    return STATUS_OK;
}
