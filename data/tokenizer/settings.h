/* What transformers keeps beside a tokenizer.json: more added tokens, and their roles. */
#pragma once

#include "data/tokenizer/pipeline.h"

/* Reads those of the files that `folder` has. "add_bos_token" changes nothing, as in transformers 5
 * where there is a tokenizer.json: the post-processor alone says whether a text gets a BOS. */
Status tokenizer_read_settings(Tokenizer *tokenizer, const char *folder);
