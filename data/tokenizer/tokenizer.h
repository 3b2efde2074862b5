/* Text to token ids and back, by the pipeline that a tokenizer.json describes. */
#pragma once

#include "engine/base/util.h"

typedef struct Tokenizer Tokenizer;
typedef ARRAY(int32_t) TokenIds;

#define NO_TOKEN (-1)
#define IGNORED_LABEL (-100) /* in place of a token that is not trained */

/* Reads tokenizer.json in `folder`, or else BERT's vocab.txt, and the special tokens from the files
 * beside it. */
Status tokenizer_open(const char *folder, Tokenizer **tokenizer);

/* Plain bytes, for a model that has no tokenizer: ids 0 to 255, and 256 for the end of text. */
Tokenizer *tokenizer_for_bytes(void);
#define BYTE_TOKENIZER_SIZE 257

/* Writes the files from which tokenizer_open() and transformers get the tokenizer of plain bytes. */
Status tokenizer_write_for_bytes(const char *folder);

void tokenizer_close(Tokenizer *tokenizer); /* null is fine */

/* Appends the ids of `size` bytes of UTF-8, with no BOS or EOS around them. A failure, such as for invalid
 * UTF-8, appends nothing, and leaves it to the caller to name the text's file. One thread at a time. */
Status tokenizer_encode(Tokenizer *tokenizer, const char *text, size_t size, TokenIds *ids);

/* The same, and finds `count` rising byte offsets among the tokens. `places[i]` becomes the index
 * in `ids` of the first token that reaches past `offsets[i]`, or their count if none does. The ids are just
 * those of tokenizer_encode(), so that token may start before the offset. */
Status tokenizer_encode_placing(Tokenizer *tokenizer, const char *text, size_t size, const int64_t *offsets,
                                int64_t count, TokenIds *ids, int64_t *places);

/* The first added token that the UTF-8 `text` spells, such as <|im_end|>, or NO_TOKEN. It lies at
 * [*start, *end), without any spaces that it swallows. */
int32_t tokenizer_find_added(const Tokenizer *tokenizer, const char *text, size_t size, size_t *start,
                             size_t *end);
bool tokenizer_is_added(const Tokenizer *tokenizer, int32_t id);
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);

/* Appends a classifier's input: one encoded text, or a pair, with the tokens that go around them, such as
 * [CLS] and [SEP], and each token's type. The texts are cut to bring that down to `limit`, as by
 * transformers' truncation=True. Returns the length before cutting. `second` may be null. */
int64_t tokenizer_frame(const Tokenizer *tokenizer, const TokenIds *first, const TokenIds *second,
                        int32_t limit, TokenIds *ids, TokenIds *types);

/* The text of `ids`, as a new string of valid UTF-8: broken sequences and zero bytes become U+FFFD, and an id
 * with no token gives nothing. */
char *tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, bool skip_special);

int32_t tokenizer_size(const Tokenizer *tokenizer);      /* the highest id, plus one */
int32_t tokenizer_added_bos(const Tokenizer *tokenizer); /* what it puts before a text, or NO_TOKEN */
int32_t tokenizer_eos(const Tokenizer *tokenizer);       /* its `eos_token`, or NO_TOKEN */
int32_t tokenizer_unknown(const Tokenizer *tokenizer);   /* for text that it cannot spell, or NO_TOKEN */

/* Whether "add_bos_token" in tokenizer_config.json contradicts tokenizer.json, which is followed. */
bool tokenizer_disputes_bos(const Tokenizer *tokenizer);

/* The names of the files that can belong to a tokenizer, ending with null: what to download and to copy. */
extern const char *const TOKENIZER_FILES[];
