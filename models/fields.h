/* Typed members of a configuration file. The first fault sticks, so a reader checks once, at its end. */
#pragma once

#include <stdbool.h>

#include "data/json.h"

typedef struct {
    const char *path;
    const json_t *object;
    Status *status;
} Fields;

/* As a fallback: there is none. A member that is null counts as absent. */
#define REQUIRED (-1)

int32_t field_count(Fields fields, const char *key, int32_t fallback, int32_t least, int32_t most);
double field_number(Fields fields, const char *key, double fallback, double least, double most);

/* A list of one to `capacity` whole numbers from 1 to `most`. Returns its length, which is 0 if it is absent.
 */
int field_counts(Fields fields, const char *key, int32_t *counts, int capacity, int32_t most);

bool field_flag(Fields fields, const char *key, bool fallback);
const char *field_text(Fields fields, const char *key, const char *fallback);

/* The members of an object inside; it has none if it is absent. */
Fields field_object(Fields fields, const char *key);

/* Whether a member is there and is not false, empty or null. */
bool field_is_set(Fields fields, const char *key);

/* Records "PATH: message", unless there is a fault already. */
void fields_refuse(Fields fields, const char *format, ...) PRINTF_LIKE(2);
