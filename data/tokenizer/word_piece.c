#include "data/tokenizer/word_piece.h"

#include "data/tokenizer/part.h"

Status word_piece_read(WordPiece *word_piece, const json_t *model, const Vocabulary *vocabulary)
{
    Span unknown, prefix;
    TRY(part_text(model, "unk_token", &unknown));
    TRY(part_text(model, "continuing_subword_prefix", &prefix));
    if (prefix.size > MAX_ADDED_TOKEN_BYTES)
        return FAIL("\"continuing_subword_prefix\" has more than %d bytes; " REMEDY_DAMAGED,
                    MAX_ADDED_TOKEN_BYTES);
    const json_t *longest = json_member(model, "max_input_chars_per_word");
    if (!json_is_integer(longest))
        return FAIL("\"max_input_chars_per_word\" must be a whole number; " REMEDY_DAMAGED);
    *word_piece = (WordPiece){vocabulary, .unknown_id = vocabulary_find(vocabulary, unknown),
                              .longest_word = json_integer_value(longest)};
    if (word_piece->unknown_id == NO_TOKEN)
        return FAIL("the vocabulary lacks its \"unk_token\", %s; " REMEDY_DAMAGED, unknown.bytes);
    span_append(&word_piece->prefix, prefix);
    for (int32_t id = 0; id < vocabulary->size; id++)
        word_piece->longest_token = MAX(word_piece->longest_token, vocabulary_text(vocabulary, id).size);
    return STATUS_OK;
}

/* The longest token at offset `*at`, which moves over it, or NO_TOKEN. */
static int32_t take_piece(const WordPiece *word_piece, Span word, int64_t *at, SpanBuffer *piece)
{
    piece->count = 0;
    if (*at > 0)
        span_append(piece, SPAN_OF_BUFFER(word_piece->prefix));
    int64_t prefix = piece->count;
    span_append(piece, span_slice(word, *at, MIN(word.size, *at + word_piece->longest_token)));
    int64_t size = prefix;
    int32_t id = vocabulary_find_longest(word_piece->vocabulary, SPAN_OF_BUFFER(*piece), prefix + 1, &size);
    *at += size - prefix;
    return id;
}

void word_piece_encode(const WordPiece *word_piece, Piece word, SpanBuffer *piece, TokenIds *ids)
{
    int64_t first = ids->count;
    Offsets rest = word.offsets;
    bool known = word.text.size == 0 || span_count_characters(word.text) <= word_piece->longest_word;
    for (int64_t at = 0; known && at < word.text.size;) {
        int32_t id = take_piece(word_piece, word.text, &at, piece);
        offsets_settle(&rest, at, ids->count);
        ARRAY_PUSH(ids, id);
        known = id != NO_TOKEN;
    }
    offsets_settle(known ? &rest : &word.offsets, ALL_OFFSETS, first);
    if (!known) {
        ids->count = first;
        ARRAY_PUSH(ids, word_piece->unknown_id);
    }
}
