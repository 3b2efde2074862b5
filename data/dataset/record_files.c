#include "data/dataset/record_files.h"

#include <stdlib.h>

#include "data/dataset/json_records.h"
#include "data/dataset/labelled_examples.h"
#include "data/dataset/record_kinds.h"
#include "data/dataset/record_marks.h"
#include "data/dataset/table_records.h"
#include "data/formats/records.h"
#include "data/string_list.h"
#include "data/tokenizer/part.h"

/* A file being read. The first records are held back until the columns have been chosen from them. */
typedef struct {
    Intake *intake;
    JsonRecords *json; /* one of these two is set */
    TableRecords *table;

    json_t *sample;
    ARRAY(int64_t) sample_lines;
    Columns columns;
} Reader;

static Status next_record(const Reader *reader, json_t **record)
{
    if (reader->table)
        return table_records_next(reader->table, reader->intake, record);
    TRY(json_records_next(reader->json, record));
    reader->intake->line = reader->json->line;
    if (reader->json->has_half_character)
        intake_warn(reader->intake, REMARK_HALF_CHARACTER, HALF_CHARACTER_WARNING);
    return STATUS_OK;
}

static Status take_sample(Reader *reader)
{
    for (int64_t bytes = 0; reader->sample_lines.count < SAMPLE_RECORDS && bytes < SAMPLE_BYTES;) {
        json_t *record;
        TRY(next_record(reader, &record));
        if (!record)
            break;
        bytes += (int64_t)json_dumpb(record, NULL, 0, JSON_COMPACT);
        json_array_append_new(reader->sample, record);
        ARRAY_PUSH(&reader->sample_lines, reader->intake->line);
    }
    return STATUS_OK;
}

static void note_choices(const Reader *reader)
{
    const Columns *columns = &reader->columns;
    char text[sizeof reader->intake->layout] = "";
    if (reader->table)
        text_append(text, sizeof text, "%s", reader->table->shape);
    if (columns->text)
        text_append(text, sizeof text, "%stext from %s", text[0] ? "; " : "", quoted(columns->text).text);
    if (columns->pair)
        text_append(text, sizeof text, " and %s", quoted(columns->pair).text);
    if (columns->label)
        text_append(text, sizeof text, "%slabels from %s", text[0] ? ", " : "", quoted(columns->label).text);
    Intake *intake = reader->intake;
    if (text[0] && (reader->table || !columns->is_plain) && !text_equal(text, intake->layout))
        report_note(intake->reporter, "%s: %s", intake->path, text);
    if (columns->other_text && !text_equal(text, intake->layout))
        report_warning(intake->reporter,
                       "%s: the model does not see %s, which holds text too; name what it should read "
                       "with --text-column A, or A,B for a pair",
                       intake->path, quoted(columns->other_text).text);
    memcpy(intake->layout, text, sizeof text);
}

static bool is_text_or_list(const json_t *value)
{
    return json_is_string(value) || json_is_array(value);
}

/* For a language model, one named column is the text or the messages, and two are prompt and completion. */
static Status add_named_columns(Intake *intake, json_t *record, const Columns *columns)
{
    json_t *text = record_value(record, columns->text);
    json_t *completion = columns->pair ? record_value(record, columns->pair) : text;
    if (!is_text_or_list(text) || !is_text_or_list(completion))
        return REFUSE(intake,
                      "%s is missing or not a string; give one text in double quotes, or remove the record",
                      quoted(is_text_or_list(text) ? columns->pair : columns->text).text);
    const char *key = json_is_array(text)                  ? "messages"
                      : is_whole_record_key(columns->text) ? columns->text
                                                           : "text";
    json_t *renamed = columns->pair ? json_pack("{sO sO}", "prompt", text, "completion", completion)
                                    : json_pack("{sO}", key, text);
    if (json_is_array(text) || json_is_array(completion))
        copy_chat_setting(record, renamed);
    Status status = add_record(intake, renamed);
    json_decref(renamed);
    return status;
}

static bool is_of_other_part(const Intake *intake, json_t *record)
{
    if (intake->options->files.purpose == FILES_TO_TRAIN)
        return record_part(record) > PART_TRAINING && !is_part_key(intake->options->layout.label_column);
    return intake->judged_part != PART_NONE && record_part(record) != intake->judged_part;
}

static Status add(const Reader *reader, json_t *record)
{
    if (is_of_other_part(reader->intake, record)) {
        reader->intake->other_parts++;
        return STATUS_OK;
    }
    if (reader->intake->options->labelling.mode != LABELS_NONE)
        return add_labelled_record(reader->intake, record, &reader->columns);
    return reader->columns.text ? add_named_columns(reader->intake, record, &reader->columns)
                                : add_record(reader->intake, record);
}

/* A file of one object, such as {"data": [records]}, has no columns to choose from. */
static Status refuse_wrapper(const Reader *reader)
{
    if (json_array_size(reader->sample) != 1 || reader->intake->options->labelling.mode == LABELS_NONE)
        return STATUS_OK;
    json_t *record = json_array_get(reader->sample, 0), *value;
    const char *key;
    json_object_foreach (record, key, value) {
        if (json_is_object(json_array_get(value, 0)) && !record_value(record, "text"))
            return REFUSE(reader->intake,
                          "the records seem to lie under %s; unwrap them with `jq -c '.[%s][]'`",
                          quoted(key).text, quoted(key).text);
    }
    return STATUS_OK;
}

static Status choose_and_add_sample(Reader *reader)
{
    Intake *intake = reader->intake;
    TRY(refuse_wrapper(reader));
    if (choose_columns(reader->sample, intake->options, &reader->columns) != STATUS_OK)
        return reader->table ? FAIL("%s (%s): %s", intake->path, reader->table->shape, status_message())
                             : FAIL("%s: %s", intake->path, status_message());
    const json_t *keys = reader->table ? reader->table->keys : NULL;
    const char *lone = json_array_size(keys) == 1 ? json_string_value(json_array_get(keys, 0)) : NULL;
    if (lone && (keys_match(lone, "text") || !is_whole_record_key(lone)))
        reader->columns.text = lone;
    note_choices(reader);
    for (int64_t i = 0; i < reader->sample_lines.count; i++) {
        intake->line = reader->sample_lines.items[i];
        TRY(add(reader, json_array_get(reader->sample, i)));
    }
    return STATUS_OK;
}

static Status add_all(Reader *reader)
{
    const DatasetOptions *options = reader->intake->options;
    if (reader->table || options->labelling.mode != LABELS_NONE || options->layout.text_column)
        TRY(take_sample(reader));
    if (reader->sample_lines.count > 0)
        TRY(choose_and_add_sample(reader));
    for (;;) {
        json_t *record;
        TRY(next_record(reader, &record));
        if (!record)
            return STATUS_OK;
        Status status = add(reader, record);
        json_decref(record);
        TRY(status);
    }
}

/* As in a folder, that is the validation part, or else the test part. */
static Status seek_judged_part(const Reader *reader)
{
    Intake *intake = reader->intake;
    while (intake->judged_part != PART_VALIDATION) {
        json_t *record;
        TRY(next_record(reader, &record));
        if (!record)
            break;
        Part part = record_part(record);
        json_decref(record);
        if (part > PART_TRAINING)
            intake->judged_part = part;
    }
    return STATUS_OK;
}

static Status add_records(Reader reader)
{
    if (reader.intake->seeks_part)
        return seek_judged_part(&reader);
    reader.sample = json_array();
    Status status = add_all(&reader);
    json_decref(reader.sample);
    free(reader.sample_lines.items);
    return status;
}

Status add_json_file(Intake *intake, TextStream *stream)
{
    const DatasetOptions *options = intake->options;
    JsonRecords json = {stream, options->labelling.mode == LABELS_NONE && !options->layout.text_column};
    Status status = add_records((Reader){intake, .json = &json});
    json_records_release(&json);
    return status;
}

Status add_table_file(Intake *intake, TextStream *stream)
{
    TableRecords table;
    Status status = table_records_start(&table, stream, &intake->options->layout);
    if (status == STATUS_OK)
        status = add_records((Reader){intake, .table = &table});
    table_records_release(&table);
    return status;
}

Status add_lines_file(Intake *intake, TextStream *stream)
{
    TableRows rows = {stream, NO_SEPARATOR, .never_quoted = true, .forgets = true};
    json_t *row;
    Status status;
    do {
        status = table_rows_next(&rows, &row);
        intake->line = rows.line;
        if (row)
            status = add_unlabelled_text(intake, span_of_json(json_array_get(row, 0)), (Span){0});
        json_decref(row);
    } while (row && status == STATUS_OK);
    free(rows.text.items);
    return status;
}
