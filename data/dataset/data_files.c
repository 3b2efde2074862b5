#include "data/dataset/data_files.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "data/dataset/file_names.h"
#include "data/dataset/limits.h"
#include "data/dataset/name_list.h"
#include "data/dataset/text_stream.h"
#include "data/image/listing.h"

/* The search of one folder that the user named. */
typedef struct {
    const char *top;
    int64_t *names_met; /* in the whole dataset */
    json_t *seen; /* the folders and files so far, by device and inode, since links lead to some twice */
    bool is_also_result; /* the top folder holds a model or a run, as it does if it is --out too */
    PathList found;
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

static bool comes_first_time(json_t *seen, const struct stat *info)
{
    char key[48] = "";
    text_append(key, sizeof key, "%llx:%llx", (unsigned long long)info->st_dev,
                (unsigned long long)info->st_ino);
    return !json_object_get(seen, key) && json_object_set_new(seen, key, json_null()) == 0;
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

static Status search_folder(Search *search, const char *folder, int depth);

/* A broken link with a data file's name is kept, so that opening it says what is missing. */
static Status visit(Search *search, const char *path, int depth)
{
    struct stat info;
    bool exists = stat(path, &info) == 0, is_new = !exists || comes_first_time(search->seen, &info);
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
        path_list_add(&search->found, path);
    }
    return STATUS_OK;
}

static Status search_folder(Search *search, const char *folder, int depth)
{
    if (depth > FOLDER_DEPTH_LIMIT)
        return FAIL("%s: its folders go deeper than the limit of %d; name one further down", search->top,
                    FOLDER_DEPTH_LIMIT);
    Listing listing = {folder, .page = FILE_LIMIT + 1};
    Status status = STATUS_OK;
    for (const char *name; status == STATUS_OK && (name = listing_next(&listing));) {
        char *path = text_format("%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
        status = count_name(search->names_met, search->top);
        if (status == STATUS_OK)
            status = visit(search, path, depth);
        free(path);
    }
    return listing_close(&listing, status);
}

static bool sounds_held_out(const char *name)
{
    static const char *const words[] = {"test", "val", "valid", "validation", "dev", "eval"};
    for (int i = 0; i < COUNT_OF(words); i++)
        if (has_word(name, words[i]))
            return true;
    return false;
}

/* Plain text beside records is far more often a remark on them than more data. */
static Status take_found(Search *search, const Reporter *reporter, PathList *files)
{
    bool has_records = false, has_training_part = false;
    for (int64_t i = 0; i < search->found.count; i++)
        has_records |= format_by_name(search->found.items[i]) != FORMAT_TEXT;
    NameList taken = {0}, held_out = {0};
    for (int64_t i = 0; i < search->found.count; i++) {
        const char *path = search->found.items[i], *name = below_top(search, path);
        if (has_records && format_by_name(path) == FORMAT_TEXT) {
            pass_over(search, path);
            continue;
        }
        path_list_add(files, path);
        name_list_add(&taken, name);
        has_training_part |= has_word(name, "train");
        if (sounds_held_out(name))
            name_list_add(&held_out, name);
    }
    const NameList *passed = &search->passed_over;
    if (taken.count == 0)
        return FAIL(
            "%s: this folder has no file of text, JSON, CSV or TSV%s%s; give one that has, or name the "
            "file itself",
            search->top, passed->count ? ", only " : "", passed->text);
    report_note(reporter, "%s: reading %d file%s: %s", search->top, taken.count, taken.count == 1 ? "" : "s",
                taken.text);
    if (passed->count)
        report_note(reporter, "%s: passing over %d more: %s; name a file itself to have it read", search->top,
                    passed->count, passed->text);
    if (has_training_part && held_out.count)
        report_note(reporter,
                    "%s: reading %s together with the training part; to keep them apart, name the files "
                    "themselves under --data and --eval-data",
                    search->top, held_out.text);
    return STATUS_OK;
}

static Status add_folder(const char *folder, int64_t *names_met, const Reporter *reporter, PathList *files)
{
    Search search = {folder, names_met, json_object(), holds_model_or_run(folder)};
    struct stat info;
    if (stat(folder, &info) == 0)
        comes_first_time(search.seen, &info);
    Status status = search_folder(&search, folder, 0);
    if (status == STATUS_OK)
        status = take_found(&search, reporter, files);
    json_decref(search.seen);
    path_list_free(&search.found);
    return status;
}

/* That can be a way to weigh a file, or a slip. */
static void note_repeats(const PathList *files, const Reporter *reporter)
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

Status find_data_files(const PathList *paths, const Reporter *reporter, PathList *files)
{
    int64_t names_met = 0;
    NameList passed_over = {0}; /* a shell's glob brings the README along */
    for (int64_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        TRY(count_name(&names_met, paths->items[0]));
        if (is_folder(path))
            TRY(add_folder(path, &names_met, reporter, files));
        else if (paths->count > 1 && is_about_data(path) && is_file(path))
            name_list_add(&passed_over, path);
        else
            path_list_add(files, path);
    }
    if (passed_over.count)
        report_note(reporter, "passing over %s, which by its name is no data; rename a file to have it read",
                    passed_over.text);
    note_repeats(files, reporter);
    return STATUS_OK;
}
