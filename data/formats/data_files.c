#include "data/formats/data_files.h"

#include <sys/stat.h>

#include "data/formats/limits.h"
#include "data/formats/reader.h"
#include "data/formats/splits.h"

/* The choice among all the paths. */
typedef struct {
    FilePurpose purpose;
    const Reporter *reporter;
    json_t *held_out; /* files, by device and inode */
    int64_t names_met;
    NameList left_out; /* for being held out */
    StringList *files;
    bool holds_out_test; /* some folder has a test split, and none for validation */
} Chooser;

/* The search of one folder that the user named. */
typedef struct {
    const char *top;
    int64_t *names_met; /* in the whole dataset */
    json_t *seen; /* the folders and files so far, by device and inode, since links lead to some twice */
    bool is_also_result; /* the top folder holds a model or a run, as it does if it is --out too */
    StringList found;
    NameList skipped;
} Search;

/* A README, a licence, a dataset's metadata, or an office program's lock. */
static bool is_about_data(const char *path)
{
    static const char *const documents[] = {"README", "LICENSE",   "LICENCE", "COPYING",
                                            "NOTICE", "CHANGELOG", "CITATION"};
    const char *name = path_name(path);
    const RecordFormat *format = format_by_name(name);
    for (int i = 0; i < COUNT_OF(documents) && (!format || format == &TEXT_FORMAT); i++)
        if (starts_with_word(name, documents[i]))
            return true;
    return text_starts_with(name, "~$") || text_ends_with(name, ".README.md") ||
           text_is_among_any_case(name, NAMES("dataset_info.json", "dataset_infos.json", "dataset_dict.json",
                                              "state.json", "dataset-metadata.json", "croissant.json",
                                              "metadata.json", "config.json"));
}

/* What a model's or a run's folder holds in a format that data has too. */
static bool is_about_model(const char *path)
{
    return text_is_among_any_case(
        path_name(path), NAMES("adapter_config.json", "generation_config.json", "preprocessor_config.json",
                               "model.safetensors.index.json", "tokenizer.json", "tokenizer_config.json",
                               "special_tokens_map.json", "added_tokens.json", "vocab.json", "vocab.txt",
                               "merges.txt", "metrics.jsonl", "summary.json"));
}

static const char *below_top(const Search *search, const char *path)
{
    path += strlen(search->top);
    return path + (*path == '/');
}

static void skip_file(Search *search, const char *path)
{
    name_list_add(&search->skipped, below_top(search, path));
}

static Status count_name(int64_t *names_met, const char *where)
{
    if (++*names_met <= FILE_LIMIT)
        return STATUS_OK;
    return FAIL("%s: more than the limit of %d files and folders; join the files into fewer with `cat`",
                where, FILE_LIMIT);
}

/* The device and inode, which are the same under any name. Empty for a missing file. */
static Cell file_key(const char *path)
{
    struct stat info;
    Cell key = {""};
    if (stat(path, &info) == 0)
        text_append(key.text, sizeof key.text, "%llx:%llx", (unsigned long long)info.st_dev,
                    (unsigned long long)info.st_ino);
    return key;
}

/* Adds a file to a set. A missing file is always new, and is not added. */
static bool is_new_file(json_t **seen, const char *path)
{
    Cell key = file_key(path);
    return !key.text[0] || json_set_add(seen, key.text);
}

/* Whether the file is chosen, which it is unless it is held out. */
static bool take_file(Chooser *c, const char *path)
{
    bool is_held_out = json_object_get(c->held_out, file_key(path).text);
    if (is_held_out)
        name_list_add(&c->left_out, path);
    else
        string_list_add(c->files, path);
    return !is_held_out;
}

/* Such as an --out inside the data's folder, whose metrics.jsonl is no data. */
static bool holds_model_or_run(const char *folder)
{
    static const char *const signs[] = {"adapter_config.json", "tokenizer_config.json", "model.safetensors",
                                        "metrics.jsonl"};
    for (int i = 0; i < COUNT_OF(signs); i++)
        if (is_file(path_join(folder, signs[i]).text))
            return true;
    return false;
}

/* Whether the file has been unpacked or converted, into one of the same name beside it. */
static bool has_plain_copy(const char *path)
{
    static const char *const endings[] = {"", ".jsonl", ".json", ".csv", ".tsv", ".jsonl.gz"};
    bool may_be_converted = !format_by_name(path)->next || format_by_name(path) == &PARQUET_FORMAT;
    if (!may_be_converted && !text_ends_with(path, ".gz"))
        return false;
    for (int i = 0; i < (may_be_converted ? COUNT_OF(endings) : 1); i++)
        if (is_file(path_format("%.*s%s", (int)(strrchr(path, '.') - path), path, endings[i]).text))
            return true;
    return false;
}

/* Such a link yields to the file itself, whose name tells its split. */
static bool links_to_data_within(const Search *search, const char *path)
{
    struct stat info;
    if (lstat(path, &info) != 0 || !S_ISLNK(info.st_mode) || !is_file(path))
        return false;
    Path top = path_join(path_resolved(search->top).text, ""), target = path_resolved(path);
    return text_starts_with(target.text, top.text) && !strstr(target.text + strlen(top.text) - 1, "/.") &&
           format_by_name(target.text);
}

static Status search_folder(Search *search, const char *folder, int depth);

/* A broken link with a data file's name is kept, so that opening it says what is missing. */
static Status visit(Search *search, const char *path, int depth)
{
    struct stat info;
    bool exists = stat(path, &info) == 0;
    bool is_new = !links_to_data_within(search, path) && is_new_file(&search->seen, path);
    if (exists && is_new && S_ISDIR(info.st_mode) && !holds_model_or_run(path))
        return search_folder(search, path, depth + 1);
    const RecordFormat *format = format_by_name(path);
    bool is_trace = text_equal(path_name(path), "profile-trace.json"); /* `eval` leaves no other sign */
    if (!is_new || is_trace || (exists && !S_ISREG(info.st_mode)) || !format || is_about_data(path) ||
        has_plain_copy(path) || (depth == 0 && search->is_also_result && is_about_model(path))) {
        skip_file(search, path);
    } else if (!format->next) {
        TextStream *stream;
        TRY(text_stream_open(path, NULL, NULL, &stream)); /* which names the format, and how to convert it */
        text_stream_close(stream);
        skip_file(search, path);
    } else {
        string_list_add(&search->found, path);
    }
    return STATUS_OK;
}

static Status search_folder(Search *search, const char *folder, int depth)
{
    if (depth > FOLDER_DEPTH_LIMIT)
        return FAIL("%s: its folders go deeper than the limit of %d; name one further down", search->top,
                    FOLDER_DEPTH_LIMIT);
    AUTO(listing_close) FolderListing listing = {folder, .page = FILE_LIMIT + 1};
    for (const char *name; (name = listing_next(&listing));) {
        TRY(count_name(search->names_met, search->top));
        AUTO_FREE char *path = text_format("%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
        TRY(visit(search, path, depth));
    }
    return listing.status;
}

/* Plain text beside records is far more often a note about them than more data. */
static void skip_notes(Search *search)
{
    StringList *found = &search->found;
    bool has_records = false;
    for (int64_t i = 0; i < found->count; i++)
        has_records |= format_by_name(found->items[i]) != &TEXT_FORMAT;
    int64_t kept = 0;
    for (int64_t i = 0; i < found->count; i++) {
        if (has_records && format_by_name(found->items[i]) == &TEXT_FORMAT) {
            skip_file(search, found->items[i]);
            free(found->items[i]);
        } else {
            found->items[kept++] = found->items[i];
        }
    }
    found->count = kept;
}

typedef struct {
    bool by_any_word;   /* only beside a training split, since "blood-test.txt" is no test split */
    DataSplit held_out; /* the one to evaluate on; SPLIT_NONE if there is none, or nothing else */
} Splits;

static Splits find_splits(const Search *search)
{
    Splits splits = {0};
    for (int64_t i = 0; i < search->found.count; i++)
        splits.by_any_word |= split_by_name(below_top(search, search->found.items[i]), true) == SPLIT_TRAIN ||
                              is_held_out_twin(search->found.items[i]);
    bool has[SPLIT_TEST + 1] = {0};
    for (int64_t i = 0; i < search->found.count; i++)
        has[split_by_name(below_top(search, search->found.items[i]), splits.by_any_word)] = true;
    if (has[SPLIT_NONE] || has[SPLIT_TRAIN])
        splits.held_out = has[SPLIT_VALIDATION] ? SPLIT_VALIDATION
                          : has[SPLIT_TEST]     ? SPLIT_TEST
                                                : SPLIT_NONE;
    return splits;
}

static bool serves(FilePurpose purpose, Splits splits, const char *name)
{
    if (purpose == FILES_ALL || splits.held_out == SPLIT_NONE)
        return purpose != FILES_HELD_OUT;
    DataSplit split = split_by_name(name, splits.by_any_word);
    return purpose == FILES_TO_TRAIN ? split <= SPLIT_TRAIN : split == splits.held_out;
}

static Status take_found(const Search *search, Chooser *c)
{
    const NameList *skipped = &search->skipped;
    if (search->found.count == 0)
        return FAIL("%s: this folder has no file of text, JSON, Parquet, CSV or TSV%s%s; give one that has, "
                    "or name the "
                    "file itself",
                    search->top, skipped->count ? ", only " : "", skipped->text);
    Splits splits = find_splits(search);
    c->holds_out_test |= splits.held_out == SPLIT_TEST;
    NameList taken = {0}, other_splits = {0};
    for (int64_t i = 0; i < search->found.count; i++) {
        const char *path = search->found.items[i], *name = below_top(search, path);
        if (!serves(c->purpose, splits, name))
            name_list_add(&other_splits, name);
        else if (take_file(c, path))
            name_list_add(&taken, name);
    }
    if (taken.count)
        report_note(c->reporter, "%s: reading %d %sfile%s: %s", search->top, taken.count,
                    other_splits.count && c->purpose != FILES_TO_TRAIN ? "held-out " : "",
                    PLURAL(taken.count), taken.text);
    if (skipped->count && c->purpose != FILES_HELD_OUT)
        report_note(c->reporter, "%s: passing over %d more: %s; name a file itself to have it read",
                    search->top, skipped->count, skipped->text);
    if (other_splits.count && c->purpose == FILES_TO_TRAIN)
        report_note(c->reporter, "%s: keeping %s out of training, as held-out data", search->top,
                    other_splits.text);
    return STATUS_OK;
}

static Status add_folder(Chooser *c, const char *folder)
{
    Search search = {folder, &c->names_met, .is_also_result = holds_model_or_run(folder)};
    is_new_file(&search.seen, folder);
    Status status = search_folder(&search, folder, 0);
    skip_notes(&search);
    if (status == STATUS_OK)
        status = take_found(&search, c);
    json_decref(search.seen);
    string_list_free(&search.found);
    return status;
}

/* That can be a way to weigh a file, or a slip. */
static void note_repeats(const StringList *files, const Reporter *reporter)
{
    json_auto_t *seen = NULL;
    NameList repeated = {0};
    for (int64_t i = 0; i < files->count; i++)
        if (!is_new_file(&seen, files->items[i]))
            name_list_add(&repeated, files->items[i]);
    if (repeated.count)
        report_note(reporter, "reading %s again, since it is named more than once", repeated.text);
}

/* The user may mean to train on every split, or a shell's glob may have named them. */
static void warn_of_named_splits(const StringList *files, const Reporter *reporter)
{
    NameList held_out = {0};
    bool has_training_split = false;
    for (int64_t i = 0; i < files->count; i++) {
        DataSplit split = split_by_name(path_name(files->items[i]), true);
        has_training_split |= split == SPLIT_TRAIN || (files->count > 1 && is_held_out_twin(files->items[i]));
        if (split > SPLIT_TRAIN)
            name_list_add(&held_out, files->items[i]);
    }
    if (has_training_split && held_out.count)
        report_warning(reporter,
                       "training on %s, which by its name is held-out data; if that is not meant, leave it "
                       "out of --data, or give only the folder",
                       held_out.text);
}

static Status add_paths(Chooser *c, const StringList *paths)
{
    NameList skipped = {0}; /* a shell's glob brings the README along */
    for (int64_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        TRY(count_name(&c->names_met, paths->items[0]));
        if (is_folder(path))
            TRY(add_folder(c, path));
        else if (c->purpose == FILES_HELD_OUT)
            continue;
        else if (paths->count > 1 && is_about_data(path) && is_file(path))
            name_list_add(&skipped, path);
        else
            take_file(c, path);
    }
    if (skipped.count)
        report_note(c->reporter,
                    "passing over %s, which by its name is not data; rename a file to have it read",
                    skipped.text);
    if (c->left_out.count)
        report_note(c->reporter, "keeping %s out of training, as held-out data", c->left_out.text);
    if (c->purpose == FILES_TO_TRAIN)
        warn_of_named_splits(c->files, c->reporter);
    note_repeats(c->files, c->reporter);
    return STATUS_OK;
}

static Status choose(const StringList *paths, FileChoice choice, const Reporter *reporter, StringList *files)
{
    json_auto_t *held_out = NULL;
    for (int64_t i = 0; choice.held_out && i < choice.held_out->count; i++)
        is_new_file(&held_out, choice.held_out->items[i]);
    return add_paths(&(Chooser){choice.purpose, reporter, held_out, .files = files}, paths);
}

Status choose_data_files(const StringList *paths, FileChoice choice, const Reporter *reporter,
                         StringList *files)
{
    AUTO(string_list_free) StringList others = {0};
    if (choice.held_out && choice.held_out->count && choose(paths, choice, NULL, &others) == STATUS_OK &&
        !others.count)
        choice.held_out = NULL;
    return choose(paths, choice, reporter, files);
}

Status find_data_files(const StringList *paths, const Reporter *reporter, StringList *files)
{
    return choose(paths, (FileChoice){FILES_ALL}, reporter, files);
}

bool data_files_hold_out_test(const StringList *paths)
{
    AUTO(string_list_free) StringList files = {0};
    Chooser chooser = {FILES_HELD_OUT, .files = &files};
    return add_paths(&chooser, paths) == STATUS_OK && chooser.holds_out_test;
}

bool data_files_have_held_out(const StringList *paths)
{
    AUTO(string_list_free) StringList files = {0};
    return choose(paths, (FileChoice){FILES_HELD_OUT}, NULL, &files) == STATUS_OK && files.count > 0;
}
