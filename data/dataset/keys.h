/* The keys of records, which match in any letter case, and with "_", "-" or spaces between words. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* "Input IDs", "inputIds" and "input_ids" are one key. */
bool keys_match(const char *a, const char *b);

/* The value under `key`, or else under a key that matches it. Null where it is absent or JSON's null. */
json_t *record_value(json_t *record, const char *key);

/* The same two for a list of spellings, which ends with null. `key` may be null. */
bool key_is_among(const char *key, const char *const *spellings);
json_t *record_value_among(json_t *record, const char *const *spellings);

/* Whether a key's name suggests that it says what to train. */
bool key_hints_at_training(const char *key);
