/* The labels of a folder's images, from a metadata.csv, .jsonl or .parquet. */
#include "data/examples/encoder.h"
#include "data/image/image_index.h"

bool metadata_find(const char *folder, Path *file)
{
    for (const char *const *name = NAMES("metadata.csv", "metadata.jsonl", "metadata.parquet"); *name;
         name++) {
        *file = path_join(folder, *name);
        if (is_file(file->text))
            return true;
    }
    return false;
}

/* The first of `names` that the row has, even as a null. */
static const char *find_key(json_t *row, const char *const *names)
{
    const char *key;
    json_t *value;
    for (; *names; names++)
        json_object_foreach (row, key, value)
            if (keys_match(key, *names))
                return *names;
    return NULL;
}

/* That is a failure if the user named the column of labels, and else a warning. */
static Status explain_missing_column(const Location *at, json_t *row, bool has_files, const char *given)
{
    NameList keys = {0};
    const char *key;
    json_t *value;
    json_object_foreach (row, key, value)
        name_list_add(&keys, key);
    const char *missing = given ? given : "label";
    status_describe("%s: it has no column %s, only %s", at->path,
                    quoted(has_files ? missing : "file_name").text, keys.text);
    if (given)
        return STATUS_FAILED;
    report_warning(at->reporter, "%s, so it is not used; if it holds the classes, %s", status_message(),
                   has_files ? "give --label-column" : "rename its column of files");
    return STATUS_OK;
}

static Status visit_row(const Location *at, json_t *row, const char *file_key, const char *label_key,
                        const json_t *class_names, MetadataVisit visit, void *context)
{
    const char *name = json_string_value(record_value(row, file_key));
    Path place = path_format("%s", name ? name : "");
    for (char *slash = place.text; (slash = strchr(slash, '\\'));)
        *slash = '/';
    name = place.text + (text_starts_with(place.text, "./") ? 2 : 0);
    if (!*name || !name_stays_inside(name))
        return FAIL_AT(at, "%s must be a path inside this file's folder", quoted(file_key).text);
    Cell label = cell_of(record_value(row, label_key)), split = cell_of(record_value(row, "split"));
    if ((label.text[0] == '[' && text_ends_with(label.text, "]")) ||
        (!label.is_whole && !cell_is_blank(record_value(row, label_key))))
        return FAIL_AT(at, "%s must be one class's name or number; name another with --label-column",
                       quoted(label_key).text);
    const char *class_name = text_equal(label.text, "-1") ? "" : label.text;
    TRY_AT(at, name_class(class_names, &class_name));
    Path image = path_beside(at->path, name);
    return visit(context, (MetadataRow){image.text, class_name, split.text});
}

Status metadata_read(const char *file, const DatasetOptions *options, const Reporter *reporter,
                     MetadataVisit visit, void *context, bool *labelled)
{
    DatasetOptions table = {.encoding = options->encoding,
                            .layout.header = HEADER_PRESENT,
                            .labelling.mode = LABELS_FOR_TRAINING};
    AUTO(location_release) Location at = {file, 0, reporter};
    AUTO(reader_close) RecordReader reader = {0};
    json_auto_t *row = NULL;
    TRY(reader_open(&at, read_options(&table), &reader));
    TRY(reader_next(&reader, &row));
    if (!row)
        return FAIL("%s: it has no rows; fill or remove it", file);
    const char *given = options->layout.label_column;
    const char *file_key = find_key(row, NAMES("file_name", "image_file_name"));
    const char *label_key =
        find_key(row, given ? NAMES(given) : NAMES("label", "labels", "class", "category"));
    *labelled = file_key && label_key;
    if (!*labelled)
        return explain_missing_column(&at, row, file_key != NULL, given);
    const json_t *class_names = reader.class_names ? record_value(reader.class_names, label_key) : NULL;
    while (row) {
        TRY(visit_row(&at, row, file_key, label_key, class_names, visit, context));
        TRY(reader_next(&reader, &row));
    }
    return STATUS_OK;
}
