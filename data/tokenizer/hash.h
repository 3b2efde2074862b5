/* What the tokenizer's hash tables share. */
#pragma once

#include "data/span.h"

static inline uint64_t hash_next(uint64_t hash, uint64_t value)
{
    return (hash ^ hash >> 32 ^ value) * 0x9e3779b97f4a7c15u;
}

/* Goes on from `hash`, which is a seed or the hash of the text before. */
static inline uint64_t hash_text(uint64_t hash, Span text)
{
    for (int64_t i = 0; i < text.size; i++)
        hash = hash_next(hash, (uint8_t)text.bytes[i]);
    return hash;
}

static inline uint32_t hash_slot(uint64_t hash)
{
    return (uint32_t)(hash >> 32);
}

/* Differs from run to run, so that no file can crowd its keys into one slot. No result depends on it. */
static inline uint64_t hash_new_seed(void)
{
    return hash_next(0, (uint64_t)(seconds_now() * 1e9));
}
