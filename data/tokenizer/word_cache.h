/* The ids of short words that were met lately. A word has one slot, and pushes out whatever was there. */
#pragma once

#include "data/span.h"
#include "data/tokenizer/tokenizer.h"

#define LONGEST_CACHED_WORD 48

typedef struct CachedWord CachedWord;

/* Release with free(cache.slots). */
typedef struct {
    CachedWord *slots; /* [slot_mask + 1] */
    uint32_t slot_mask;
} WordCache;

/* Takes at most 1 MiB, and less for a small vocabulary. */
WordCache word_cache_new(int32_t vocabulary_size);

/* Appends the ids of `word`, which is not empty, if they are known. */
bool word_cache_recall(const WordCache *cache, Span word, TokenIds *ids);

/* Keeps the ids from index `first` on as those of `word`, if both fit a slot. */
void word_cache_keep(const WordCache *cache, Span word, const TokenIds *ids, int64_t first);
