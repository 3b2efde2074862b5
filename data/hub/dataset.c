#include "data/hub/dataset.h"

#include <sys/stat.h>

#include "data/formats/limits.h"
#include "data/formats/reader.h"
#include "data/hub/card.h"
#include "data/hub/patterns.h"
#include "engine/base/suggest.h"

#define DEFAULT_SUBSET "default"

struct HubDataset {
    HubRepo *repo;
    const Reporter *reporter;
    StringList names; /* of its data files, in order */
    json_t *card;
    json_t *subsets;    /* each one's entry in the card's `configs`, by name */
    const char *subset; /* the chosen one, a key of those */
    json_t *splits;     /* its lists of patterns, by name */
};

bool names_hub_dataset(const char *path)
{
    struct stat info;
    return strchr(path, '/') && hub_is_repo_id(path) && !format_by_name(path) && lstat(path, &info) != 0;
}

bool any_names_hub_dataset(const StringList *paths)
{
    for (int64_t i = 0; i < paths->count; i++)
        if (names_hub_dataset(paths->items[i]))
            return true;
    return false;
}

static const char *text_member(const json_t *object, const char *key)
{
    return json_string_value(json_member(object, key));
}

static NameList keys_of(json_t *object)
{
    NameList keys = {0};
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        name_list_add(&keys, key);
    return keys;
}

/* ---- Opening ---- */

/* The name may as well be a mistyped path. */
static Status explain_absence(const char *id)
{
    Path folder = path_parent(id);
    AUTO(string_list_free) StringList names = {0};
    AUTO_FREE char *hub_says = text_copy(status_message());
    AUTO(listing_close) FolderListing listing = {folder.text};
    Suggestion suggestion = {path_name(id)};
    for (const char *name; (name = listing_next(&listing));) {
        string_list_add(&names, name);
        suggest(&suggestion, names.items[names.count - 1]);
    }
    if (suggestion.best)
        return FAIL("%s: no such file or folder; did you mean %s/%s?\nAs a Hub dataset, %s", id, folder.text,
                    suggestion.best, hub_says);
    return FAIL("%s (there is no such file or folder either)", hub_says);
}

static Status refuse_card(const HubDataset *d, const char *problem)
{
    return FAIL("%s: in its README.md, %s; " DOWNLOAD_BY_HAND, hub_id(d->repo), problem);
}

static Status read_subsets(HubDataset *d)
{
    json_t *configs = json_member(d->card, "configs");
    if (configs && !json_is_array(configs))
        return refuse_card(d, "`configs` is not a list");
    for (size_t i = 0; i < json_array_size(configs); i++) {
        json_t *config = json_array_get(configs, i);
        if (json_object_set(d->subsets, text_member(config, "config_name"), config) != 0)
            return refuse_card(d, "an entry of `configs` has no `config_name`");
    }
    if (json_object_size(d->subsets) == 0)
        json_object_set_new(d->subsets, DEFAULT_SUBSET, json_object());
    return STATUS_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

Status hub_dataset_open(const char *id, const char *revision, const Reporter *reporter, HubDataset **dataset)
{
    HubDataset *d = *dataset = host_zeroed(1, sizeof *d);
    *d = (HubDataset){.reporter = reporter, .card = json_object(), .subsets = json_object()};
    if (hub_open_dataset(id, revision, reporter, &d->repo) != STATUS_OK)
        return revision ? STATUS_FAILED : explain_absence(id);
    Path script = path_format("%s.py", path_name(id));
    if (hub_is_listed(d->repo, script.text))
        return FAIL("%s: it is made by a loading script, %s, which heft does not run (nor does `datasets` "
                    "since 4.0); choose a copy in Parquet, JSON or CSV, or save it with an older `datasets` "
                    "and give the file",
                    id, script.text);
    for (int i = 0; hub_listed_name(d->repo, i); i++)
        if (file_kind(hub_listed_name(d->repo, i)) != KIND_NONE)
            string_list_add(&d->names, hub_listed_name(d->repo, i));
    if (d->names.count > 0)
        qsort(d->names.items, d->names.count, sizeof *d->names.items, compare_names);
    TRY(card_read(d->repo, d->card));
    return read_subsets(d);
}

void hub_dataset_close(HubDataset *d)
{
    hub_close(d->repo);
    string_list_free(&d->names);
    json_decref(d->card);
    json_decref(d->subsets);
    json_decref(d->splits);
    free(d);
}

const HubRepo *hub_dataset_repo(const HubDataset *d)
{
    return d->repo;
}

/* ---- Subsets ---- */

bool hub_dataset_has_subset(const HubDataset *d, const char *subset)
{
    return subset && json_object_get(d->subsets, subset);
}

/* Null if there is none, or several. */
static const char *default_subset(const HubDataset *d)
{
    const char *found = NULL;
    const char *name;
    json_t *config;
    json_object_foreach (d->subsets, name, config) {
        const char *flag = text_member(config, "default");
        if (json_object_size(d->subsets) > 1 && !text_equal(name, DEFAULT_SUBSET) &&
            !(flag && text_is_among_any_case(flag, NAMES("true", "yes", "on", "1"))))
            continue;
        if (found)
            return NULL;
        found = name;
    }
    json_t *info = json_member(d->card, "dataset_info"); /* which may describe just one */
    const char *described =
        text_member(json_array_size(info) == 1 ? json_array_get(info, 0) : info, "config_name");
    return found ? found : hub_dataset_has_subset(d, described) ? described : NULL;
}

/* `paths` is a pattern, or a list of them. */
static Status add_split(HubDataset *d, const char *split, const json_t *paths, const char *folder,
                        int64_t *count)
{
    json_t *patterns = json_array();
    if (json_object_set_new(d->splits, split, patterns) != 0)
        return refuse_card(d, "an entry of `data_files` has no `split`");
    for (size_t i = 0; i < MAX(json_array_size(paths), 1); i++) {
        const char *pattern = json_string_value(json_is_array(paths) ? json_array_get(paths, i) : paths);
        if (!pattern)
            return refuse_card(d, "an entry of `data_files` has no `path`");
        if (++*count > FILE_LIMIT)
            return refuse_card(d, "`data_files` has too many paths");
        json_array_append_new(patterns, json_text(pattern_within(folder, pattern).text));
    }
    return STATUS_OK;
}

static Status read_splits(HubDataset *d, const json_t *config)
{
    const char *folder = text_member(config, "data_dir") ? text_member(config, "data_dir") : "";
    const json_t *files = json_member(config, "data_files");
    int64_t count = 0;
    json_decref(d->splits);
    d->splits = files ? json_object() : default_patterns(&d->names, folder);
    if (files && !json_is_object(json_array_get(files, 0)))
        return add_split(d, "train", files, folder, &count);
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *entry = json_array_get(files, i);
        TRY(add_split(d, text_member(entry, "split"), json_member(entry, "path"), folder, &count));
    }
    return STATUS_OK;
}

/* A card may also give arguments to `datasets`' readers. heft finds a table's separator by itself. */
static void warn_of_reader_settings(const HubDataset *d, json_t *config)
{
    NameList ignored = {0};
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value)
        if (text_is_among(key, NAMES("field", "columns", "filters", "names", "column_names", "usecols",
                                     "header", "skiprows", "quotechar", "encoding")))
            name_list_add(&ignored, key);
    if (ignored.count)
        report_warning(d->reporter,
                       "%s: its card sets %s for reading the files, which heft ignores; check the examples "
                       "with `heft data`",
                       hub_id(d->repo), ignored.text);
}

static Status refuse_empty(const HubDataset *d, const char *what)
{
    if (hub_offline_reason(d->repo))
        return FAIL("%s: %s has no data files in the cache, and %s", hub_id(d->repo), what,
                    hub_offline_reason(d->repo));
    return FAIL("%s: %s has no files of Parquet, JSON, CSV, text or images; see its page on the Hub for "
                "where its data is",
                hub_id(d->repo), what);
}

static Status refuse_subset(const HubDataset *d, const char *asked)
{
    NameList choices = keys_of(d->subsets);
    if (!asked)
        return FAIL("%s: it has %d subsets; choose one with --subset: %s", hub_id(d->repo), choices.count,
                    choices.text);
    Suggestion suggestion = {asked};
    const char *name;
    json_t *config;
    json_object_foreach (d->subsets, name, config)
        suggest(&suggestion, name);
    Path hint =
        suggestion.best ? path_format(" (did you mean %s?)", quoted(suggestion.best).text) : (Path){""};
    return FAIL("%s: it has no subset %s%s; --subset takes %s", hub_id(d->repo), quoted(asked).text,
                hint.text, choices.text);
}

Status hub_dataset_choose_subset(HubDataset *d, const char *subset)
{
    const char *name = subset ? subset : default_subset(d);
    if (!hub_dataset_has_subset(d, name))
        return refuse_subset(d, subset);
    d->subset = json_object_iter_key(json_object_iter_at(d->subsets, name));
    json_t *config = json_object_get(d->subsets, name);
    TRY(read_splits(d, config));
    warn_of_reader_settings(d, config);
    return json_object_size(d->splits) > 0 ? STATUS_OK : refuse_empty(d, "it");
}

/* ---- Splits ---- */

bool hub_dataset_has_split(const HubDataset *d, const char *split)
{
    return json_object_get(d->splits, split) != NULL;
}

NameList hub_dataset_splits(const HubDataset *d)
{
    return keys_of(d->splits);
}

const char *hub_dataset_training_split(const HubDataset *d)
{
    if (hub_dataset_has_split(d, "train"))
        return "train";
    const char *last[SPLIT_TEST + 1] = {0};
    int count[SPLIT_TEST + 1] = {0};
    const char *name;
    json_t *patterns;
    json_object_foreach (d->splits, name, patterns) {
        DataSplit split = split_by_name(name, true);
        last[split] = name;
        count[split]++;
    }
    DataSplit wanted = count[SPLIT_TRAIN] ? SPLIT_TRAIN : SPLIT_NONE;
    return count[wanted] == 1 ? last[wanted] : NULL;
}

/* What follows a split's first word: "_sft" in "train_sft", and nothing in "test". */
static const char *variant_of(const char *split)
{
    return split ? split + strcspn(split, "_.") : "";
}

const char *hub_dataset_held_out_split(const HubDataset *d, const char *training)
{
    const char *name;
    json_t *patterns;
    for (int any_variant = 0; any_variant <= 1; any_variant++)
        for (DataSplit wanted = SPLIT_VALIDATION; wanted <= SPLIT_TEST; wanted++)
            json_object_foreach (d->splits, name, patterns)
                if (split_by_name(name, true) == wanted && !text_equal(name, training) &&
                    (any_variant || text_equal(variant_of(name), variant_of(training))))
                    return name;
    return NULL;
}

/* ---- Files ---- */

/* In the order of the patterns, then of the names, and each once. */
static Status list_split(const HubDataset *d, const char *split, StringList *names)
{
    const json_t *patterns = json_object_get(d->splits, split);
    json_auto_t *seen = NULL;
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        const char *pattern = json_string_value(json_array_get(patterns, i));
        bool is_glob = strpbrk(pattern, "*?[");
        if (!is_glob && !hub_is_listed(d->repo, pattern) && !hub_offline_reason(d->repo))
            return refuse_card(
                d, path_format("`data_files` names %s, which is not among its files", quoted(pattern).text)
                       .text);
        if (!is_glob && file_kind(pattern) != KIND_NONE && json_set_add(&seen, pattern))
            string_list_add(names, pattern);
        for (int64_t j = 0; is_glob && j < d->names.count; j++)
            if (pattern_matches(pattern, d->names.items[j]) && json_set_add(&seen, d->names.items[j]))
                string_list_add(names, d->names.items[j]);
    }
    return STATUS_OK;
}

static Status check_readable(const HubDataset *d, const StringList *names)
{
    for (int64_t i = 0; i < names->count; i++) {
        const RecordFormat *format = format_by_name(names->items[i]);
        if (!format || !format->next)
            return FAIL("%s: heft does not read files like %s; save the split as JSON Lines with `datasets`, "
                        "and give that file",
                        hub_id(d->repo), quoted(names->items[i]).text);
    }
    return STATUS_OK;
}

/* Images are read as a folder, so it must hold no others. */
static Status find_image_folder(const HubDataset *d, const StringList *names, Path *folder)
{
    *folder = path_format("%s", names->items[0]);
    int64_t others = 0;
    for (int64_t i = 0; i < names->count; i++) {
        size_t shared = 0;
        for (size_t at = 0; folder->text[at] && folder->text[at] == names->items[i][at]; at++)
            shared = folder->text[at] == '/' ? at + 1 : shared;
        folder->text[shared] = '\0';
        others -= file_kind(names->items[i]) == KIND_IMAGE;
    }
    Path within = pattern_within(folder->text, "**");
    for (int64_t i = 0; i < d->names.count; i++)
        others +=
            file_kind(d->names.items[i]) == KIND_IMAGE && pattern_matches(within.text, d->names.items[i]);
    if (others > 0)
        return FAIL("%s: its splits' images share a folder; " DOWNLOAD_BY_HAND, hub_id(d->repo));
    return STATUS_OK;
}

Status hub_dataset_fetch(HubDataset *d, const char *split, StringList *paths)
{
    AUTO(string_list_free) StringList names = {0};
    TRY(list_split(d, split, &names));
    bool has_images = keep_common_kind(&names) == KIND_IMAGE;
    Path what = path_format("the split %s", quoted(split).text), folder;
    if (json_object_size(d->subsets) > 1)
        text_append(what.text, sizeof what.text, " of the subset %s", quoted(d->subset).text);
    if (names.count == 0)
        return refuse_empty(d, what.text);
    TRY(has_images ? find_image_folder(d, &names, &folder) : check_readable(d, &names));
    report_note(d->reporter, "%s: reading %s, in %lld file%s, at commit %.7s", hub_id(d->repo), what.text,
                (long long)names.count, PLURAL(names.count), hub_commit(d->repo));
    for (int64_t i = 0; i < names.count; i++) {
        TRY(hub_fetch(d->repo, names.items[i]));
        if (!has_images)
            string_list_add(paths, path_join(hub_folder(d->repo), names.items[i]).text);
    }
    if (has_images)
        string_list_add(paths, path_resolved(path_join(hub_folder(d->repo), folder.text).text).text);
    return STATUS_OK;
}
