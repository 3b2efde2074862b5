/* From the JSON that Python and editors write to the strict UTF-8 JSON that Jansson reads. The first two
 * replace `*text`, which is from malloc() and has a zero after its `*size` bytes. No line moves. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "engine/base/status.h"

/* Converts from the encoding that a byte order mark names, if there is one. `path` is for the message. */
Status json_recode_as_utf8(const char *path, char **text, size_t *size);

/* Respells the numbers and keys that Jansson refuses, as json_read_object() describes. False if there were
 * none. Unless it `rounds`, an integer too large for 64 bits is like Infinity. */
bool json_respell_strictly(char **text, size_t *size, bool rounds);

/* Whether what stands for Infinity lies at any depth in `value`. */
bool json_holds_huge_number(json_t *value);

/* Writes \ufffd over each escape that is half of a surrogate pair, as an emoji cut in two leaves. False if
 * there was none. */
bool json_replace_lone_surrogates(char *text, size_t size);
