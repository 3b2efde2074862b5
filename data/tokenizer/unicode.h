/* Unicode as the `tokenizers` package has it, where the system's libraries have another version. The package
 * uses several: an old one for BERT's classes and the normal forms, and recent ones for the rest. */
#pragma once

#include "data/span.h"

typedef struct {
    int32_t first, last;
    char category[3];
    int32_t to_lower; /* what is added to a character for its lower case */
} UnicodeRange;

typedef enum {
    SET_UNNORMALIZED, /* which no normal form changes, moves or joins to another */
    SET_BERT_CONTROLS,
    SET_BERT_ACCENTS,
    SET_BERT_PUNCTUATION,
} UnicodeSet;

bool unicode_is_in(UnicodeSet set, int32_t character);
const char *unicode_category(int32_t character); /* such as "Lu" */
int32_t unicode_lower(int32_t character);

/* These append ranges for the inside of a regular expression's [...]. */
void unicode_spell_set(SpanBuffer *out, UnicodeSet set);
void unicode_spell_newer(SpanBuffer *out, Span category); /* what PCRE2 may lack of "L", say, or of "Lu" */
