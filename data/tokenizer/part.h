/* The parts of a tokenizer.json: objects with a "type" and settings. A failure here, and in every reader of a
 * part, leaves it to the caller to name the file. */
#pragma once

#include "data/json.h"

/* Well above real use, and little enough to keep time and memory linear in the text. */
#define TOKEN_ID_LIMIT (1 << 22)
#define MAX_TOKEN_BYTES 4096
#define MAX_VOCAB_LINES (1 << 20) /* of a vocab.txt */
#define MAX_VOCAB_FILE_BYTES (32 << 20)

#define MAX_ADDED_TOKENS (1 << 18)
#define MAX_ADDED_TOKEN_BYTES 256       /* a search may read this far again from each byte of a text */
#define MAX_ADDED_TOTAL_BYTES (4 << 20) /* each is a node in two tries */

#define MAX_PARTS 64 /* of one normalizer, pre_tokenizer, post_processor or decoder */
#define MAX_SEQUENCE_DEPTH 8
#define MAX_RESPELLING_PARTS 2 /* ByteLevel and Metaspace pre-tokenizers, each of which may double a text */
#define MAX_TEMPLATE_ITEMS 64
#define MAX_GROWTH 16 /* of a text, by a normalizer or a decoder */

#define MAX_PATTERN_BYTES 8192
#define MAX_REPEAT_DIGITS 3 /* of n in {n} and {n,m} */

#define REMEDY_DAMAGED "fix the file or fetch it again"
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

/* Metaspace is a pre-tokenizer and a decoder: SentencePiece's mark for a space. */
typedef enum { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER } PrependScheme;

typedef struct {
    Span mark;            /* lives as long as the part */
    PrependScheme scheme; /* which pieces get a mark in front: all, the text's first, or none */
    bool split;           /* whether a mark starts a new word */
} Metaspace;

Status metaspace_read(Metaspace *metaspace, const json_t *part);

/* ---- pattern.c: what a tokenizer searches text for, a string or a regular expression ---- */

typedef struct Pattern Pattern;

#define GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

Pattern *pattern_from_string(Span string); /* which is not empty */

/* In Oniguruma's dialect, and known to take linear time. */
Status pattern_from_linear_regex(Span regex, Pattern **pattern);

/* The part's "pattern", of either kind. A search that would take more than linear time fails. */
Status pattern_read(const json_t *part, Pattern **pattern);
void pattern_free(Pattern *pattern); /* null is fine */

typedef Status SegmentVisitor(void *context, Span segment, bool is_match);

/* Visits the matches in `text`, which is valid UTF-8, and the gaps between them, in order. A match may be
 * empty; a gap is not. */
Status pattern_visit(Pattern *pattern, Span text, SegmentVisitor *visit, void *context);
