/* The JSON of one record, within the limits: measured first, so that nothing too large is ever parsed. */
#pragma once

#include <jansson.h>

#include "data/span.h"

#define HALF_CHARACTER_WARNING                                                                               \
    "this record has half of an emoji or a like character (a lone \\uD800 to \\uDFFF); here and in any "     \
    "later "                                                                                                 \
    "record it is read as U+FFFD"

/* How much of a list or an object has gone by. Starts zeroed. */
typedef struct {
    int64_t bytes, values, keys;
    int depth;
    bool in_string, escaped;
    bool ended; /* at its closing bracket, or at a line break in a string, which JSON forbids */
} Extent;

/* Takes `text` up to where the value ends or passes a limit, and returns how many bytes that is. */
int64_t extent_scan(Extent *extent, Span text);

/* Fails if it is past a limit, and leaves it to the caller to name the record. */
Status extent_check(const Extent *extent);

/* Null for what is not JSON. As Python writes it, NaN is null and an integer may have any size. */
json_t *parse_record_json(Span text, json_error_t *error);

/* Fails if such a value has a number that was too large to keep, and leaves it to the caller to name the
 * record. */
Status check_numbers(json_t *value);

/* A list or an object that is spelt inside a string, as in a table's cell: in JSON, or as Python prints it.
 * A failure leaves it to the caller to name the record. */
Status parse_embedded_json(const json_t *string, json_t **value);
