/* A tokenizer as the entries of a GGUF file. */
#pragma once

#include "data/gguf/gguf.h"
#include "data/gguf/scheme.h"

typedef struct {
    const char *folder; /* the tokenizer's */
    const Tokenizer *tokenizer;
    int32_t rows;         /* of the model's table of tokens */
    const int32_t *stops; /* at least one, the most needed first */
    int stop_count;
    const char *chat_prompt; /* a sample of what the chat template gives, or null where there is none */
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
