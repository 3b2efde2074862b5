#include "data/tokenizer/word_cache.h"

#include "data/tokenizer/hash.h"

#define MAX_SLOTS (1 << 14)

struct CachedWord {
    uint8_t size, count;
    char contents[62]; /* `size` bytes of text, then `count` ids */
};

WordCache word_cache_new(int32_t vocabulary_size)
{
    int32_t count = 1;
    while (count < MIN(vocabulary_size, MAX_SLOTS))
        count *= 2;
    return (WordCache){host_zeroed(count, sizeof(CachedWord)), count - 1};
}

static CachedWord *slot_of(const WordCache *cache, Span word)
{
    return &cache->slots[hash_slot(hash_text(0, word)) & cache->slot_mask];
}

bool word_cache_recall(const WordCache *cache, Span word, TokenIds *ids)
{
    if (word.size > LONGEST_CACHED_WORD)
        return false;
    const CachedWord *slot = slot_of(cache, word);
    if (slot->size != word.size || memcmp(slot->contents, word.bytes, word.size) != 0)
        return false;
    ARRAY_RESERVE(ids, ids->count + slot->count);
    for (int i = 0; i < slot->count; i++)
        memcpy(&ids->items[ids->count++], slot->contents + word.size + i * sizeof(int32_t), sizeof(int32_t));
    return true;
}

void word_cache_keep(const WordCache *cache, Span word, const TokenIds *ids, int64_t first)
{
    int64_t count = ids->count - first;
    size_t id_bytes = count * sizeof(int32_t);
    if (word.size > LONGEST_CACHED_WORD || count == 0 || word.size + id_bytes > sizeof cache->slots->contents)
        return;
    CachedWord *slot = slot_of(cache, word);
    slot->size = (uint8_t)word.size;
    slot->count = (uint8_t)count;
    memcpy(slot->contents, word.bytes, word.size);
    memcpy(slot->contents + word.size, ids->items + first, id_bytes);
}
