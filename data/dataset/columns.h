/* Which columns of a table, or keys of JSON records, hold the text and the label. */
#pragma once

#include <jansson.h>

#include "data/dataset/dataset.h"
#include "data/formats/records.h"

/* How much of a file is looked at to tell its layout. */
#define SAMPLE_RECORDS 1000
#define SAMPLE_BYTES MIB

/* Keys of the sample, which last as long as it does. Any may be null. */
typedef struct {
    const char *text, *pair, *label;
    const char *other_text; /* an unused column of sentences, where the user named no text */
    bool reads_ids;         /* whether a record's "input_ids" come before its text */
    bool is_plain;          /* whether the columns have usual names, and there are no others */
} Columns;

/* Chooses by the user's word, then by usual names, then by the contents of `sample`, a JSON array of the
 * first records. For a language model it chooses only what the user names. A failure leaves it to the caller
 * to name the file. */
Status choose_columns(const json_t *sample, const DatasetOptions *options, Columns *columns);

/* Whether it is a usual name for a column, or one that the user gave. */
bool is_column_name(const char *name, const FileLayout *layout);

/* The name without its "s" if only that makes it such a name, as with "Answers"; else as it is. */
Cell usual_name(Cell name, const FileLayout *layout);
