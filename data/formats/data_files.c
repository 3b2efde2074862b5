#include "data/formats/data_files.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "data/files.h"
#include "data/formats/file_names.h"
#include "data/formats/limits.h"
#include "data/formats/text_stream.h"
#include "data/string_list.h"

/* The choice among all the paths. */
typedef struct {
    FilePurpose purpose;
    const Reporter *reporter;
    json_t *held_out; /* files, by device and inode */
    int64_t names_met;
    NameList left_out; /* for being held out */
    StringList *files;
} Chooser;

/* The search of one folder that the user named. */
typedef struct {
    const char *top;
    int64_t *names_met; /* in the whole dataset */
    json_t *seen; /* the folders and files so far, by device and inode, since links lead to some twice */
    bool is_also_result; /* the top folder holds a model or a run, as it does if it is --out too */
    StringList found;
    NameList passed_over;
} Search;

static const char *below_top(const Search *search, const char *path)
{
    path += strlen(search->top);
    return path + (*path == '/');
}

static void pass_over(Search *search, const char *path)
{
    name_list_add(&search->passed_over, below_top(search, path));
}

static Status count_name(int64_t *names_met, const char *where)
{
    if (++*names_met <= FILE_LIMIT)
        return STATUS_OK;
    return FAIL("%s: more than the limit of %d files and folders; join the files into fewer with `cat`",
                where, FILE_LIMIT);
}

typedef struct {
    char text[48];
} FileKey;

static FileKey key_of(const struct stat *info)
{
    FileKey key = {""};
    text_append(key.text, sizeof key.text, "%llx:%llx", (unsigned long long)info->st_dev,
                (unsigned long long)info->st_ino);
    return key;
}

static bool comes_first_time(json_t *seen, const struct stat *info)
{
    FileKey key = key_of(info);
    return !json_object_get(seen, key.text) && json_object_set_new(seen, key.text, json_null()) == 0;
}

/* Whether the file is chosen, which it is unless it is held out. */
static bool take_file(Chooser *c, const char *path)
{
    struct stat info;
    bool is_held_out = stat(path, &info) == 0 && json_object_get(c->held_out, key_of(&info).text);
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
    bool is_foreign = format_by_name(path) == FORMAT_FOREIGN;
    if (!is_foreign && !text_ends_with(path, ".gz"))
        return false;
    for (int i = 0; i < (is_foreign ? COUNT_OF(endings) : 1); i++)
        if (is_file(path_format("%.*s%s", (int)(strrchr(path, '.') - path), path, endings[i]).text))
            return true;
    return false;
}

/* Such a link yields to the file itself, whose name tells its part. */
static bool links_to_data_within(const Search *search, const char *path)
{
    struct stat info;
    if (lstat(path, &info) != 0 || !S_ISLNK(info.st_mode) || !is_file(path))
        return false;
    Path top = path_join(path_resolved(search->top).text, ""), target = path_resolved(path);
    return text_starts_with(target.text, top.text) && !strstr(target.text + strlen(top.text) - 1, "/.") &&
           format_by_name(target.text) != FORMAT_UNKNOWN;
}

static Status search_folder(Search *search, const char *folder, int depth);

/* A broken link with a data file's name is kept, so that opening it says what is missing. */
static Status visit(Search *search, const char *path, int depth)
{
    struct stat info;
    bool exists = stat(path, &info) == 0,
         is_new = !exists || (!links_to_data_within(search, path) && comes_first_time(search->seen, &info));
    if (exists && is_new && S_ISDIR(info.st_mode) && !holds_model_or_run(path))
        return search_folder(search, path, depth + 1);
    Format format = format_by_name(path);
    bool is_trace = text_equal(path_name(path), "profile-trace.json"); /* `eval` leaves no other sign */
    if (!is_new || is_trace || (exists && !S_ISREG(info.st_mode)) || format == FORMAT_UNKNOWN ||
        is_about_data(path) || has_plain_copy(path) ||
        (depth == 0 && search->is_also_result && is_about_model(path))) {
        pass_over(search, path);
    } else if (format == FORMAT_FOREIGN) {
        TextStream *stream;
        TRY(text_stream_open(path, NULL, NULL, &stream)); /* which names the format, and how to convert it */
        text_stream_close(stream);
        pass_over(search, path);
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

/* Plain text beside records is far more often a remark on them than more data. */
static void pass_over_remarks(Search *search)
{
    StringList *found = &search->found;
    bool has_records = false;
    for (int64_t i = 0; i < found->count; i++)
        has_records |= format_by_name(found->items[i]) != FORMAT_TEXT;
    int64_t kept = 0;
    for (int64_t i = 0; i < found->count; i++) {
        if (has_records && format_by_name(found->items[i]) == FORMAT_TEXT) {
            pass_over(search, found->items[i]);
            free(found->items[i]);
        } else {
            found->items[kept++] = found->items[i];
        }
    }
    found->count = kept;
}

typedef struct {
    bool by_any_word; /* only beside a training part, since "blood-test.txt" is no test part */
    Part held_out;    /* the one to judge on; PART_NONE if there is none, or nothing else */
} Parts;

static Parts find_parts(const Search *search)
{
    Parts parts = {0};
    for (int64_t i = 0; i < search->found.count; i++)
        parts.by_any_word |= part_by_name(below_top(search, search->found.items[i]), true) == PART_TRAINING ||
                             is_held_out_twin(search->found.items[i]);
    bool has[PART_TEST + 1] = {0};
    for (int64_t i = 0; i < search->found.count; i++)
        has[part_by_name(below_top(search, search->found.items[i]), parts.by_any_word)] = true;
    if (has[PART_NONE] || has[PART_TRAINING])
        parts.held_out = has[PART_VALIDATION] ? PART_VALIDATION : has[PART_TEST] ? PART_TEST : PART_NONE;
    return parts;
}

static bool serves(FilePurpose purpose, Parts parts, const char *name)
{
    if (purpose == FILES_ALL || parts.held_out == PART_NONE)
        return purpose != FILES_HELD_OUT;
    Part part = part_by_name(name, parts.by_any_word);
    return purpose == FILES_TO_TRAIN ? part <= PART_TRAINING : part == parts.held_out;
}

static Status take_found(const Search *search, Chooser *c)
{
    const NameList *passed = &search->passed_over;
    if (search->found.count == 0)
        return FAIL(
            "%s: this folder has no file of text, JSON, CSV or TSV%s%s; give one that has, or name the "
            "file itself",
            search->top, passed->count ? ", only " : "", passed->text);
    Parts parts = find_parts(search);
    NameList taken = {0}, other_parts = {0};
    for (int64_t i = 0; i < search->found.count; i++) {
        const char *path = search->found.items[i], *name = below_top(search, path);
        if (!serves(c->purpose, parts, name))
            name_list_add(&other_parts, name);
        else if (take_file(c, path))
            name_list_add(&taken, name);
    }
    if (taken.count)
        report_note(c->reporter, "%s: reading %d %sfile%s: %s", search->top, taken.count,
                    other_parts.count && c->purpose != FILES_TO_TRAIN ? "held-out " : "",
                    taken.count == 1 ? "" : "s", taken.text);
    if (passed->count && c->purpose != FILES_HELD_OUT)
        report_note(c->reporter, "%s: passing over %d more: %s; name a file itself to have it read",
                    search->top, passed->count, passed->text);
    if (other_parts.count && c->purpose == FILES_TO_TRAIN)
        report_note(c->reporter, "%s: keeping %s out of training, as held-out data", search->top,
                    other_parts.text);
    return STATUS_OK;
}

static Status add_folder(Chooser *c, const char *folder)
{
    Search search = {folder, &c->names_met, json_object(), holds_model_or_run(folder)};
    struct stat info;
    if (stat(folder, &info) == 0)
        comes_first_time(search.seen, &info);
    Status status = search_folder(&search, folder, 0);
    pass_over_remarks(&search);
    if (status == STATUS_OK)
        status = take_found(&search, c);
    json_decref(search.seen);
    string_list_free(&search.found);
    return status;
}

/* That can be a way to weigh a file, or a slip. */
static void note_repeats(const StringList *files, const Reporter *reporter)
{
    json_t *seen = json_object();
    NameList repeated = {0};
    struct stat info;
    for (int64_t i = 0; i < files->count; i++)
        if (stat(files->items[i], &info) == 0 && !comes_first_time(seen, &info))
            name_list_add(&repeated, files->items[i]);
    json_decref(seen);
    if (repeated.count)
        report_note(reporter, "reading %s again, since it is named more than once", repeated.text);
}

/* The user may mean to train on every part, or a shell's glob may have named them. */
static void warn_of_named_parts(const StringList *files, const Reporter *reporter)
{
    NameList held_out = {0};
    bool has_training_part = false;
    for (int64_t i = 0; i < files->count; i++) {
        Part part = part_by_name(path_name(files->items[i]), true);
        has_training_part |= part == PART_TRAINING || (files->count > 1 && is_held_out_twin(files->items[i]));
        if (part > PART_TRAINING)
            name_list_add(&held_out, files->items[i]);
    }
    if (has_training_part && held_out.count)
        report_warning(reporter,
                       "training on %s, which by its name is held-out data; if that is not meant, leave it "
                       "out of --data, or give only the folder",
                       held_out.text);
}

static Status add_paths(Chooser *c, const StringList *paths)
{
    NameList passed_over = {0}; /* a shell's glob brings the README along */
    for (int64_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        TRY(count_name(&c->names_met, paths->items[0]));
        if (is_folder(path))
            TRY(add_folder(c, path));
        else if (c->purpose == FILES_HELD_OUT)
            continue;
        else if (paths->count > 1 && is_about_data(path) && is_file(path))
            name_list_add(&passed_over, path);
        else
            take_file(c, path);
    }
    if (passed_over.count)
        report_note(c->reporter,
                    "passing over %s, which by its name is no data; rename a file to have it read",
                    passed_over.text);
    if (c->left_out.count)
        report_note(c->reporter, "keeping %s out of training, as held-out data", c->left_out.text);
    if (c->purpose == FILES_TO_TRAIN)
        warn_of_named_parts(c->files, c->reporter);
    note_repeats(c->files, c->reporter);
    return STATUS_OK;
}

static Status choose(const StringList *paths, FileChoice choice, const Reporter *reporter, StringList *files)
{
    Chooser chooser = {choice.purpose, reporter, json_object(), .files = files};
    struct stat info;
    for (int64_t i = 0; choice.held_out && i < choice.held_out->count; i++)
        if (stat(choice.held_out->items[i], &info) == 0)
            comes_first_time(chooser.held_out, &info);
    Status status = add_paths(&chooser, paths);
    json_decref(chooser.held_out);
    return status;
}

Status choose_data_files(const StringList *paths, FileChoice choice, const Reporter *reporter,
                         StringList *files)
{
    StringList others = {0};
    if (choice.held_out && choice.held_out->count && choose(paths, choice, NULL, &others) == STATUS_OK &&
        !others.count)
        choice.held_out = NULL;
    string_list_free(&others);
    return choose(paths, choice, reporter, files);
}

Status find_data_files(const StringList *paths, const Reporter *reporter, StringList *files)
{
    return choose_data_files(paths, (FileChoice){FILES_ALL}, reporter, files);
}

bool data_files_have_held_out(const StringList *paths)
{
    StringList files = {0};
    bool found =
        choose_data_files(paths, (FileChoice){FILES_HELD_OUT}, NULL, &files) == STATUS_OK && files.count > 0;
    string_list_free(&files);
    return found;
}
