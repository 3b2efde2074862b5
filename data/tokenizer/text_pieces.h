/* Tokenises a text of any size a piece at a time. The ids equal those of the whole text encoded at once. */
#pragma once

#include "data/span.h"
#include "data/tokenizer/tokenizer.h"

/* The most text that is held while no safe place to end a piece turns up. */
#define UNBROKEN_TEXT_LIMIT (512 * KIB)

/* Set `tokenizer`, and leave the rest zero. */
typedef struct {
    Tokenizer *tokenizer;
    SpanBuffer text; /* the current piece, and what has come since */
    int64_t end;     /* of that piece */
    TokenIds piece;  /* its ids */
    int64_t given;   /* how many of those the caller has had, from this piece or the one before */
    TokenIds overlap, next;
} TextPieces;

/* Takes more of the text, and appends the ids that are now certain. Empty text ends it, and gives the rest. A
 * failure leaves it to the caller to name the file. */
Status text_pieces_add(TextPieces *pieces, Span more, TokenIds *ids);

void text_pieces_release(TextPieces *pieces);
