#include "data/dataset/table_records.h"

#include <stdlib.h>

#include "data/dataset/chat_messages.h"
#include "data/dataset/columns.h"
#include "data/dataset/record_json.h"
#include "data/dataset/record_kinds.h"
#include "data/dataset/table_shape.h"
#include "data/formats/limits.h"
#include "data/formats/records.h"
#include "data/json.h"
#include "data/string_list.h"

static void name_columns(TableRecords *table, const json_t *first_row, const FileLayout *layout)
{
    bool has_names = table->header && !is_numbered_header(table->header);
    /* "Questions" is "question", but beside that, "answers" is more likely a list. */
    bool is_plural = true;
    for (size_t i = 0; i < json_array_size(first_row); i++)
        is_plural &= !is_record_key(cell_of(json_array_get(first_row, i)).text);
    json_t *taken = json_object();
    for (size_t i = 0; i < json_array_size(first_row); i++) {
        Cell name = cell_of(has_names ? json_array_get(first_row, i) : NULL);
        if (is_plural)
            name = usual_name(name, layout);
        if (!cell_is_blank(json_array_get(first_row, i)))
            table->least_width = (int64_t)i + 1;
        json_t *key = name.text[0] ? json_string(name.text) : json_sprintf("%zu", i + 1);
        while (json_object_get(taken, json_string_value(key))) {
            json_t *longer = json_sprintf("%s.%zu", json_string_value(key), i + 1);
            json_decref(key);
            key = longer;
        }
        json_object_set(taken, json_string_value(key), key);
        json_array_append_new(table->keys, key);
    }
    json_decref(taken);
}

static void describe_shape(TableRecords *table)
{
    char separator = table->rows.separator, *shape = table->shape;
    if (separator == NO_SEPARATOR || separator == '\t')
        text_append(shape, sizeof table->shape, separator ? "separated by tabs" : "one column");
    else
        text_append(shape, sizeof table->shape, "separated by \"%c\"", separator);
    if (table->header)
        text_append(shape, sizeof table->shape, ", with a header on line %lld", (long long)table->first_line);
    else
        text_append(shape, sizeof table->shape, ", with no header");
}

Status table_records_start(TableRecords *table, TextStream *stream, const FileLayout *layout)
{
    *table = (TableRecords){.rows.stream = stream, .keys = json_array()};
    int64_t header;
    TRY(find_table_shape(&table->rows, layout, &header));
    json_t *first_row = NULL;
    for (int64_t i = 0; i <= MAX(header, 0); i++) {
        json_decref(first_row);
        TRY(table_rows_next(&table->rows, &first_row));
    }
    table->first_line = table->rows.line;
    if (header == NO_HEADER)
        table_rows_rewind(&table->rows);
    else
        table->header = json_incref(first_row);
    if (json_array_size(first_row) > COLUMN_LIMIT) {
        json_decref(first_row);
        return FAIL("%s:%lld: this row has more than the limit of %d columns; keep those that hold the data",
                    text_stream_path(stream), (long long)table->first_line, COLUMN_LIMIT);
    }
    const char *second_name = json_string_value(json_array_get(table->header, 1));
    table->rows.is_padded = second_name && *second_name == ' ';
    name_columns(table, first_row, layout);
    json_decref(first_row);
    table->rows.width = (int64_t)json_array_size(table->keys);
    table->rows.forgets = true;
    describe_shape(table);
    return STATUS_OK;
}

void table_records_release(TableRecords *table)
{
    free(table->rows.text.items);
    json_decref(table->header);
    json_decref(table->keys);
}

static Status check_width(const TableRecords *table, const Intake *intake, const json_t *row)
{
    int64_t width = table->rows.width, count = (int64_t)json_array_size(row);
    if (count > COLUMN_LIMIT)
        return REFUSE(intake,
                      "this row has more than the limit of %d columns; put a text that holds the separator "
                      "in double quotes",
                      COLUMN_LIMIT);
    while (count > width && cell_is_blank(json_array_get(row, count - 1)))
        count--;
    if (count >= table->least_width && count <= width)
        return STATUS_OK;
    return REFUSE(intake, "this row has %lld column%s, but line %lld has %lld (%s); %s, or give --separator",
                  (long long)count, count == 1 ? "" : "s", (long long)table->first_line, (long long)width,
                  table->shape,
                  count > width ? "put a text that holds the separator in double quotes"
                                : "fill in or remove the row, put a text of several lines in double quotes");
}

/* Where nothing but a list can be, one that cannot be read is refused. */
static Status read_list(Intake *intake, const char *key, const json_t *cell, json_t **list)
{
    char *text = text_copy(json_string_value(cell));
    bool has_half = json_replace_lone_surrogates(text, strlen(text));
    json_t *mended = json_string_nocheck(text);
    Status status = parse_embedded_json(mended, list);
    bool is_shortened = strstr(text, " ... ") || strstr(text, "...\n");
    json_decref(mended);
    free(text);
    if (status == STATUS_OK && has_half && is_message(json_array_get(*list, 0)))
        intake_warn(intake, REMARK_HALF_CHARACTER, HALF_CHARACTER_WARNING);
    if (status == STATUS_OK || !is_whole_record_key(key))
        return STATUS_OK;
    if (is_shortened && keys_match(key, "input_ids"))
        return REFUSE(intake, "this list of ids has \"...\" for its middle, as NumPy prints a long one; save "
                              "the data with to_json() in place of to_csv()");
    return REFUSE(intake, "the list under %s cannot be read: %s; fix it, or save the data as JSON Lines",
                  quoted(key).text, status_message());
}

/* A cell that spells a list of ids or of messages is that list. Under "text" it stays a text. */
static Status add_value(Intake *intake, json_t *record, const char *key, json_t *cell)
{
    static const char *const id_lists[] = {"input_ids", "labels", "attention_mask", "token_type_ids"};
    json_object_set(record, key, cell);
    if (*json_string_value(cell) != '[')
        return STATUS_OK;
    bool holds_ids = false;
    for (int i = 0; i < COUNT_OF(id_lists); i++)
        holds_ids |= keys_match(key, id_lists[i]);
    json_t *list = NULL;
    if (holds_ids || (intake->options->labelling.mode == LABELS_NONE && !keys_match(key, "text")))
        TRY(read_list(intake, key, cell, &list));
    if (list && (holds_ids || is_message(json_array_get(list, 0))))
        json_object_set(record, key, list);
    json_decref(list);
    return STATUS_OK;
}

static Status read_record(const TableRecords *table, Intake *intake, const json_t *row, json_t **record)
{
    json_t *made = json_object();
    Status status = STATUS_OK;
    for (size_t i = 0; i < MIN(json_array_size(table->keys), json_array_size(row)) && status == STATUS_OK;
         i++)
        status = add_value(intake, made, json_string_value(json_array_get(table->keys, i)),
                           json_array_get(row, i));
    *record = status == STATUS_OK ? json_incref(made) : NULL;
    json_decref(made);
    return status;
}

Status table_records_next(TableRecords *table, Intake *intake, json_t **record)
{
    for (*record = NULL; !*record;) {
        json_t *row;
        TRY(table_rows_next(&table->rows, &row));
        if (!row)
            break;
        intake->line = table->rows.line;
        Status status = check_width(table, intake, row);
        if (json_equal(row, table->header))
            intake_remark(intake, REMARK_HEADER_AGAIN, "skipping the header where it comes again");
        else if (status == STATUS_OK)
            status = read_record(table, intake, row, record);
        json_decref(row);
        TRY(status);
        if (table->rows.has_stray_quote)
            intake_warn(intake, REMARK_STRAY_QUOTE, "reading a quote that encloses no cell as plain text");
    }
    return STATUS_OK;
}
