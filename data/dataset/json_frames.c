#include "data/dataset/json_frames.h"

#include "data/formats/records.h"

static bool is_number(const char *key)
{
    double value;
    return read_number(key, &value);
}

static json_t *first_member(json_t *object)
{
    return json_object_iter_value(json_object_iter(object));
}

static bool are_all_objects(json_t *frame)
{
    const char *key;
    json_t *member;
    json_object_foreach (frame, key, member) {
        if (json_object_size(member) == 0)
            return false;
    }
    return json_object_size(frame) > 0;
}

/* A record's own lists hold messages or token ids, so only one of texts or of lists shows a column. */
static bool are_all_columns(json_t *frame)
{
    const char *key;
    json_t *member;
    bool shows = false;
    json_object_foreach (frame, key, member) {
        const json_t *cell = json_array_get(member, 0);
        if (json_array_size(member) != json_array_size(first_member(frame)) || !cell || json_is_object(cell))
            return false;
        shows |= json_is_string(cell) || json_is_array(cell);
    }
    return shows && !json_is_number(json_array_get(record_value(frame, "input_ids"), 0));
}

/* Null unless every member has the keys of the first, and a name short enough to copy into each record. */
static json_t *records_of_columns(json_t *frame)
{
    json_t *first = first_member(frame), *records = json_array(), *column;
    void *at = json_object_iter(first); /* null in a list */
    size_t rows = json_object_size(first) + json_array_size(first);
    for (size_t row = 0; row < rows; row++, at = json_object_iter_next(first, at)) {
        json_t *record = json_object();
        json_array_append_new(records, record);
        const char *name;
        json_object_foreach (frame, name, column) {
            json_t *cell =
                at ? json_object_get(column, json_object_iter_key(at)) : json_array_get(column, row);
            if (!cell || json_object_size(column) != json_object_size(first) ||
                strlen(name) >= sizeof(Cell)) {
                json_decref(records);
                return NULL;
            }
            json_object_set(record, name, cell);
        }
    }
    return records;
}

static json_t *records_of_index(json_t *frame)
{
    json_t *records = json_array(), *record;
    const char *key;
    json_object_foreach (frame, key, record)
        json_array_append(records, record);
    return records;
}

static json_t *records_of_rows(const json_t *names, const json_t *rows)
{
    json_t *records = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        json_t *record = json_object();
        for (size_t column = 0; column < json_array_size(row); column++)
            json_object_set(record, cell_of(json_array_get(names, column)).text, json_array_get(row, column));
        json_array_append_new(records, record);
    }
    return records;
}

json_t *records_of_frame(json_t *frame, bool takes_lists)
{
    json_t *names = json_object_get(frame, "columns"), *data = json_object_get(frame, "data");
    if (json_is_array(names) && json_is_array(json_array_get(data, 0)))
        return records_of_rows(names, data);
    if (json_object_get(json_object_get(frame, "schema"), "fields") &&
        json_is_object(json_array_get(data, 0)))
        return json_incref(data);
    if (!are_all_objects(frame))
        return takes_lists && are_all_columns(frame) ? records_of_columns(frame) : NULL;
    if (is_number(json_object_iter_key(json_object_iter(first_member(frame)))))
        return records_of_columns(frame);
    return is_number(json_object_iter_key(json_object_iter(frame))) ? records_of_index(frame) : NULL;
}
