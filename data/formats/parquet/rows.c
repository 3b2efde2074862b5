#include "data/formats/parquet/rows.h"

#define FAIL_UNEVEN() FAIL_DAMAGED("its columns do not fit together")

/* Each of these gives a new reference, or null on failure. `repetition` is the level that the node's first
 * entry must have in each of its columns. */
static Status read_field(RowReader *rows, const SchemaNode *node, int32_t repetition, json_t **value);

static Status count_bytes(RowReader *rows, int64_t size)
{
    return check_growth(rows->unpacked_bytes += size, rows->file_bytes);
}

/* The entry must have a definition level from `lowest` to `highest`. */
static Status take_entry(RowReader *rows, Column *column, int32_t repetition, int32_t lowest, int32_t highest)
{
    TRY(column_peek(column));
    if (!column->has_entry || column->repetition != repetition || column->definition < lowest ||
        column->definition > highest)
        return FAIL_UNEVEN();
    column->has_entry = false;
    return count_bytes(rows, 1);
}

/* `datasets` stores values of mixed types so. What is not JSON after all stays a text. */
static Status parse_cell(RowReader *rows, Span text, json_t **value)
{
    AUTO_FREE SpanBuffer list = {0};
    ARRAY_PUSH(&list, '[');
    span_append(&list, text);
    span_append(&list, span_of("]"));
    span_terminate(&list);
    rows->extent = (JsonExtent){rows->extent.bytes - text.size, rows->extent.values, rows->extent.keys};
    extent_scan(&rows->extent, SPAN_OF_BUFFER(list));
    TRY(extent_check(&rows->extent));
    json_error_t error;
    json_auto_t *parsed = parse_record_json(SPAN_OF_BUFFER(list), &error);
    *value = json_array_size(parsed) == 1 ? json_incref(json_array_get(parsed, 0)) : json_of_span(text);
    return STATUS_OK;
}

/* Older writers do not mark text, so bytes that are valid UTF-8 count as that. */
static Status bytes_as_json(RowReader *rows, const SchemaNode *node, Span bytes, json_t **value)
{
    bool is_marked = node->logical != LOGICAL_NONE;
    if ((is_marked || !rows->keeps_bytes) && span_valid_size(bytes) == bytes.size) {
        rows->extent.bytes += bytes.size;
        TRY(extent_check(&rows->extent));
        if (node->logical == LOGICAL_JSON)
            return parse_cell(rows, bytes, value);
        *value = json_of_span(bytes);
        return STATUS_OK;
    }
    if (is_marked)
        return FAIL("%s holds text that is not valid UTF-8; fix or remove this row", quoted(node->name).text);
    if ((rows->binary_bytes += bytes.size) > PARQUET_RECORD_LIMIT)
        return FAIL("this row has more than the limit of %lld MiB of binary data; shrink or remove it",
                    (long long)(PARQUET_RECORD_LIMIT / MIB));
    *value = rows->keeps_bytes ? json_stringn_nocheck(bytes.bytes, bytes.size)
                               : json_pack("{sI}", "binary_size", (json_int_t)bytes.size);
    return STATUS_OK;
}

static Status read_leaf(RowReader *rows, const SchemaNode *node, int32_t repetition, json_t **value)
{
    Column *column = &rows->columns[node->first_column];
    Span bytes;
    TRY(take_entry(rows, column, repetition, node->definition, node->definition));
    TRY(column_value(column, &bytes));
    TRY(count_bytes(rows, bytes.size));
    bool is_bytes =
        node->physical >= STORED_BYTES &&
        (node->logical == LOGICAL_NONE || node->logical == LOGICAL_TEXT || node->logical == LOGICAL_JSON);
    return is_bytes ? bytes_as_json(rows, node, bytes, value) : scalar_as_json(node, bytes, value);
}

/* Arrow gives each struct the members of all the others, as nulls, and makes 2 into 2.0 if another row has
 * 2.5. Both would reach the model in a tool call, so they are undone. The row itself keeps all its columns.
 */
static Status read_struct(RowReader *rows, const SchemaNode *node, int32_t repetition, json_t **value)
{
    bool is_row = node == rows->schema.items;
    json_auto_t *object = json_object();
    EACH_CHILD (child, node) {
        json_auto_t *member = NULL;
        TRY(read_field(rows, child, repetition, &member));
        if (!is_row && json_is_null(member))
            continue;
        json_t *whole = !is_row && child->physical == STORED_DOUBLE ? whole_number(member) : NULL;
        json_object_set_new_nocheck(object, child->name, whole ? whole : json_incref(member));
        rows->extent.keys++;
        rows->extent.bytes += (int64_t)strlen(child->name);
    }
    *value = json_incref(object);
    return STATUS_OK;
}

/* One occurrence of a node that is there. */
static Status read_present(RowReader *rows, const SchemaNode *node, int32_t repetition, json_t **value)
{
    if (node->children == 0)
        return read_leaf(rows, node, repetition, value);
    return node->logical == LOGICAL_NONE ? read_struct(rows, node, repetition, value)
                                         : read_field(rows, node + 1, repetition, value);
}

static Status add_element(RowReader *rows, const SchemaNode *node, int32_t repetition, json_t *list)
{
    json_t *element = NULL;
    TRY(read_present(rows, node, repetition, &element));
    json_array_append_new(list, element);
    return STATUS_OK;
}

static Status add_pair(RowReader *rows, const SchemaNode *node, int32_t repetition, json_t *map)
{
    const SchemaNode *key_node = node + 1;
    json_auto_t *key = NULL, *value = NULL;
    TRY(read_field(rows, key_node, repetition, &key));
    TRY(read_field(rows, key_node + key_node->size, repetition, &value));
    AUTO_FREE char *spelled = json_is_string(key) ? NULL : json_dumps(key, JSON_ENCODE_ANY);
    json_object_set(map, spelled ? spelled : json_string_value(key), value);
    rows->extent.keys++;
    return STATUS_OK;
}

static Status read_field(RowReader *rows, const SchemaNode *node, int32_t repetition, json_t **value)
{
    Column *first = &rows->columns[node->first_column];
    bool is_map = node->is_repeated && node[-1].logical == LOGICAL_MAP;
    json_auto_t *items = !node->is_repeated ? json_null() : is_map ? json_object() : json_array();
    TRY(column_peek(first));
    if (first->definition < node->definition) {
        for (int32_t i = 0; i < node->columns; i++)
            TRY(take_entry(rows, first + i, repetition, node->definition - 1, node->definition - 1));
    } else if (!node->is_repeated) {
        return read_present(rows, node, repetition, value);
    } else {
        do {
            rows->extent.values++;
            TRY(extent_check(&rows->extent));
            TRY((is_map ? add_pair : add_element)(rows, node, repetition, items));
            TRY(column_peek(first));
            repetition = node->repetition;
        } while (first->has_entry && first->repetition == repetition);
    }
    *value = json_incref(items);
    return STATUS_OK;
}

Status row_read(RowReader *rows, json_t **record)
{
    rows->extent = (JsonExtent){0};
    rows->binary_bytes = 0;
    return read_struct(rows, rows->schema.items, 0, record);
}

Status rows_check_end(const RowReader *rows)
{
    for (int32_t i = 0; i < rows->schema.items->columns; i++)
        if (rows->columns[i].has_entry || rows->columns[i].left > 0)
            return FAIL_UNEVEN();
    return STATUS_OK;
}
