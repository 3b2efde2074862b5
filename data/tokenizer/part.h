/* The parts of a tokenizer.json: objects with a "type" and settings. A failure here, and in every reader of a
 * part, leaves it to the caller to name the file. */
#pragma once

#include "data/json.h"
#include "data/span.h"
#include "data/tokenizer/limits.h"

#define REMEDY_DAMAGED "mend the file or fetch it again"
#define REMEDY_UNSUPPORTED "use a model with a WordPiece, byte-level BPE or byte-fallback BPE tokenizer"

typedef Status PartReader(void *target, const json_t *part);

/* Calls `read` on the part, or on each part in the list `list_key` of a Sequence. An absent part is fine. */
Status part_read_each(const json_t *part, const char *list_key, PartReader *read, void *target);

bool part_is(const json_t *part, const char *type);

/* Fails with the name of the part's type. `role` is its key in the file, such as "normalizer". */
Status part_refuse(const json_t *part, const char *role);

/* Leaves `*flag` as it is where the setting is absent. */
Status part_flag(const json_t *part, const char *key, bool *flag);

/* A setting that must be there. The text lives as long as the part. */
Status part_text(const json_t *part, const char *key, Span *text);
Status part_character(const json_t *part, const char *key, Span *character);

/* A setting that names one of `count` choices. Leaves `*choice` as it is where the setting is absent. */
Status part_choice(const json_t *part, const char *key, const char *const *names, int count, int *choice);

/* A token with a role is given as a string, or as an object with settings. Null for anything else. */
static inline const char *part_token_content(const json_t *token)
{
    return json_string_value(json_is_object(token) ? json_member(token, "content") : token);
}
