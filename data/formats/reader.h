/* The one way from a data file to records, whatever its format. */
#pragma once

#include "data/formats/data_files.h"
#include "data/formats/location.h"
#include "data/formats/records.h"
#include "data/formats/text_stream.h"

typedef struct RecordReader RecordReader;

/* A format is a file that defines one of these, and a row in reader.c's list. */
typedef struct {
    const char *const *extensions;
    bool is_binary;                       /* it opens the file itself, and gets no text stream */
    size_t state_size;                    /* of the reader's `state`, which starts zeroed */
    Status (*open)(RecordReader *reader); /* may be null, like `close` */
    Status (*next)(RecordReader *reader, json_t **record);
    void (*close)(RecordReader *reader);
} RecordFormat;

extern const RecordFormat JSON_FORMAT; /* JSON Lines, an array, pretty-printed objects or a data frame */
extern const RecordFormat CSV_FORMAT;  /* with any separator */
extern const RecordFormat PARQUET_FORMAT;
extern const RecordFormat LINES_FORMAT; /* {"text": ...} for each line that is not blank */
extern const RecordFormat TEXT_FORMAT;  /* one text of any size, as consecutive stretches {"text": ...} */

/* By the extension, in any letter case and before any ".gz"; or null. */
const RecordFormat *format_by_name(const char *path);

/* The two halves of "A,B". The second is empty if there is no comma. */
void split_column_pair(const char *given, Cell halves[2]);

/* How well the consumer of the records knows a key, which tells a table's header from its data. */
typedef enum {
    KEY_UNKNOWN,
    KEY_USUAL,        /* a usual name for a column, such as "review" */
    KEY_OF_RECORD,    /* part of some kind of record, such as "prompt" */
    KEY_WHOLE_RECORD, /* a record may have it alone, such as "messages" */
} KeyRole;

typedef struct {
    const char *encoding; /* of files with no byte order mark, as iconv names it; null for UTF-8 */
    FileLayout layout;
    const RecordFormat *fallback; /* for a file that is neither JSON nor, by its name or layout, a table */
    KeyRole (*key_role)(const char *key);
    bool (*is_message)(json_t *value); /* if set, a list of messages in a file or a cell is a conversation */

    /* Binary values come as strings of any bytes. Otherwise one that is not UTF-8 is {"binary_size": N}. */
    bool keeps_bytes;
} ReadOptions;

struct RecordReader {
    Location *at; /* its line is where the last record began */
    ReadOptions options;
    const RecordFormat *format;
    TextStream *stream;
    void *state;

    /* Set only by a table. */
    json_t *columns;      /* an array of each one's name, or where it has none, its number from 1 */
    char description[96]; /* its separator and header, for messages */

    /* Set only by Parquet. */
    json_t *class_names;  /* by column, an array of the names that its numbers stand for */
    json_t *file_columns; /* the names of those that hold bytes, alone or as {"bytes": ..., "path": ...} */
};

/* Opens at->path. Close the reader whatever this returns. */
Status reader_open(Location *at, ReadOptions options, RecordReader *reader);
void reader_close(RecordReader *reader); /* a zeroed one is fine */

/* Releases `*record`, which may be null, and sets it to the next: a JSON object, or null after the last. */
Status reader_next(RecordReader *reader, json_t **record);

bool starts_like_json(const char *head); /* whether a file that begins so looks like JSON records */
