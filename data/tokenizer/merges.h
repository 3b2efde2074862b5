/* The model's "merges": which two tokens make a third. The earlier in the list, the sooner. */
#pragma once

#include "data/tokenizer/piece.h"
#include "data/tokenizer/vocabulary.h"

#define NO_RANK NO_TOKEN /* what an empty slot holds */

typedef struct {
    int32_t left, right, merged;
} Merge;

typedef struct {
    Merge *by_rank;
    int32_t count;
    HashTable ranks;
    bool joins[256][256]; /* [a left half's last byte][a right half's first]: whether any merge has them */
} Merges;

Status merges_read(Merges *merges, const json_t *list, const Vocabulary *vocabulary);
void merges_free(Merges *merges);

int32_t merges_rank(const Merges *merges, int32_t left, int32_t right); /* or NO_RANK */

/* False where a token that ends with `last` and a next that starts with `first` can never end up in one,
 * whatever each merges with before. */
static inline bool merges_can_join(const Merges *merges, char last, char first)
{
    return merges->joins[(uint8_t)last][(uint8_t)first];
}

typedef struct MergerSymbol MergerSymbol;

/* Applies merges to a row of tokens, the lowest rank first and then the leftmost, in n log n time. It is
 * empty when zeroed, and is kept from one row to the next. */
typedef struct {
    ARRAY(MergerSymbol) symbols;
    ARRAY(uint64_t) queue;
} Merger;

void merger_add(Merger *merger, int32_t id);

/* Merges what was added, appends the result to `ids`, and starts a new row. `positions` in the row become
 * indices of ids. */
void merger_flush(Merger *merger, const Merges *merges, Offsets positions, TokenIds *ids);

void merger_free(Merger *merger);
