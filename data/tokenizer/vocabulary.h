/* The model's "vocab": the text of each id, and the id of each text. */
#pragma once

#include "data/tokenizer/part.h"
#include "data/tokenizer/tokenizer.h"

/* A hash table of indices, with linear probing: the owner keeps and compares the items. The vocabulary and
 * the merges use it for speed; all other tables in data/ are JSON objects. Release with free(table.slots). */
typedef struct {
    int32_t *slots; /* [mask + 1], each an index or NO_TOKEN */
    uint32_t mask;
    uint64_t seed; /* differs from run to run, so that no file can crowd its keys into one slot */
} HashTable;

HashTable hash_table_new(int64_t count);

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

typedef struct VocabularyEntry VocabularyEntry;

typedef struct {
    int32_t count;            /* of tokens, which is below `size` where ids are skipped */
    int32_t size;             /* the highest id, plus one */
    SpanBuffer texts;         /* end to end */
    VocabularyEntry *entries; /* [size]: where each id's text lies */
    HashTable ids;
} Vocabulary;

Status vocabulary_read(Vocabulary *vocabulary, json_t *vocab);
void vocabulary_free(Vocabulary *vocabulary);

int32_t vocabulary_find(const Vocabulary *vocabulary, Span text); /* or NO_TOKEN */
Span vocabulary_text(const Vocabulary *vocabulary, int32_t id);   /* null bytes if no token has this id */

/* The longest token of at least `shortest` bytes that `text` starts with, and its size; or NO_TOKEN. */
int32_t vocabulary_find_longest(const Vocabulary *vocabulary, Span text, int64_t shortest, int64_t *size);

/* Byte-level BPE spells each of the 256 bytes as a visible character: Latin-1's visible ones as themselves,
 * and the other 68, in order, from U+0100 on. */
static inline int32_t byte_alphabet_character(uint8_t byte)
{
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + (byte - 0x7f);
    return byte == 0xad ? 0x143 : byte;
}

/* The byte that `character` spells, or -1. */
static inline int byte_alphabet_byte(int32_t character)
{
    if (character < 0x100)
        return byte_alphabet_character((uint8_t)character) == character ? character : -1;
    if (character < 0x121)
        return character - 0x100;
    if (character < 0x143)
        return 0x7f + (character - 0x121);
    return character == 0x143 ? 0xad : -1;
}
