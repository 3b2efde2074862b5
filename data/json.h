/* JSON through Jansson, as Python writes it and as editors save it. */
#pragma once

#include <jansson.h>

#include "data/span.h"

/* Checked before Jansson builds a tree, which can take 80 times the bytes of its text. */
#define JSON_FILE_LIMIT ((int64_t)64 << 20) /* bytes */
#define JSON_DEPTH_LIMIT 128
#define JSON_VALUE_LIMIT 1000000
#define JSON_VOCABULARY_VALUE_LIMIT 4000000

/* Of one text, or summed over several that are held at once. */
typedef struct {
    int64_t bytes;
    int64_t values;     /* keys too */
    int64_t containers; /* the lists and objects among them, which cost the most */
} JsonSize;

/* Adds a UTF-8 text to `total`, and fails as soon as that passes a limit. A quarter of `value_limit` may be
 * containers. Text that is not JSON is counted no lower than what a parser could make of it. */
Status json_size_add(const char *path, const char *text, size_t size, int64_t value_limit, JsonSize *total);

/* As json_loadb(), but it accepts what Python writes: NaN becomes null and Infinity 1e308. An integer too
 * large for 64 bits becomes a real if `rounds`, and is like Infinity if not. A zero must follow the text. */
json_t *json_parse_python(Span text, size_t flags, bool rounds, json_error_t *error);
bool json_holds_huge_number(json_t *value); /* whether that stand-in for Infinity is anywhere in it */

/* Jansson reads no key that holds \u0000, so these two noncharacters stand for it there. */
#define JSON_NUL_IN_KEY "\xef\xb7\x90\xef\xb7\xaf"

/* Writes \ufffd over each escape that is half of a surrogate pair, as an emoji cut in two leaves. False if
 * there was none. */
bool json_replace_lone_surrogates(char *text, size_t size);

/* Reads a text file that holds one object, within the limits. Release it with json_decref(). A failure names
 * the file and the line. */
Status json_read_object(const char *path, json_t **object);
Status json_read_if_present(const char *path, json_t **object); /* a missing file leaves `*object` alone */

/* Writes indented, in the order of insertion, and atomically. */
Status json_write_file(const char *path, const json_t *value);

/* The member `key`, or null where it is absent or JSON's null. `object` may be null too. */
json_t *json_member(const json_t *object, const char *key);

/* A number, or JSON's null for one that is not finite. */
json_t *json_finite(double value);

/* JSON holds only UTF-8, and a path or a message may be otherwise: its other bytes then become "?". */
json_t *json_text(const char *text);
bool text_is_utf8(const char *text);

/* Adds to a set of strings: an object, which is created if it is null. False if `key` was there already. */
bool json_set_add(json_t **set, const char *key);

json_t *json_of_span(Span text); /* which is valid UTF-8 */

static inline Span span_of_json(const json_t *string)
{
    return (Span){json_string_value(string), (int64_t)json_string_length(string)};
}
