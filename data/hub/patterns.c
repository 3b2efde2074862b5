#include "data/hub/patterns.h"

#include <fnmatch.h>

#define GAP "[-._ 0-9]"
#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"
#define SHARD "-" DIGITS "-of-" DIGITS "*.*"

static FileKind extension_kind(const char *extension)
{
    static const char *const extensions[KIND_COUNT][20] = {
        [KIND_PARQUET] = {"parquet"},
        [KIND_JSON] = {"jsonl", "json", "ndjson"},
        [KIND_CSV] = {"csv", "tsv"},
        [KIND_TEXT] = {"txt"},
        [KIND_IMAGE] = {"jpg", "jpeg", "png", "webp", "bmp", "gif", "ppm", "pgm", "tif", "tiff"},
        [KIND_OTHER] = {"arrow", "zip", "tar", "xml", "h5", "hdf5", "lance", "conll", "conllu", "pdf", "wav",
                        "mp3", "flac", "ogg", "opus", "mp4"}};
    for (FileKind kind = KIND_PARQUET; kind < KIND_COUNT; kind++)
        if (text_is_among_any_case(extension, extensions[kind]))
            return kind;
    return KIND_NONE;
}

FileKind file_kind(const char *name)
{
    FileKind kind = KIND_NONE;
    for (const char *dot = strchr(path_name(name), '.'); dot; dot = strchr(dot + 1, '.')) {
        FileKind said = extension_kind(path_format("%.*s", (int)strcspn(dot + 1, "."), dot + 1).text);
        kind = said == KIND_NONE ? kind : said;
    }
    return kind;
}

/* The part of a path that follows the first, or null. */
static const char *next_part(const char *path)
{
    const char *slash = strchr(path, '/');
    return slash ? slash + 1 : NULL;
}

static bool first_parts_match(const char *pattern, const char *name)
{
    char *glob = text_copy(pattern), *part = text_copy(name);
    glob[strcspn(glob, "/")] = part[strcspn(part, "/")] = '\0';
    bool matches = fnmatch(glob, part, FNM_NOESCAPE) == 0;
    free(glob);
    free(part);
    return matches;
}

/* After a mismatch, the last ** takes one more folder. */
static bool glob_matches(const char *pattern, const char *name)
{
    const char *after_stars = NULL, *taken = NULL;
    while (name) {
        if (text_equal(pattern, "**"))
            return true;
        if (pattern && text_starts_with(pattern, "**/")) {
            pattern = after_stars = next_part(pattern);
            taken = name;
        } else if (pattern && first_parts_match(pattern, name)) {
            pattern = next_part(pattern);
            name = next_part(name);
        } else if (after_stars) {
            pattern = after_stars;
            name = taken = next_part(taken);
        } else {
            return false;
        }
    }
    return !pattern;
}

static int count_parts(const char *path, const char *prefix, bool folders_only)
{
    int count = 0;
    for (; path; path = next_part(path))
        count += text_starts_with(path, prefix) && (!folders_only || next_part(path));
    return count;
}

bool pattern_matches(const char *pattern, const char *name)
{
    bool is_metadata =
        text_is_among(path_name(name), NAMES("config.json", "dataset_info.json", "dataset_infos.json",
                                             "dataset_dict.json", "dummy_data.zip"));
    return glob_matches(pattern, name) && (!is_metadata || text_equal(path_name(pattern), path_name(name))) &&
           count_parts(pattern, ".", false) == count_parts(name, ".", false) &&
           count_parts(pattern, "__", true) == count_parts(name, "__", true);
}

Path pattern_within(const char *folder, const char *pattern)
{
    Path joined = path_format("%s/%s", folder, pattern), plain = {""};
    for (char *rest = joined.text; rest;) {
        const char *part = strsep(&rest, "/");
        if (*part && !text_equal(part, "."))
            text_append(plain.text, sizeof plain.text, "%s%s", plain.text[0] ? "/" : "", part);
    }
    return plain;
}

/* Gives the split the pattern if any file matches it. */
static void try_pattern(json_t *splits, const char *split, const StringList *names, const char *pattern)
{
    for (int64_t i = 0; i < names->count; i++) {
        if (!pattern_matches(pattern, names->items[i]))
            continue;
        if (!json_object_get(splits, split))
            json_object_set_new(splits, split, json_array());
        json_array_append_new(json_object_get(splits, split), json_text(pattern));
        return;
    }
}

/* As in data/train-00000-of-00002.parquet, where a split may have any name. */
static void add_sharded(json_t *splits, const StringList *names, const char *folder)
{
    Path any = pattern_within(folder, "data/*" SHARD);
    for (int64_t i = 0; i < names->count; i++) {
        if (!pattern_matches(any.text, names->items[i]))
            continue;
        const char *name = path_name(names->items[i]), *end = name;
        while (fnmatch(SHARD, end, 0) != 0)
            end++;
        Path split = path_format("%.*s", (int)(end - name), name);
        Path pattern = pattern_within(folder, path_format("data/%s" SHARD, split.text).text);
        json_object_set_new(splits, split.text, json_pack("[o]", json_text(pattern.text)));
    }
}

/* `endings` are what may follow a split's word, which starts a name or follows a gap. */
static void add_by_words(json_t *splits, const StringList *names, const char *folder,
                         const char *const *endings)
{
    static const char *const words[][5] = {{"train", "training"},
                                           {"validation", "valid", "dev", "val"},
                                           {"test", "testing", "eval", "evaluation"}};
    static const char *const starts[] = {"**/", "**/*" GAP};
    for (int split = 0; split < COUNT_OF(words); split++)
        for (const char *const *word = words[split]; *word; word++)
            for (int start = 0; start < COUNT_OF(starts); start++)
                for (const char *const *ending = endings; *ending; ending++) {
                    Path pattern = path_format("%s%s%s", starts[start], *word, *ending);
                    try_pattern(splits, words[split][0], names, pattern_within(folder, pattern.text).text);
                }
}

json_t *default_patterns(const StringList *names, const char *folder)
{
    json_t *splits = json_object();
    add_sharded(splits, names, folder);
    if (json_object_size(splits) == 0)
        add_by_words(splits, names, folder, NAMES("/**", GAP "*/**"));
    if (json_object_size(splits) == 0)
        add_by_words(splits, names, folder, NAMES(GAP "*"));
    if (json_object_size(splits) == 0)
        try_pattern(splits, "train", names, pattern_within(folder, "**").text);
    return splits;
}

static bool labels_images(const char *name)
{
    return text_is_among(path_name(name), NAMES("metadata.csv", "metadata.jsonl", "metadata.parquet"));
}

FileKind keep_common_kind(StringList *names)
{
    int64_t votes[KIND_COUNT] = {0}, kept = 0;
    for (int64_t i = 0; i < names->count; i++) /* any other file outvotes all the metadata */
        votes[file_kind(names->items[i])] += labels_images(names->items[i]) ? 1 : names->count;
    FileKind common = KIND_NONE;
    for (FileKind kind = KIND_PARQUET; kind < KIND_COUNT; kind++)
        common = votes[kind] > votes[common] ? kind : common;
    for (int64_t i = 0; i < names->count; i++) {
        char *name = names->items[i];
        if (file_kind(name) == common || (common == KIND_IMAGE && labels_images(name)))
            names->items[kept++] = name;
        else
            free(name);
    }
    names->count = kept;
    return common;
}
