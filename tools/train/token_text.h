#pragma once

#include "data/tokenizer/tokenizer.h"

/* The text of ids[start, end) as it reads after those before them, as a new string. Decoding them alone could
 * lose a leading space, which depends on whether a token starts the text. */
char *token_text(const Tokenizer *tokenizer, const int32_t *ids, int64_t start, int64_t end,
                 bool skip_special);
