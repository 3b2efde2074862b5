#include "data/image/metadata.h"

#include <stdlib.h>

#include "data/dataset/json_records.h"
#include "data/dataset/table_records.h"
#include "data/formats/records.h"
#include "data/string_list.h"

typedef struct {
    Intake intake; /* for the file and the line of a message */
    TableRecords table;
    JsonRecords json; /* in use if it has a stream */
    const char *file_key, *label_key;
} Rows;

bool metadata_find(const char *folder, Path *file)
{
    static const char *const names[] = {"metadata.csv", "metadata.jsonl", "metadata.parquet"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        *file = path_join(folder, names[i]);
        if (is_file(file->text))
            return true;
    }
    return false;
}

static Status next_row(Rows *rows, json_t **row)
{
    if (!rows->json.stream)
        return table_records_next(&rows->table, &rows->intake, row);
    TRY(json_records_next(&rows->json, row));
    rows->intake.line = rows->json.line;
    return STATUS_OK;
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

static Status choose_keys(Rows *rows, json_t *first)
{
    static const char *const files[] = {"file_name", "image_file_name", NULL};
    static const char *const labels[] = {"label", "labels", "class", "category", NULL};
    const Intake *intake = &rows->intake;
    const char *given = intake->options->layout.label_column, *key;
    rows->file_key = find_key(first, files);
    rows->label_key = rows->file_key ? find_key(first, given ? (const char *[]){given, NULL} : labels) : NULL;
    if (rows->label_key)
        return STATUS_OK;
    NameList keys = {0};
    json_t *value;
    json_object_foreach (first, key, value)
        name_list_add(&keys, key);
    status_describe("%s: it has no column %s, only %s", intake->path,
                    quoted(!rows->file_key ? files[0]
                           : given         ? given
                                           : labels[0])
                        .text,
                    keys.text);
    if (given)
        return STATUS_FAILED;
    report_warning(intake->reporter, "%s, so it is not used; if it holds the classes, %s", status_message(),
                   rows->file_key ? "give --label-column" : "rename its column of files");
    return STATUS_OK;
}

static Status visit_row(const Rows *rows, json_t *row, MetadataVisit visit, void *context)
{
    const Intake *intake = &rows->intake;
    const char *name = json_string_value(record_value(row, rows->file_key));
    Path place = path_format("%s", name ? name : "");
    for (char *at = place.text; (at = strchr(at, '\\'));)
        *at = '/';
    name = place.text + (text_starts_with(place.text, "./") ? 2 : 0);
    if (!*name || !name_stays_inside(name))
        return REFUSE(intake, "%s must be a path inside this file's folder", quoted(rows->file_key).text);
    Cell label = cell_of(record_value(row, rows->label_key)), split = cell_of(record_value(row, "split"));
    if ((label.text[0] == '[' && text_ends_with(label.text, "]")) ||
        (!label.is_whole && !cell_is_blank(record_value(row, rows->label_key))))
        return REFUSE(intake, "%s must be one class's name or number; name another with --label-column",
                      quoted(rows->label_key).text);
    Path image = path_format("%.*s%s", (int)(path_name(intake->path) - intake->path), intake->path, name);
    return visit(context,
                 (MetadataRow){image.text, text_equal(label.text, "-1") ? "" : label.text, split.text});
}

static Status visit_rows(Rows *rows, MetadataVisit visit, void *context)
{
    json_t *row;
    TRY(next_row(rows, &row));
    Status status =
        row ? choose_keys(rows, row) : FAIL("%s: it has no rows; fill or remove it", rows->intake.path);
    while (status == STATUS_OK && row && rows->label_key) {
        status = visit_row(rows, row, visit, context);
        json_decref(row);
        row = NULL;
        if (status == STATUS_OK)
            status = next_row(rows, &row);
    }
    json_decref(row);
    return status;
}

Status metadata_read(const char *file, const DatasetOptions *options, const Reporter *reporter,
                     MetadataVisit visit, void *context, bool *labelled)
{
    if (text_ends_with(file, ".parquet"))
        return FAIL("%s: heft does not read Parquet; save it as metadata.csv, or remove it", file);
    TextStream *stream;
    TRY(text_stream_open(file, options->encoding, reporter, &stream));
    Rows rows = {{file, options, reporter}};
    Status status = STATUS_OK;
    if (text_ends_with(file, ".csv"))
        status = table_records_start(&rows.table, stream, &(FileLayout){.header = HEADER_PRESENT});
    else
        rows.json.stream = stream;
    if (status == STATUS_OK)
        status = visit_rows(&rows, visit, context);
    *labelled = rows.label_key != NULL;
    table_records_release(&rows.table);
    json_records_release(&rows.json);
    text_stream_close(stream);
    return status;
}
