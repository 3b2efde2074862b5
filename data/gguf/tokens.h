/* A tokenizer as the entries of a GGUF file. */
#pragma once

#include "data/gguf/gguf.h"
#include "data/tokenizer/part.h"
#include "data/tokenizer/tokenizer.h"
#include "engine/base/reporter.h"

/* Which of llama.cpp's built-in tokenizers does what a tokenizer.json describes. A GGUF file holds no
 * pipeline, only the name of one. */
typedef struct {
    const char *splitter; /* tokenizer.ggml.pre, for byte-level BPE; null for BPE with byte fallback */
    PrependScheme prefix; /* the latter's: the pieces of a text that get a space in front */
} Scheme;

/* Refuses a pipeline that llama.cpp lacks, and says where the nearest one differs only for some texts. */
Status scheme_find(const char *folder, const Tokenizer *tokenizer, const Reporter *reporter, Scheme *scheme);

typedef struct {
    const char *folder; /* the tokenizer's */
    const Tokenizer *tokenizer;
    int32_t rows;         /* of the model's table of tokens */
    const int32_t *stops; /* at least one, the most needed first */
    int stop_count;
    const char *chat_prompt; /* a sample of what the chat template gives, or null where there is none */
    bool with_merges;        /* even with byte fallback, where llama.cpp goes by scores */
} TokenSettings;

/* What a prompt for the file must allow for. */
typedef struct {
    Scheme scheme;
    Span added_bos; /* the text of the token that llama.cpp and Ollama put first; empty for none */
} TokenFacts;

/* Adds the tokenizer.ggml entries, and general.name, by which llama.cpp chooses some of its rules for
 * tokens. What it would tokenise otherwise than the tokenizer does is refused or noted. */
Status gguf_set_tokens(Gguf *gguf, const TokenSettings *settings, const char *name, const Reporter *reporter,
                       TokenFacts *facts);
