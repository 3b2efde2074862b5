/* The rows of a CSV or TSV file, one at a time, through libcsv. */
#pragma once

#include <jansson.h>

#include "data/formats/text_stream.h"

#define NO_SEPARATOR '\0'

/* Set `stream`, and leave the rest zero. Release with free(rows.text.items). */
typedef struct {
    TextStream *stream;
    char separator;
    bool is_padded;    /* spaces around a cell are no part of it */
    bool never_quoted; /* every quote is plain text */
    int64_t width;     /* the cells that a row should have, which settles doubtful quotes; 0 if unknown */
    bool forgets;      /* whether what was read may go, after which there is no rewinding */

    int64_t line;         /* where the last row began */
    bool has_stray_quote; /* whether that row broke the rules of quoting, and kept a quote as plain text */

    SpanBuffer text; /* taken from the stream */
    int64_t at, lines_read;
    int64_t start, lines_before_start; /* what rewinding goes back to */
} TableRows;

/* The next row that is not blank: an array of strings to release with json_decref(), or null after the last.
 * A quote that opens no well-formed cell is plain text, so it never swallows the rows after it. */
Status table_rows_next(TableRows *rows, json_t **row);

/* Passes Excel's first line, "sep=;" or the like, for good. Call it before any row is read. */
Status table_rows_skip_hint(TableRows *rows);

void table_rows_rewind(TableRows *rows);

int64_t count_filled(const json_t *row); /* the cells that are not blank */
