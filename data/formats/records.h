/* A record is a JSON object, whatever the file's format. These read its keys and its values. */
#pragma once

#include "data/json.h"
#include "data/string_list.h"

/* ---- Keys ---- */

/* "Input IDs", "inputIds" and "input_ids" are one key. A list of spellings ends with null. */
bool keys_match(const char *a, const char *b);
bool key_is_among(const char *key, const char *const *spellings); /* `key` may be null */

/* The value under `key`, or else under a key that matches it. Null where it is absent or JSON's null. */
json_t *record_value(json_t *record, const char *key);
json_t *record_value_among(json_t *record, const char *const *spellings);

/* ---- Values ---- */

/* A value short enough to be a label or a column's name. */
typedef struct {
    char text[256];
    bool is_whole; /* false for a list, an object, or a text that is longer or has several lines */
} Cell;

/* Trimmed, and with 1.0 as 1, as a spreadsheet or pandas may have written it. Empty for null. */
Cell cell_of(const json_t *value);
bool cell_is_blank(const json_t *value);

/* Whether `part` is a text that, once trimmed, lies in a text at any depth of `whole`. */
bool cell_holds(json_t *whole, const json_t *part);

/* Whether all of `text` is a decimal number, with a point or a comma, and which. */
bool read_number(const char *text, double *value);
bool read_integer(const char *text, double *value);
#define is_number(text) read_number(text, &(double){0})

json_t *whole_number(const json_t *value); /* a new integer for a real such as 2.0; else null */

/* Replaces a label by the name that its number has in `names`, an array or null. -1 is no label, and stays.
 */
Status name_class(const json_t *names, const char **label);

bool is_sentence(const char *text); /* it is too long for a heading, or ends as a sentence does */

/* What the values of one column look like. */
typedef struct {
    int64_t filled, distinct;
    int64_t numbers, sentences;
    int64_t phrases;  /* those that have a space, or are too long for a word */
    int64_t too_long; /* for a Cell */
    bool repeats;     /* few values come again and again, as labels do */
} ColumnStats;

ColumnStats column_stats(const json_t *values); /* of a JSON array */

/* ---- JSON within a record's limits. A failure leaves it to the caller to name the record. ---- */

#define HALF_CHARACTER_WARNING                                                                               \
    "this record has half of an emoji or a similar character (a lone \\uD800 to \\uDFFF); here and in any "  \
    "later record it is read as U+FFFD"

/* The size of a list or an object, measured first so that nothing too large is ever parsed. Starts zeroed. */
typedef struct {
    int64_t bytes, values, keys;
    int depth;
    bool in_string, escaped;
    bool ended; /* at its closing bracket, or at a line break in a string, which JSON forbids */
} JsonExtent;

/* Takes `text` up to where the value ends or passes a limit, and returns how many bytes that is. */
int64_t extent_scan(JsonExtent *extent, Span text);
Status extent_check(const JsonExtent *extent);

/* Null for what is not JSON as Python writes it. A zero must follow the text. */
json_t *parse_record_json(Span text, json_error_t *error);

/* Fails if such a value has a number that was too large to keep. */
Status check_numbers(json_t *value);

/* A new reference to `given`; or if that is a string, such as a table's cell, to the list or object that it
 * spells in JSON or as Python prints it. Null for nothing and for a blank. */
Status unpack_json(json_t *given, json_t **value);
