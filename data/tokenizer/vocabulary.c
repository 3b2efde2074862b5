#include "data/tokenizer/vocabulary.h"

/* The limit on a JSON file's size keeps these within 32 bits. */
struct VocabularyEntry {
    int32_t start; /* NO_TOKEN for an id that is skipped */
    int32_t size;
};

HashTable hash_table_new(int64_t count)
{
    int64_t size = 2;
    while (size * 2 < count * 3)
        size *= 2;
    int32_t *slots = host_resize(NULL, size, sizeof *slots);
    for (int64_t i = 0; i < size; i++)
        slots[i] = NO_TOKEN;
    return (HashTable){slots, (uint32_t)(size - 1), hash_next(0, (uint64_t)(seconds_now() * 1e9))};
}

static Span text_of(const Vocabulary *vocabulary, int32_t id)
{
    return (Span){vocabulary->texts.items + vocabulary->entries[id].start, vocabulary->entries[id].size};
}

/* The slot that holds the id of `text`, or the empty one where it belongs. */
static int32_t *find_slot(const Vocabulary *vocabulary, Span text, uint64_t hash)
{
    for (uint32_t at = hash_slot(hash);; at++) {
        int32_t *slot = &vocabulary->ids.slots[at & vocabulary->ids.mask];
        if (*slot == NO_TOKEN || (vocabulary->entries[*slot].size == text.size &&
                                  span_starts_with(text_of(vocabulary, *slot), text)))
            return slot;
    }
}

static Status measure(Vocabulary *vocabulary, json_t *vocab)
{
    if (json_object_size(vocab) == 0)
        return FAIL("the model has no \"vocab\" of tokens and their ids; " REMEDY_DAMAGED);
    const char *text;
    json_t *id;
    json_object_foreach (vocab, text, id) {
        if (strlen(text) > MAX_TOKEN_BYTES)
            return FAIL("a token of the \"vocab\" has more than %d bytes; " REMEDY_DAMAGED, MAX_TOKEN_BYTES);
        if (!json_is_integer(id) || json_integer_value(id) < 0 || json_integer_value(id) >= TOKEN_ID_LIMIT)
            return FAIL("the id of the token \"%s\" must be a whole number from 0 to %d; " REMEDY_DAMAGED,
                        text, TOKEN_ID_LIMIT - 1);
        vocabulary->size = MAX(vocabulary->size, (int32_t)json_integer_value(id) + 1);
        vocabulary->count++;
    }
    return STATUS_OK;
}

static Status add(Vocabulary *vocabulary, const char *key, int32_t id)
{
    if (vocabulary->entries[id].start != NO_TOKEN)
        return FAIL("the token \"%s\" has the id %d of another; " REMEDY_DAMAGED, key, id);
    int32_t start = (int32_t)vocabulary->texts.count;
    span_append_replacing(&vocabulary->texts, span_of(key), span_of(JSON_NUL_IN_KEY), ZERO_BYTE);
    vocabulary->entries[id] = (VocabularyEntry){start, (int32_t)vocabulary->texts.count - start};
    Span text = text_of(vocabulary, id);
    *find_slot(vocabulary, text, hash_text(vocabulary->ids.seed, text)) = id;
    return STATUS_OK;
}

Status vocabulary_read(Vocabulary *vocabulary, json_t *vocab)
{
    TRY(measure(vocabulary, vocab));
    vocabulary->ids = hash_table_new(vocabulary->count);
    vocabulary->entries = host_zeroed(vocabulary->size, sizeof *vocabulary->entries);
    for (int32_t id = 0; id < vocabulary->size; id++)
        vocabulary->entries[id].start = NO_TOKEN;
    const char *key;
    json_t *id;
    json_object_foreach (vocab, key, id) {
        TRY(add(vocabulary, key, (int32_t)json_integer_value(id)));
    }
    return STATUS_OK;
}

void vocabulary_free(Vocabulary *vocabulary)
{
    free(vocabulary->texts.items);
    free(vocabulary->entries);
    free(vocabulary->ids.slots);
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Span text)
{
    return *find_slot(vocabulary, text, hash_text(vocabulary->ids.seed, text));
}

int32_t vocabulary_find_longest(const Vocabulary *vocabulary, Span text, int64_t shortest, int64_t *size)
{
    int32_t longest = NO_TOKEN;
    uint64_t hash = vocabulary->ids.seed;
    for (int64_t end = 1; end <= text.size; end++) {
        hash = hash_next(hash, (uint8_t)text.bytes[end - 1]);
        int32_t id = end < shortest ? NO_TOKEN : *find_slot(vocabulary, span_slice(text, 0, end), hash);
        if (id != NO_TOKEN) {
            longest = id;
            *size = end;
        }
    }
    return longest;
}

Span vocabulary_text(const Vocabulary *vocabulary, int32_t id)
{
    if (id < 0 || id >= vocabulary->size || vocabulary->entries[id].start == NO_TOKEN)
        return (Span){0};
    return text_of(vocabulary, id);
}
