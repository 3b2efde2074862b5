/* What heft refuses in a data file. docs/reference.md gives the main ones. */
#pragma once

#include "engine/base/util.h"

#define RECORD_LIMIT (8 * MIB) /* of text, in one record or row */
#define VALUE_LIMIT (1 << 20)  /* in one record. Parsed, a value of two bytes takes a hundred */
#define KEY_LIMIT 100000       /* in one record. A key takes five times as long to parse as a value */
#define NESTING_LIMIT 64       /* of a record's lists and objects */
#define COLUMN_LIMIT 10000

/* How much of a file is looked at to infer its layout. */
#define SAMPLE_RECORDS 1000
#define SAMPLE_BYTES MIB

/* Between two records. A spreadsheet may save all its 2^20 rows, though few are filled. */
#define GAP_LIMIT (16 * MIB)
#define BLANK_ROW_LIMIT (1 << 20)

/* How many times its own size a gzip file may unpack to, once it has given GZIP_ALLOWANCE bytes. Prose gives
 * 3, and only a run of a few bytes over and over gives this much. */
#define GZIP_GROWTH_LIMIT 400
#define GZIP_ALLOWANCE MIB

/* The same for a Parquet file or one of its pages, whose dictionaries make repeated values very small. */
#define PARQUET_GROWTH_LIMIT 2000
#define PARQUET_ALLOWANCE (64 * MIB)
#define PARQUET_RECORD_LIMIT (64 * MIB)  /* of binary data, such as an image, in one row */
#define PARQUET_DICTIONARY_LIMIT 8000000 /* texts, in all the dictionaries of one row group */

#define FILE_LIMIT 100000 /* names, of files and folders, in one dataset */
#define FOLDER_DEPTH_LIMIT 32
