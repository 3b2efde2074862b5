/* The settings of Metaspace, a pre-tokenizer and a decoder: SentencePiece's mark for a space. */
#pragma once

#include "data/json.h"
#include "data/span.h"

typedef enum { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER } PrependScheme;

typedef struct {
    Span mark;            /* lives as long as the part */
    PrependScheme scheme; /* which pieces get a mark in front: all, the text's first, or none */
    bool split;           /* whether a mark starts a new word */
} Metaspace;

Status metaspace_read(Metaspace *metaspace, const json_t *part);
