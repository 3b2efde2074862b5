/* A record is a JSON object, whatever the file's format. These read its keys and its values. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "data/span.h"

/* "Input IDs", "inputIds" and "input_ids" are one key. */
bool keys_match(const char *a, const char *b);

/* The value under `key`, or else under a key that matches it. Null where it is absent or JSON's null. */
json_t *record_value(json_t *record, const char *key);

/* The same two for a list of spellings, which ends with null. `key` may be null. */
bool key_is_among(const char *key, const char *const *spellings);
json_t *record_value_among(json_t *record, const char *const *spellings);

/* Whether a key's name suggests that it says what to train. */
bool key_hints_at_training(const char *key);

/* A value short enough to be a label or a column's name. */
typedef struct {
    char text[256];
    bool is_whole; /* false for a list, an object, or a text that is longer or has several lines */
} Cell;

/* Without the white space round it, and with 1.0 as 1, as a spreadsheet or pandas may have written it. Empty
 * for null. */
Cell cell_of(const json_t *value);

bool cell_is_blank(const json_t *value);

/* Whether `part` is a text that, without the white space round it, lies in a text at any depth of `whole`. */
bool cell_holds(json_t *whole, const json_t *part);

/* Whether all of `text` is a decimal number, with a point or a comma, and which. */
bool read_number(const char *text, double *value);
bool read_integer(const char *text, double *value);

/* Whether it is too long for a heading, or ends as a sentence does. */
bool is_sentence(const char *text);

/* How the values in one column go. */
typedef struct {
    int64_t filled, distinct;
    int64_t numbers, phrases; /* a phrase has a space in it, or is too long for a word */
    int64_t sentences;
    int64_t unwieldy; /* those that no Cell holds whole */
} Profile;

/* `values` is a JSON array. */
Profile profile_of(const json_t *values);

/* Whether few values come again and again, as labels do. */
bool profile_repeats(Profile profile);
