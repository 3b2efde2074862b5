/* Byte-pair encoding. */
#include <stdio.h>

#include "data/tokenizer/model.h"

#define MAX_CACHED_WORDS (1 << 14) /* 1 MiB */
#define MAX_CACHED_BYTES 48

struct CachedWord {
    uint8_t size, count;
    char contents[62]; /* `size` bytes of text, then `count` ids */
};

static CachedWord *slot_of(const Bpe *bpe, Span word)
{
    return &bpe->cache[hash_slot(hash_text(0, word)) & bpe->cache_mask];
}

static bool word_cache_recall(const Bpe *bpe, Span word, TokenIds *ids)
{
    if (word.size > MAX_CACHED_BYTES)
        return false;
    const CachedWord *slot = slot_of(bpe, word);
    if (slot->size != word.size || memcmp(slot->contents, word.bytes, word.size) != 0)
        return false;
    ARRAY_RESERVE(ids, ids->count + slot->count);
    for (int i = 0; i < slot->count; i++)
        memcpy(&ids->items[ids->count++], slot->contents + word.size + i * sizeof(int32_t), sizeof(int32_t));
    return true;
}

/* Keeps the ids from index `first` on as those of `word`, if both fit a slot. */
static void word_cache_keep(const Bpe *bpe, Span word, const TokenIds *ids, int64_t first)
{
    int64_t count = ids->count - first;
    size_t id_bytes = count * sizeof(int32_t);
    if (word.size > MAX_CACHED_BYTES || count == 0 || word.size + id_bytes > sizeof bpe->cache->contents)
        return;
    CachedWord *slot = slot_of(bpe, word);
    slot->size = (uint8_t)word.size;
    slot->count = (uint8_t)count;
    memcpy(slot->contents, word.bytes, word.size);
    memcpy(slot->contents + word.size, ids->items + first, id_bytes);
}

Status bpe_refuse_unsupported(const json_t *model)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (int i = 0; i < COUNT_OF(affixes); i++)
        if (json_string_length(json_member(model, affixes[i])) > 0)
            return FAIL("BPE with \"%s\" is not supported; " REMEDY_UNSUPPORTED, affixes[i]);
    if (json_number_value(json_member(model, "dropout")) != 0)
        return FAIL("BPE with \"dropout\" is not supported; set it to null");
    return STATUS_OK;
}

static Status read_fallbacks(Bpe *bpe, const json_t *model)
{
    bool byte_fallback = false;
    TRY(part_flag(model, "byte_fallback", &byte_fallback));
    for (int byte = 0; byte < COUNT_OF(bpe->byte_ids); byte++) {
        char name[sizeof "<0xNN>"];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        bpe->byte_ids[byte] = byte_fallback ? vocabulary_find(bpe->vocabulary, span_of(name)) : NO_TOKEN;
    }
    bpe->drops_unknown = !json_member(model, "unk_token");
    if (bpe->drops_unknown)
        return STATUS_OK;
    Span unknown;
    TRY(part_text(model, "unk_token", &unknown));
    bpe->unknown_id = vocabulary_find(bpe->vocabulary, unknown);
    return part_flag(model, "fuse_unk", &bpe->fuse_unknown);
}

static void list_common_characters(Bpe *bpe)
{
    for (int i = 0; i < COMMON_CHARACTERS; i++)
        bpe->common_ids[i] = NO_TOKEN;
    for (int32_t id = 0; id < bpe->vocabulary->size; id++) {
        Span text = vocabulary_text(bpe->vocabulary, id);
        int64_t end = 0;
        int32_t character = text.size > 0 ? span_next_character(text, &end) : COMMON_CHARACTERS;
        if (character < COMMON_CHARACTERS && end == text.size)
            bpe->common_ids[character] = id;
    }
}

Status bpe_read(Bpe *bpe, const json_t *model, const Vocabulary *vocabulary)
{
    bpe->vocabulary = vocabulary;
    TRY(merges_read(&bpe->merges, json_member(model, "merges"), bpe->vocabulary));
    TRY(part_flag(model, "ignore_merges", &bpe->ignore_merges));
    list_common_characters(bpe);
    while ((int32_t)bpe->cache_mask + 1 < MIN(vocabulary->count, MAX_CACHED_WORDS))
        bpe->cache_mask = 2 * bpe->cache_mask + 1;
    bpe->cache = host_zeroed(bpe->cache_mask + 1, sizeof *bpe->cache);
    return read_fallbacks(bpe, model);
}

/* The token of the character at `*at`, which moves over it, or NO_TOKEN. */
static int32_t next_character_id(const Bpe *bpe, Span text, int64_t *at)
{
    int64_t start = *at;
    int32_t character = span_next_character(text, at);
    return character < COMMON_CHARACTERS ? bpe->common_ids[character]
                                         : vocabulary_find(bpe->vocabulary, span_slice(text, start, *at));
}

/* A word being encoded. */
typedef struct {
    const Bpe *bpe;
    Merger *merger;
    Offsets ahead;       /* those that are still in bytes; the earlier are positions in the merger's row */
    bool owes_unknown;   /* held back until a character with a token of its own, as `tokenizers` does */
    int64_t unknown_end; /* of the characters that it is owed for */
} Word;

/* Adds the token of the text up to `end`. */
static void add_token(Word *word, int32_t id, int64_t end)
{
    offsets_settle(&word->ahead, end, word->merger->symbols.count);
    merger_add(word->merger, id);
}

static void add_owed_unknown(Word *word)
{
    if (word->owes_unknown)
        add_token(word, word->bpe->unknown_id, word->unknown_end);
    word->owes_unknown = false;
}

static bool has_byte_tokens(const Bpe *bpe, Span character)
{
    for (int64_t i = 0; i < character.size; i++)
        if (bpe->byte_ids[(uint8_t)character.bytes[i]] == NO_TOKEN)
            return false;
    return true;
}

static Status add_character(Word *word, Span character, int32_t id, int64_t end)
{
    const Bpe *bpe = word->bpe;
    if (id != NO_TOKEN) {
        add_owed_unknown(word);
        add_token(word, id, end);
    } else if (has_byte_tokens(bpe, character)) {
        for (int64_t i = 0; i < character.size; i++)
            add_token(word, bpe->byte_ids[(uint8_t)character.bytes[i]], end - character.size + i + 1);
    } else if (!bpe->drops_unknown) {
        if (bpe->unknown_id == NO_TOKEN)
            return FAIL(
                "tokenizer.json has no token for \"%.*s\", nor its own \"unk_token\"; " REMEDY_DAMAGED,
                (int)character.size, character.bytes);
        if (!bpe->fuse_unknown)
            add_owed_unknown(word);
        word->owes_unknown = true;
        word->unknown_end = end;
    }
    return STATUS_OK;
}

static Status encode_stretch(const Bpe *bpe, Piece piece, Merger *merger, TokenIds *ids)
{
    if (piece.offsets.count == 0 && word_cache_recall(bpe, piece.text, ids))
        return STATUS_OK;
    Word word = {bpe, merger, piece.offsets};
    for (int64_t start = 0, end = 0; start < piece.text.size; start = end) {
        int32_t id = next_character_id(bpe, piece.text, &end);
        TRY(add_character(&word, span_slice(piece.text, start, end), id, end));
    }
    add_owed_unknown(&word);
    int64_t first = ids->count;
    piece.offsets.count -= word.ahead.count;
    merger_flush(merger, &bpe->merges, piece.offsets, ids);
    offsets_settle(&word.ahead, ALL_OFFSETS, ids->count);
    word_cache_keep(bpe, piece.text, ids, first);
    return STATUS_OK;
}

/* The first place after `start` that no token can cross, or the end. */
static int64_t stretch_end(const Bpe *bpe, Span text, int64_t start)
{
    bool after_token = false;
    for (int64_t at = start, next = start; at < text.size; at = next) {
        bool is_token = next_character_id(bpe, text, &next) != NO_TOKEN;
        if (after_token && is_token && !merges_can_join(&bpe->merges, text.bytes[at - 1], text.bytes[at]))
            return at;
        after_token = is_token;
    }
    return text.size;
}

Status bpe_encode(const Bpe *bpe, Piece word, Merger *merger, TokenIds *ids)
{
    Span text = word.text;
    if (text.size >= INT32_MAX)
        return FAIL("the text has a word of 2 GiB or more; split it into several records");
    int32_t whole = bpe->ignore_merges && text.size > 0 ? vocabulary_find(bpe->vocabulary, text) : NO_TOKEN;
    /* Stretches keep the queue short and the cache useful where a whole text is one word, as in Llama 2. */
    for (int64_t start = 0, end; whole == NO_TOKEN && start < text.size; start = end) {
        end = text.size <= MAX_CACHED_BYTES ? text.size : stretch_end(bpe, text, start);
        TRY(encode_stretch(bpe, piece_take(&word, span_slice(text, start, end)), merger, ids));
    }
    offsets_settle(&word.offsets, ALL_OFFSETS, ids->count);
    if (whole != NO_TOKEN)
        ARRAY_PUSH(ids, whole);
    return STATUS_OK;
}
