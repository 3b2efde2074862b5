/* Runs the pipeline: text to ids, and ids to text. */
#include "data/tokenizer/tokenizer.h"

#include <stdlib.h>

#include "data/tokenizer/pipeline.h"

/* One call's output and working memory. */
typedef struct {
    const Tokenizer *tokenizer;
    TokenIds *ids;
    SpanBuffer normalized;
    WordSpace space;
} Encoding;

typedef Status PlainTextEncoder(Encoding *encoding, Piece piece);

/* Appends the ids of the added tokens that `finder` finds, and has `encode_plain` do what is between them. */
static Status encode_around_tokens(Encoding *encoding, const TokenFinder *finder, Piece piece,
                                   PlainTextEncoder *encode_plain)
{
    for (TokenSearch search = {piece.text};;) {
        Span plain;
        const AddedToken *token = token_finder_next(finder, &search, &plain);
        if (plain.size > 0)
            TRY(encode_plain(encoding, piece_take(&piece, plain)));
        offsets_settle(&piece.offsets, token ? search.taken : ALL_OFFSETS, encoding->ids->count);
        if (!token)
            return STATUS_OK;
        ARRAY_PUSH(encoding->ids, token->id);
    }
}

static Status encode_word(void *context, Piece word)
{
    Encoding *encoding = context;
    return token_model_encode(&encoding->tokenizer->model, word, &encoding->space, encoding->ids);
}

static Status encode_normalized(Encoding *encoding, Piece piece)
{
    return pre_tokenizer_run(&encoding->tokenizer->pre_tokenizer, piece, encode_word, encoding);
}

static Status encode_raw(Encoding *encoding, Piece piece)
{
    const Tokenizer *tokenizer = encoding->tokenizer;
    TRY(normalizer_run(&tokenizer->normalizer, &piece, &encoding->normalized));
    return encode_around_tokens(encoding, &tokenizer->normalized_finder, piece, encode_normalized);
}

Status tokenizer_encode_placing(Tokenizer *tokenizer, const char *text, size_t size, const int64_t *offsets,
                                int64_t count, TokenIds *ids, int64_t *places)
{
    Piece whole = {{text, (int64_t)size}, true, {places, count}};
    int64_t valid = span_valid_size(whole.text), count_before = ids->count;
    if (valid < whole.text.size)
        return FAIL("the text is not valid UTF-8 at byte %lld (0x%02X); save it as UTF-8",
                    (long long)valid + 1, (uint8_t)text[valid]);
    for (int64_t i = 0; i < count; i++)
        places[i] = offsets[i];
    Encoding encoding = {tokenizer, ids};
    Status status = encode_around_tokens(&encoding, &tokenizer->raw_finder, whole, encode_raw);
    free(encoding.normalized.items);
    word_space_free(&encoding.space);
    if (status != STATUS_OK)
        ids->count = count_before;
    return status;
}

Status tokenizer_encode(Tokenizer *tokenizer, const char *text, size_t size, TokenIds *ids)
{
    return tokenizer_encode_placing(tokenizer, text, size, NULL, 0, ids, NULL);
}

int32_t tokenizer_find_added(const Tokenizer *tokenizer, const char *text, size_t size, size_t *start,
                             size_t *end)
{
    Span found;
    const AddedToken *token =
        token_finder_first(&tokenizer->spelling_finder, (Span){text, (int64_t)size}, &found);
    if (!token)
        return NO_TOKEN;
    *start = (size_t)(found.bytes - text);
    *end = *start + (size_t)found.size;
    return token->id;
}

bool tokenizer_is_added(const Tokenizer *tokenizer, int32_t id)
{
    return added_token_with_id(&tokenizer->added, id) != NULL;
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id)
{
    const AddedToken *added = added_token_with_id(&tokenizer->added, id);
    return added && added->special;
}

int64_t tokenizer_frame(const Tokenizer *tokenizer, const TokenIds *first, const TokenIds *second,
                        int32_t limit, TokenIds *ids, TokenIds *types)
{
    return post_processor_run(&tokenizer->post_processor, first, second, limit, ids, types);
}

char *tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, bool skip_special)
{
    ARRAY(Span) tokens = {0};
    for (int64_t i = 0; i < count; i++) {
        const AddedToken *added = added_token_with_id(&tokenizer->added, ids[i]);
        Span text = added ? span_of(added->content) : vocabulary_text(&tokenizer->model.vocabulary, ids[i]);
        if (text.bytes && !(skip_special && added && added->special))
            ARRAY_PUSH(&tokens, text);
    }
    char *text = decoder_run(&tokenizer->decoder, tokens.items, tokens.count);
    free(tokens.items);
    return text;
}

int32_t tokenizer_size(const Tokenizer *tokenizer)
{
    return MAX(tokenizer->model.vocabulary.size, (int32_t)tokenizer->added.by_id.count);
}

int32_t tokenizer_added_bos(const Tokenizer *tokenizer)
{
    return tokenizer->post_processor.bos;
}

int32_t tokenizer_eos(const Tokenizer *tokenizer)
{
    return tokenizer->eos;
}

int32_t tokenizer_unknown(const Tokenizer *tokenizer)
{
    const TokenModel *model = &tokenizer->model;
    if (model->kind == MODEL_WORD_PIECE)
        return model->word_piece.unknown_id;
    return model->bpe.drops_unknown ? NO_TOKEN : model->bpe.unknown_id;
}

bool tokenizer_disputes_bos(const Tokenizer *tokenizer)
{
    return tokenizer->disputes_bos;
}
