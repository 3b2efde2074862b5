/* Added tokens, such as <|im_end|>: texts that become one id each, and that the model never sees. */
#pragma once

#include "data/tokenizer/vocabulary.h"

typedef struct {
    char *content;
    int32_t id;
    bool special;        /* decoding can skip it */
    bool normalized;     /* it is looked for after the normalizer has run, not before */
    bool lstrip, rstrip; /* it takes the white space before it, or after it */
    bool single_word;    /* it is not found inside a word */
} AddedToken;

/* Empty when zeroed. */
typedef struct {
    ARRAY(AddedToken) list;
    json_t *by_content;   /* each token's place in the list */
    ARRAY(int32_t) by_id; /* the same, or NO_TOKEN; its count is the highest id plus one */
    int32_t appended;     /* how many have ids after the vocabulary's */
    int64_t total_bytes;
} AddedTokens;

/* Adds the token that an object describes, or changes its settings. As in `tokenizers`, an "id" there counts
 * for nothing: a token keeps the id that it has in the vocabulary, or else gets the next. */
Status added_tokens_add(AddedTokens *tokens, const json_t *description, const Vocabulary *vocabulary);
void added_tokens_free(AddedTokens *tokens);

/* Each gives null if there is none. */
const AddedToken *added_token_with_content(const AddedTokens *tokens, const char *content);
const AddedToken *added_token_with_id(const AddedTokens *tokens, int32_t id);

typedef struct TrieNode TrieNode;

/* Finds added tokens in text: the leftmost, and of those the longest. It is a trie over bytes, empty when
 * zeroed. Release with free(finder.items). */
typedef ARRAY(TrieNode) TokenFinder;

/* `token` must stay where it is for as long as the finder is used. */
void token_finder_add(TokenFinder *finder, Span text, const AddedToken *token);

/* The first token in `text` and where it lies, or null. */
const AddedToken *token_finder_first(const TokenFinder *finder, Span text, Span *found);

/* A walk through a text, which starts with both offsets at zero. */
typedef struct {
    Span text;
    int64_t searched; /* where the search goes on */
    int64_t taken;    /* where the next plain text starts, which is further on after stripped white space */
} TokenSearch;

/* The next token, and the plain text before it. At the end: null, and the plain text that is left. */
const AddedToken *token_finder_next(const TokenFinder *finder, TokenSearch *search, Span *before);
