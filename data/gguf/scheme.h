/* Which of llama.cpp's built-in tokenizers does what a tokenizer.json describes. A GGUF file holds no
 * pipeline, only the name of one. */
#pragma once

#include "data/tokenizer/metaspace.h"
#include "data/tokenizer/tokenizer.h"
#include "engine/base/reporter.h"

typedef struct {
    const char *splitter; /* tokenizer.ggml.pre, for byte-level BPE; null for BPE with byte fallback */
    PrependScheme prefix; /* the latter's: the pieces of a text that get a space in front */
} Scheme;

/* Refuses a pipeline that llama.cpp lacks, and says where the nearest one differs only for some texts. */
Status scheme_find(const char *folder, const Tokenizer *tokenizer, const Reporter *reporter, Scheme *scheme);
