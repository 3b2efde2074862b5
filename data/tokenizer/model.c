#include "data/tokenizer/model.h"

static Status word_piece_read(WordPiece *word_piece, const json_t *model, const Vocabulary *vocabulary)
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

static void word_piece_encode(const WordPiece *word_piece, Piece word, SpanBuffer *piece, TokenIds *ids)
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

/* Older files give no type, and their settings tell it. */
static const char *model_type(const json_t *part)
{
    const char *type = json_string_value(json_member(part, "type"));
    if (type)
        return type;
    if (json_member(part, "merges"))
        return "BPE";
    if (json_member(part, "max_input_chars_per_word"))
        return "WordPiece";
    return json_is_array(json_member(part, "vocab")) ? "Unigram" : "WordLevel";
}

Status token_model_read(TokenModel *model, const json_t *part)
{
    if (!json_is_object(part))
        return FAIL("it has no \"model\", so it is not a tokenizer; " REMEDY_DAMAGED);
    const char *type = model_type(part);
    if (text_equal(type, "WordPiece"))
        model->kind = MODEL_WORD_PIECE;
    else if (text_equal(type, "BPE"))
        TRY(bpe_refuse_unsupported(part));
    else
        return FAIL("the model \"%s\" is not supported; " REMEDY_UNSUPPORTED, type);
    TRY(vocabulary_read(&model->vocabulary, json_member(part, "vocab")));
    return model->kind == MODEL_BPE ? bpe_read(&model->bpe, part, &model->vocabulary)
                                    : word_piece_read(&model->word_piece, part, &model->vocabulary);
}

void token_model_free(TokenModel *model)
{
    vocabulary_free(&model->vocabulary);
    merges_free(&model->bpe.merges);
    free(model->bpe.cache);
    free(model->word_piece.prefix.items);
}

Status token_model_encode(const TokenModel *model, Piece word, WordSpace *space, TokenIds *ids)
{
    if (model->kind == MODEL_BPE)
        return bpe_encode(&model->bpe, word, &space->merger, ids);
    word_piece_encode(&model->word_piece, word, &space->piece, ids);
    return STATUS_OK;
}

void word_space_free(WordSpace *space)
{
    merger_free(&space->merger);
    free(space->piece.items);
}
