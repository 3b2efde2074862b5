/* Builds the pipeline, and runs it: text to ids, and ids to text. */
#include "data/tokenizer/tokenizer.h"

#include "data/tokenizer/pipeline.h"

static Status read_added_tokens(Tokenizer *tokenizer, const json_t *list)
{
    if (list && !json_is_array(list))
        return FAIL("\"added_tokens\" must be a list; " REMEDY_DAMAGED);
    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(added_tokens_add(&tokenizer->added, json_array_get(list, i), &tokenizer->model.vocabulary));
    return STATUS_OK;
}

/* A saved "truncation" or "padding" is left unread: those belong to whoever last used the tokenizer. */
Status pipeline_read(Tokenizer *tokenizer, const json_t *description)
{
    TRY(token_model_read(&tokenizer->model, json_member(description, "model")));
    TRY(read_added_tokens(tokenizer, json_member(description, "added_tokens")));
    TRY(normalizer_read(&tokenizer->normalizer, json_member(description, "normalizer")));
    TRY(pre_tokenizer_read(&tokenizer->pre_tokenizer, json_member(description, "pre_tokenizer")));
    TRY(decoder_read(&tokenizer->decoder, json_member(description, "decoder")));
    return post_processor_read(&tokenizer->post_processor, json_member(description, "post_processor"),
                               tokenizer_size(tokenizer));
}

Status pipeline_finish(Tokenizer *tokenizer)
{
    AUTO_FREE SpanBuffer storage = {0};
    int64_t total_bytes = 0;
    for (int64_t i = 0; i < tokenizer->added.list.count; i++) {
        const AddedToken *token = &tokenizer->added.list.items[i];
        Piece piece = {span_of(token->content)};
        token_finder_add(&tokenizer->spelling_finder, piece.text, token);
        if (token->normalized)
            TRY(normalizer_run(&tokenizer->normalizer, &piece, &storage));
        total_bytes += piece.text.size;
        if (piece.text.size > MAX_ADDED_TOKEN_BYTES || total_bytes > MAX_ADDED_TOTAL_BYTES)
            return FAIL(
                "the normalizer brings an added token past %d bytes, or all past %d MiB; " REMEDY_DAMAGED,
                MAX_ADDED_TOKEN_BYTES, MAX_ADDED_TOTAL_BYTES >> 20);
        token_finder_add(token->normalized ? &tokenizer->normalized_finder : &tokenizer->raw_finder,
                         piece.text, token);
    }
    return STATUS_OK;
}

void tokenizer_close(Tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    free(tokenizer->raw_finder.items);
    normalizer_free(&tokenizer->normalizer);
    free(tokenizer->normalized_finder.items);
    pre_tokenizer_free(&tokenizer->pre_tokenizer);
    token_model_free(&tokenizer->model);
    post_processor_free(&tokenizer->post_processor);
    decoder_free(&tokenizer->decoder);
    free(tokenizer->spelling_finder.items);
    added_tokens_free(&tokenizer->added);
    free(tokenizer);
}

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

char *tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, bool skip_special)
{
    AUTO_FREE ARRAY(Span) tokens = {0};
    for (int64_t i = 0; i < count; i++) {
        const AddedToken *added = added_token_with_id(&tokenizer->added, ids[i]);
        Span text = added ? span_of(added->content) : vocabulary_text(&tokenizer->model.vocabulary, ids[i]);
        if (text.bytes && !(skip_special && added && added->special))
            ARRAY_PUSH(&tokens, text);
    }
    return decoder_run(&tokenizer->decoder, tokens.items, tokens.count);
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
