/* What a tokenizer searches text for: a string or a regular expression. */
#pragma once

#include "data/json.h"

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
