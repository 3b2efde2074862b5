/* The "model": a vocabulary, and the way in which a word is cut into its tokens. */
#pragma once

#include "data/tokenizer/merges.h"

#define COMMON_CHARACTERS 0x800 /* those of one and two bytes, which hold the whole byte alphabet */

typedef struct CachedWord CachedWord;

/* Byte-pair encoding: a word starts as one token a character, and neighbours merge. */
typedef struct {
    const Vocabulary *vocabulary;
    Merges merges;
    bool ignore_merges;    /* whether a word that is a token is taken whole */
    int32_t byte_ids[256]; /* the <0xNN> tokens that spell a character with no token; NO_TOKEN without them */
    bool drops_unknown;    /* whether a character that those cannot spell either is left out */
    int32_t unknown_id;    /* or else its token, which the vocabulary may lack */
    bool fuse_unknown;     /* whether a run of such characters is one token */
    int32_t common_ids[COMMON_CHARACTERS]; /* each character's own token, or NO_TOKEN */
    CachedWord
        *cache; /* [cache_mask + 1]: recent short words. Each has one slot, and evicts what was there */
    uint32_t cache_mask;
} Bpe;

Status bpe_refuse_unsupported(const json_t *model);
Status bpe_read(Bpe *bpe, const json_t *model, const Vocabulary *vocabulary);

/* Appends the ids of one word. */
Status bpe_encode(const Bpe *bpe, Piece word, Merger *merger, TokenIds *ids);

/* WordPiece: a word is cut, from its start, into the longest tokens that the vocabulary has. */
typedef struct {
    const Vocabulary *vocabulary;
    SpanBuffer prefix;     /* "##", on every piece but a word's first */
    int32_t unknown_id;    /* stands for a whole word that cannot be cut so */
    int64_t longest_word;  /* in characters; a longer one is unknown */
    int64_t longest_token; /* in bytes */
} WordPiece;

typedef struct {
    Vocabulary vocabulary;
    enum { MODEL_BPE, MODEL_WORD_PIECE } kind;
    Bpe bpe;
    WordPiece word_piece;
} TokenModel;

/* Refuses every other kind of model by name. `model` must stay where it is. */
Status token_model_read(TokenModel *model, const json_t *part);
void token_model_free(TokenModel *model);

/* Working memory, empty when zeroed, and kept from one word to the next. */
typedef struct {
    Merger merger;
    SpanBuffer piece;
} WordSpace;

/* Appends the ids of one word, and turns its offsets into their indices. */
Status token_model_encode(const TokenModel *model, Piece word, WordSpace *space, TokenIds *ids);
void word_space_free(WordSpace *space);
