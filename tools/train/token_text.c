#include "tools/train/token_text.h"

#include <stdlib.h>
#include <string.h>

#include "data/span.h"

#define TOKENS_BEFORE 8
#define LONGEST_CHARACTER 4 /* in bytes, and so in tokens */

char *token_text(const Tokenizer *tokenizer, const int32_t *ids, int64_t start, int64_t end,
                 bool skip_special)
{
    int64_t from = MAX(start - TOKENS_BEFORE, 0);
    char *before = tokenizer_decode(tokenizer, ids + from, start - from, skip_special);
    for (int i = 1; i < LONGEST_CHARACTER && from > 0 && text_starts_with(before, REPLACEMENT_CHARACTER);
         i++) {
        free(before);
        from--;
        before = tokenizer_decode(tokenizer, ids + from, start - from, skip_special);
    }
    char *all = tokenizer_decode(tokenizer, ids + from, end - from, skip_special);
    char *text = text_starts_with(all, before)
                     ? text_copy(all + strlen(before))
                     : tokenizer_decode(tokenizer, ids + start, end - start, skip_special);
    free(before);
    free(all);
    return text;
}
