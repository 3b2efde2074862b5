#include "tools/train/result/owned.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "data/files.h"
#include "data/image/preprocess.h"
#include "data/tokenizer/tokenizer.h"
#include "models/layers/lora.h"
#include "tools/report/report.h"

#define CHECKSUM_LINE "heft replaces this file only while it is unchanged: %08x"
#define CARD_LIST "<!-- heft's files: "
#define TEXT_LIMIT (16 * MIB)

bool is_result_file(const char *name)
{
    static const char *const names[] = {MODEL_CONFIG,
                                        GENERATION_CONFIG,
                                        MODEL_WEIGHTS,
                                        MODEL_WEIGHTS ".index.json",
                                        ADAPTER_CONFIG,
                                        ADAPTER_WEIGHTS,
                                        METRICS_FILE,
                                        SUMMARY_FILE,
                                        REPORT_FILE,
                                        PREPROCESS_FILE,
                                        TRACE_FILE,
                                        MORE_TEMPLATES,
                                        PROCESSOR_FILE,
                                        VIDEO_PREPROCESS_FILE,
                                        PROCESSOR_TEMPLATE_FILE};
    bool found =
        text_starts_with(name, "model-") && strstr(name, "-of-") && text_ends_with(name, ".safetensors");
    for (int i = 0; i < COUNT_OF(names); i++)
        found |= text_equal(name, names[i]);
    for (const char *const *file = TOKENIZER_FILES; *file; file++)
        found |= text_equal(name, *file);
    return found;
}

bool is_weights_file(const char *name)
{
    return is_result_file(name) && (strstr(name, ".safetensors") || text_equal(name, ADAPTER_CONFIG));
}

static Path checksum_line(Span text, const char *subject)
{
    return path_format(CHECKSUM_LINE,
                       checksum_add(checksum_add(0, text.bytes, text.size), subject, strlen(subject)));
}

Status checksummed_write(const char *path, SpanBuffer *text, const char *subject, const char *opening,
                         const char *closing)
{
    span_append_format(text, "\n");
    Path line = checksum_line(SPAN_OF_BUFFER(*text), subject);
    span_append_format(text, "%s%s%s\n", opening, line.text, closing);
    return file_write(path, text->items, text->count);
}

/* Whether the file is as checksummed_write() left it for this subject. */
static bool is_unchanged(const char *path, const char *subject)
{
    char *text;
    size_t size;
    if (!is_file(path) || file_read(path, TEXT_LIMIT, &text, &size) != STATUS_OK)
        return false;
    size_t last_line = size - (size > 0);
    while (last_line > 0 && text[last_line - 1] != '\n')
        last_line--;
    bool unchanged = strstr(text + last_line, checksum_line((Span){text, (int64_t)last_line}, subject).text);
    free(text);
    return unchanged;
}

/* The first name that is free or ours among usual, PREFIX.usual, PREFIX.2.usual and so on. */
static Path spare_name(const char *folder, const char *usual, const char *prefix,
                       bool (*is_ours)(const char *path, const char *subject), const char *subject)
{
    Path name = path_format("%s", usual);
    for (int attempt = 1;; attempt++) {
        Path path = path_join(folder, name.text);
        if (!path_exists(path.text) || (is_ours && is_ours(path.text, subject)))
            return name;
        name = attempt == 1 ? path_format("%s.%s", prefix, usual)
                            : path_format("%s.%d.%s", prefix, attempt, usual);
    }
}

Path checksummed_name(const char *folder, const char *usual, const char *subject)
{
    return spare_name(folder, usual, subject[0] ? subject : "heft", is_unchanged, subject);
}

Path unused_name(const char *folder, const char *usual, const char *prefix)
{
    return spare_name(folder, usual, prefix, NULL, NULL);
}

/* Files that heft writes apart from a result too, and what the start of each holds. */
typedef struct {
    const char *name, *first, *second;
} Mark;

static const Mark MARKS[] = {{REPORT_FILE, "<meta charset='utf-8'/>", "<title>heft: "},
                             {TRACE_FILE, "{\"traceEvents\":[", "{\"name\":\"heft\"}"},
                             {METRICS_FILE, "\"grad_norm\": ", "\"seconds\": "}};

/* All that a run writes before its first step. */
static bool is_log_of_step_0(const char *text)
{
    return text_starts_with(text, "{\"step\": 0, \"eval_loss\": ") &&
           strchr(text, '\n') == strrchr(text, '\n');
}

static const Mark *mark_of(const char *name)
{
    for (int i = 0; i < COUNT_OF(MARKS); i++)
        if (text_ends_with(name, MARKS[i].name))
            return &MARKS[i];
    return NULL;
}

static bool has_mark(const char *path, const char *usual)
{
    char head[1024] = "";
    FILE *file = file_bytes(path) > 0 ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    head[fread(head, 1, sizeof head - 1, file)] = '\0';
    fclose(file);
    const Mark *mark = mark_of(usual);
    if (text_equal(usual, METRICS_FILE) && is_log_of_step_0(head))
        return true;
    return mark && strstr(head, mark->first) && strstr(head, mark->second);
}

Path owned_name(const char *folder, const char *usual)
{
    return spare_name(folder, usual, "heft", has_mark, usual);
}

static json_t *describe(const char *path)
{
    int64_t size = is_folder(path) ? folder_bytes(path) : file_bytes(path);
    json_t *entry = json_pack("{s:I}", "bytes", (json_int_t)size);
    uint32_t checksum;
    if (!text_ends_with(path, ".safetensors") && file_checksum(path, &size, &checksum) == STATUS_OK)
        json_object_set_new(entry, "crc32", json_integer(checksum));
    return entry;
}

json_t *owned_list(const char *draft)
{
    json_t *entries = json_object();
    FolderListing listing = {draft, .lists_all = true};
    for (const char *name; (name = listing_next(&listing));)
        if (name[0] != '.' && !mark_of(name) && !text_ends_with(name, CARD_FILE))
            json_object_set_new(entries, name, describe(path_join(draft, name).text));
    listing_close(&listing);
    return entries;
}

Status owned_list_in_card(const char *draft, const char *card)
{
    Path path = path_join(draft, card);
    char *old;
    size_t size;
    TRY(file_read(path.text, TEXT_LIMIT, &old, &size));
    const char *last_line = memrchr(old, '\n', size - 1); /* which holds its checksum */
    json_t *files = owned_list(draft);
    char *list = json_dumps(files, JSON_COMPACT);
    SpanBuffer text = {0};
    span_append_format(&text, "%.*s\n" CARD_LIST "%s -->", (int)(last_line - old), old, list);
    Status status = checksummed_write(path.text, &text, "", "<!-- ", " -->");
    free(text.items);
    free(list);
    json_decref(files);
    free(old);
    return status;
}

/* A member at the top of a JSON file as heft indents them, or null. The rest is not parsed: with many classes
 * that would take more memory than the run. */
static json_t *read_member(const char *path, const char *key)
{
    char *text;
    if (file_bytes(path) == 0 || file_read(path, JSON_FILE_LIMIT, &text, NULL) != STATUS_OK)
        return NULL;
    Path lead = path_format("\n  \"%s\": ", key);
    const char *found = strstr(text, lead.text);
    json_t *member =
        found ? json_loads(found + strlen(lead.text), JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    free(text);
    return member;
}

static bool has_member(const char *path, const char *key)
{
    json_t *member = read_member(path, key);
    json_decref(member);
    return member != NULL;
}

static bool is_summary(const char *path)
{
    return has_member(path, "trainable_parameters") && has_member(path, "options");
}

static double seconds_between(struct timespec from, struct timespec to)
{
    return (double)(to.tv_sec - from.tv_sec) + (double)(to.tv_nsec - from.tv_nsec) / 1e9;
}

/* A result or an export of 0.1.0 lists no files. It left no others under a result's names, so those that a
 * user might add later are told by their contents, or by being newer than `last`, which heft wrote last. */
static bool came_with(const char *path, const char *last)
{
    const char *name = path_name(path);
    if (text_equal(name, MODEL_CONFIG))
        return has_member(path, "dtype") && has_member(path, "torch_dtype");
    if (!text_starts_with(name, "vocab.") && !text_equal(name, "merges.txt"))
        return is_result_file(name);
    struct stat file, then;
    return stat(path, &file) == 0 && stat(last, &then) == 0 &&
           seconds_between(then.st_mtim, file.st_mtim) <= 0 &&
           seconds_between(then.st_ctim, file.st_ctim) < 1;
}

/* Nothing is lost with an empty log, or with one more name for a file. */
static bool holds_nothing(const char *path)
{
    struct stat file;
    return lstat(path, &file) == 0 && !S_ISDIR(file.st_mode) &&
           (file.st_size == 0 || S_ISLNK(file.st_mode) || file.st_nlink > 1);
}

static bool is_listed(const json_t *files, const char *path)
{
    json_t *found = describe(path);
    bool listed = json_equal(json_member(files, path_name(path)), found);
    json_decref(found);
    return listed;
}

/* The list outlasts a user's edits to the card. */
static bool is_of_export(const char *folder, const char *path)
{
    Path own = path_join(folder, checksummed_name(folder, CARD_FILE, "").text);
    Path card = is_file(own.text) ? own : path_join(folder, CARD_FILE);
    char *text;
    if (file_bytes(card.text) == 0 || file_read(card.text, TEXT_LIMIT, &text, NULL) != STATUS_OK)
        return false;
    const char *list = strstr(text, CARD_LIST);
    json_t *files = list ? json_loads(list + strlen(CARD_LIST), JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    bool owned = list ? is_listed(files, path)
                      : is_file(own.text) && strstr(text, "\nheft export ") && came_with(path, card.text);
    json_decref(files);
    free(text);
    return owned;
}

bool owned_file(const char *folder, const char *summary_path, const char *name)
{
    Path path = path_join(folder, name);
    if (mark_of(name))
        return has_mark(path.text, name) || (text_equal(name, METRICS_FILE) && holds_nothing(path.text));
    if (text_equal(name, SUMMARY_FILE))
        return is_summary(path.text);
    if (!is_summary(summary_path))
        return is_of_export(folder, path.text);
    json_t *files = read_member(summary_path, "files");
    bool owned = files ? is_listed(files, path.text) : came_with(path.text, summary_path);
    json_decref(files);
    return owned;
}
