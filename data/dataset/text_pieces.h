/* The ids of a text of any size, a piece at a time. They equal those of the whole text encoded at once. */
#pragma once

#include "data/formats/limits.h"
#include "data/formats/text_stream.h"
#include "data/tokenizer/tokenizer.h"

/* Set `stream` and `tokenizer`, and leave the rest zero. */
typedef struct {
    TextStream *stream;
    Tokenizer *tokenizer;
    bool finished;

    ARRAY(char) text; /* the current piece */
    TokenIds piece;   /* its ids */
    int64_t given;    /* how many of those the caller has had, from this piece or the one before */
    TokenIds overlap, next;
} TextPieces;

/* Appends the next ids, which may be none. Call it until `finished` is set. */
Status text_pieces_next(TextPieces *pieces, TokenIds *ids);

void text_pieces_release(TextPieces *pieces);
