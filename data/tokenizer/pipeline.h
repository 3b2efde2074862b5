/* Inside a tokenizer. Text passes through its members from the top, and ids come back by the decoder. */
#pragma once

#include "data/tokenizer/added_tokens.h"
#include "data/tokenizer/decoder.h"
#include "data/tokenizer/model.h"
#include "data/tokenizer/normalizer.h"
#include "data/tokenizer/post_processor.h"
#include "data/tokenizer/pre_tokenizer.h"
#include "data/tokenizer/token_finder.h"
#include "data/tokenizer/tokenizer.h"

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
