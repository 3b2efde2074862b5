/* The parts of the Parquet reader. The enumerations have the values of the format's parquet.thrift. A failure
 * leaves it to the caller to name the file. */
#pragma once

#include "data/formats/limits.h"
#include "data/formats/parquet/cursor.h"
#include "data/formats/records.h"
#include "data/temp_file.h"

#define FAIL_DAMAGED(what) FAIL("this Parquet file is damaged (%s); copy or download it again", what)
#define REMEDY_REWRITE "write it again with pyarrow's defaults: pq.write_table(pq.read_table(IN), OUT)"

/* ---- schema.c ---- */

typedef enum {
    STORED_BOOLEAN,
    STORED_INT32,
    STORED_INT64,
    STORED_INT96,
    STORED_FLOAT,
    STORED_DOUBLE,
    STORED_BYTES,
    STORED_FIXED_BYTES
} PhysicalType;

typedef enum {
    LOGICAL_NONE, /* a struct, or a value as it is stored */
    LOGICAL_LIST,
    LOGICAL_MAP,
    LOGICAL_ELEMENT, /* the group that a list repeats, which stands for its one child */
    LOGICAL_TEXT,
    LOGICAL_JSON,
    LOGICAL_UNSIGNED,
    LOGICAL_DECIMAL,
    LOGICAL_DATE,
    LOGICAL_TIME,
    LOGICAL_TIMESTAMP,
    LOGICAL_UUID,
    LOGICAL_FLOAT16
} LogicalType;

/* A schema is an array of these in depth-first order. Each leaf is a column. */
typedef struct {
    char *name;
    int32_t children, size;         /* `size` counts it and all the nodes below it */
    int32_t first_column, columns;  /* the leaves below it, or itself */
    int32_t definition, repetition; /* its levels: the nodes down to it that may be absent, and may repeat */
    bool is_repeated;
    PhysicalType physical;
    LogicalType logical;
    int32_t width; /* bytes in a value; 0 for booleans and STORED_BYTES */
    int32_t scale; /* decimal places, of a decimal or of a time's seconds */
} SchemaNode;

typedef ARRAY(SchemaNode) Schema;

#define EACH_CHILD(child, node)                                                                              \
    for (const SchemaNode *(child) = (node) + 1; (child) < (node) + (node)->size; (child) += (child)->size)

/* `elements` is the footer's list. Release the schema whatever this returns. */
Status schema_read(Cursor *footer, ThriftField elements, Schema *schema);
void schema_release(Schema *schema);

/* ---- pages.c ---- */

/* Where a row group's unpacked pages lie: in memory as far as a budget goes, and the rest in a file. */
typedef struct {
    int64_t held_bytes, dictionary_entries;
    TempFile *spill; /* null until it is needed */
    OpenFile spilled;
} PageStore;

typedef struct {
    Stretch bytes;
    char *memory; /* its own, or null */
} Page;

Status check_codec(int64_t codec);
Status check_growth(int64_t unpacked, int64_t stored);

/* Replaces `page` by the `size` bytes that `packed` unpacks to. Codec 0 is no compression. */
Status page_load(PageStore *store, Stretch packed, int64_t codec, int64_t size, Page *page);
void page_release(PageStore *store, Page *page);

/* ---- encodings.c. A fault shows as a failure of the cursor. ---- */

typedef struct {
    Cursor in;
    uint8_t byte, used; /* the last byte, and how many of its bits are taken; 0 once all are */
} BitReader;

void bits_start(BitReader *bits, Stretch bytes);
uint64_t bits_next(BitReader *bits, int width);

/* Runs of one value, and of bit-packed values. */
typedef struct {
    BitReader bits;
    int width;
    bool is_packed;
    uint64_t left, value;
} RunDecoder;

void runs_start(RunDecoder *runs, Stretch bytes, int width);
uint64_t runs_next(RunDecoder *runs);

#define MINIBLOCK_LIMIT 128 /* in a block; writers use 1 to 8 */

/* DELTA_BINARY_PACKED */
typedef struct {
    BitReader bits;
    uint64_t miniblocks, miniblock_values;
    uint64_t left, left_in_miniblock, next_miniblock;
    uint64_t value, min_delta;
    bool has_begun;
    uint8_t width, widths[MINIBLOCK_LIMIT];
} DeltaDecoder;

/* Returns the bytes that follow the encoded values. */
Stretch deltas_start(DeltaDecoder *deltas, Stretch bytes);
uint64_t deltas_next(DeltaDecoder *deltas);

/* ---- column.c: one column of one row group, an entry at a time ---- */

typedef struct {
    const SchemaNode *node;
    PageStore *store;
    int64_t codec;
    Stretch chunk;              /* the pages that are still to come */
    int64_t left, left_in_page; /* entries */

    bool has_entry; /* whether the next two are set */
    int32_t repetition, definition;

    Page page, dictionary;
    int64_t dictionary_count;
    int32_t *dictionary_offsets; /* [dictionary_count], for STORED_BYTES */
    Cursor dictionary_values;

    int64_t encoding, values_at; /* of the page */
    RunDecoder repetitions, definitions, indices;
    DeltaDecoder numbers, prefixes;
    BitReader values;
    SpanBuffer value; /* where one has to be put together */
} Column;

/* Starts a zeroed column on the ColumnChunk that comes next in the footer. */
Status column_open(Column *column, const SchemaNode *node, PageStore *store, Cursor *footer);
void column_close(Column *column); /* leaves it zeroed */

/* Reads the next entry's levels, unless it has them. `has_entry` stays false after the last. */
Status column_peek(Column *column);

/* The value of an entry that is defined, as PLAIN stores it, but a boolean in a byte and bytes without their
 * length. It is valid until the column is read again. */
Status column_value(Column *column, Span *value);

/* ---- values.c ---- */

/* Any value but text, JSON and plain bytes. What JSON has no type for becomes a text. */
Status scalar_as_json(const SchemaNode *node, Span value, json_t **json);
