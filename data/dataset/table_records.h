/* The rows of a CSV or TSV file as records. */
#pragma once

#include "data/dataset/intake.h"
#include "data/formats/table_rows.h"

typedef struct {
    TableRows rows;
    json_t *header;      /* the row, or null */
    json_t *keys;        /* each column's name, or where it has none, its number from 1 */
    int64_t least_width; /* up to the last column that has a name */
    int64_t first_line;  /* of the row that set the width */
    char shape[96];      /* the separator and the header, in words */
} TableRecords;

/* Finds the separator and reads the header. Release the table whatever this returns. */
Status table_records_start(TableRecords *table, TextStream *stream, const FileLayout *layout);
void table_records_release(TableRecords *table);

/* The next row as an object, to release with json_decref(), or null after the last. Its values are strings,
 * but for lists of token ids and, for a language model, of messages. It sets the intake's line. */
Status table_records_next(TableRecords *table, Intake *intake, json_t **record);
