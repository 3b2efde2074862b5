/* Inside a tokenizer: the stages that a tokenizer.json describes. */
#pragma once

#include "data/tokenizer/added_tokens.h"
#include "data/tokenizer/model.h"

/* ---- normalizer.c ---- */

typedef struct NormalizerStep NormalizerStep;
typedef ARRAY(NormalizerStep) Normalizer;

Status normalizer_read(Normalizer *normalizer, const json_t *part);
void normalizer_free(Normalizer *normalizer);

/* Turns the piece into its normalized form, which may be kept in `storage`. The caller frees that. */
Status normalizer_run(const Normalizer *normalizer, Piece *piece, SpanBuffer *storage);

/* ---- pre_tokenizer.c: cuts normalized text into words, spelled as the vocabulary spells them ---- */

typedef struct PreTokenizerStep PreTokenizerStep;
typedef ARRAY(PreTokenizerStep) PreTokenizer;

Status pre_tokenizer_read(PreTokenizer *pre_tokenizer, const json_t *part);
void pre_tokenizer_free(PreTokenizer *pre_tokenizer);

typedef Status WordVisitor(void *context, Piece word);

/* Visits the words of `piece` in order. An empty one only carries offsets that no word took. */
Status pre_tokenizer_run(const PreTokenizer *pre_tokenizer, Piece piece, WordVisitor *visit, void *context);

/* ---- post_processor.c: the tokens that go around a text or a pair, and the type of each part ---- */

enum { FIRST_TEXT = -2, SECOND_TEXT = -3 };

typedef struct {
    int32_t id; /* a token, or one of the texts */
    int32_t type;
} TemplateItem;

typedef ARRAY(TemplateItem) Template;

typedef struct {
    Template single, pair;
    int32_t bos; /* the token that goes before a single text, or NO_TOKEN */
} PostProcessor;

/* Every id must be below `size`. */
Status post_processor_read(PostProcessor *processor, const json_t *part, int32_t size);
void post_processor_free(PostProcessor *processor);

/* ---- decoder.c: turns the texts of tokens back into the text that they stand for ---- */

typedef struct DecoderStep DecoderStep;
typedef ARRAY(DecoderStep) Decoder;

Status decoder_read(Decoder *decoder, const json_t *part);
void decoder_free(Decoder *decoder);

/* A new string of valid UTF-8, with U+FFFD for broken sequences and for zero bytes. */
char *decoder_run(const Decoder *decoder, const Span *tokens, int64_t count);

/* ---- The whole. Text passes through the members from the top, and ids come back by the decoder. ---- */

struct Tokenizer {
    TokenFinder raw_finder;
    Normalizer normalizer;
    TokenFinder normalized_finder;
    PreTokenizer pre_tokenizer;
    TokenModel model;
    PostProcessor post_processor;

    Decoder decoder;
    AddedTokens added;
    TokenFinder spelling_finder; /* of every added token, as it is spelled */
    int32_t eos;
    bool disputes_bos;
};

/* Fills a zeroed tokenizer from the contents of a tokenizer.json. A failure does not name the file. */
Status pipeline_read(Tokenizer *tokenizer, const json_t *description);

/* Builds the finders. No token may be added after this. */
Status pipeline_finish(Tokenizer *tokenizer);
