/* Puts a row together from its columns, by their repetition and definition levels. */
#pragma once

#include "data/formats/parquet/parquet.h"

typedef struct {
    Schema schema;
    Column *columns;  /* [schema's leaves], of the current row group */
    bool keeps_bytes; /* as in ReadOptions */
    int64_t file_bytes;

    int64_t unpacked_bytes; /* of all the rows so far */
    JsonExtent extent;      /* these two are of the current row */
    int64_t binary_bytes;
} RowReader;

Status row_read(RowReader *rows, json_t **record);

/* Fails if a column has entries after the row group's last row. */
Status rows_check_end(const RowReader *rows);
