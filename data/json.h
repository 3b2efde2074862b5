/* JSON files through Jansson, as Python writes them and as editors save them. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "data/json_size.h"
#include "engine/base/status.h"

/* Reads a file that holds one object, within data/json_size.h's limits. Release it with json_decref(). A
 * failure names the file and the line. The file is UTF-8, or has a byte order mark. An integer too large for
 * 64 bits becomes a real, Infinity becomes 1e308, and NaN becomes null. */
Status json_read_object(const char *path, json_t **object);

/* Writes indented, in the order of insertion, and atomically. */
Status json_write_file(const char *path, const json_t *value);

/* The member `key`, or null where it is absent or JSON's null. `object` may be null too. */
json_t *json_member(const json_t *object, const char *key);

/* A number, or JSON's null for one that is not finite. */
json_t *json_finite(double value);

/* JSON holds only UTF-8, and a path or a message may be otherwise: its other bytes then become "?". */
json_t *json_text(const char *text);
bool text_is_utf8(const char *text);

/* Jansson reads no key that holds \u0000, so these two noncharacters stand for it there. */
#define JSON_NUL_IN_KEY "\xef\xb7\x90\xef\xb7\xaf"
