/* JSON objects, one at a time, from JSON Lines, a JSON array, pretty-printed objects or a data frame. */
#pragma once

#include <jansson.h>

#include "data/dataset/record_json.h"
#include "data/formats/limits.h"
#include "data/formats/text_stream.h"

/* Set the first two members and leave the rest zero. Release with json_records_release(). */
typedef struct {
    TextStream *stream;
    bool reads_chats; /* whether an array of messages is one record, which comes as {"messages": [...]} */

    int64_t line;            /* where the last record began */
    int64_t array_line;      /* where the array that is still open began, or 0 */
    SpanBuffer text;         /* of the last value */
    bool has_half_character; /* whether some record so far has had U+FFFD put in for half a surrogate pair */
    json_t *frame;           /* the records, where the file is one data frame */
    size_t given;            /* records so far */
} JsonRecords;

/* Whether a file that begins with `head` looks like such records. */
bool json_records_start(const char *head);

/* The next record, to release with json_decref(), or null after the last. */
Status json_records_next(JsonRecords *records, json_t **record);
void json_records_release(JsonRecords *records);
