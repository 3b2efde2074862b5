/* The model's "vocab": the text of each id, and the id of each text. */
#pragma once

#include "data/json.h"
#include "data/span.h"
#include "data/tokenizer/limits.h"
#include "data/tokenizer/tokenizer.h"

typedef struct VocabularyEntry VocabularyEntry;

typedef struct {
    int32_t count;            /* of tokens, which is below `size` where ids are skipped */
    int32_t size;             /* the highest id, plus one */
    SpanBuffer texts;         /* end to end */
    VocabularyEntry *entries; /* [size]: where each id's text lies */
    int32_t *slots;           /* [slot_mask + 1]: a hash table of ids */
    uint32_t slot_mask;
    uint64_t seed;
} Vocabulary;

Status vocabulary_read(Vocabulary *vocabulary, json_t *vocab);
void vocabulary_free(Vocabulary *vocabulary);

int32_t vocabulary_find(const Vocabulary *vocabulary, Span text); /* or NO_TOKEN */
Span vocabulary_text(const Vocabulary *vocabulary, int32_t id);   /* null bytes if no token has this id */

/* The longest token of at least `shortest` bytes that `text` starts with, and its size; or NO_TOKEN. */
int32_t vocabulary_find_longest(const Vocabulary *vocabulary, Span text, int64_t shortest, int64_t *size);

/* The slots of a hash table for `count` items, each NO_TOKEN. Their number is `*mask` + 1, a power of two. */
int32_t *hash_slots_new(int64_t count, uint32_t *mask);
