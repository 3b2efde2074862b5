#include "data/gguf/tokens.h"

#include <strings.h>

#include "data/tokenizer/pipeline.h"

#define KEY(name) ("tokenizer.ggml." name)
#define WIDE_BAR "\xef\xbd\x9c"
#define LOWEST_SCORE (-1e9f)

enum { TOKEN_NORMAL = 1, TOKEN_UNKNOWN, TOKEN_CONTROL, TOKEN_USER_DEFINED, TOKEN_UNUSED, TOKEN_BYTE };

/* As the tokenizer's files spell it; null bytes if no token has this id. */
static Span token_spelling(const Tokenizer *tokenizer, int32_t id)
{
    const AddedToken *added = added_token_with_id(&tokenizer->added, id);
    return added ? span_of(added->content) : vocabulary_text(&tokenizer->model.vocabulary, id);
}

static int32_t token_spelled(const Tokenizer *tokenizer, const char *text)
{
    const AddedToken *added = added_token_with_content(&tokenizer->added, text);
    return added ? added->id : vocabulary_find(&tokenizer->model.vocabulary, span_of(text));
}

/* llama.cpp wants a token for each row of the table, and no two alike. */
static Path filler(const Tokenizer *tokenizer, int32_t id)
{
    Path text = path_format("[PAD%d]", id);
    for (int attempt = 1; token_spelled(tokenizer, text.text) != NO_TOKEN; attempt++)
        text = path_format("[PAD%d.%d]", id, attempt);
    return text;
}

/* llama.cpp's converter also goes by a token's looks, since models leave some markers unmarked. */
static bool is_control(const AddedToken *token)
{
    static const char *const names[] = {"<pad>", "<mask>", "<2mass>", "[@BOS@]"};
    static const char *const brackets[][2] = {{"<|", "|>"}, {"<" WIDE_BAR, WIDE_BAR ">"}, {"<unused", ">"}};
    bool control = token->special;
    for (int i = 0; i < COUNT_OF(names); i++)
        control |= text_equal(token->content, names[i]);
    for (int i = 0; i < COUNT_OF(brackets); i++)
        control |= text_starts_with(token->content, brackets[i][0]) &&
                   text_ends_with(token->content, brackets[i][1]);
    return control;
}

static void set_spellings(Gguf *gguf, const TokenSettings *s, Scheme scheme)
{
    const Bpe *bpe = &s->tokenizer->model.bpe;
    AUTO_FREE int32_t *types = host_zeroed(s->rows, sizeof *types);
    gguf_set_texts(gguf, KEY("tokens"), s->rows);
    for (int32_t id = 0; id < s->rows; id++) {
        const AddedToken *added = added_token_with_id(&s->tokenizer->added, id);
        Span text = token_spelling(s->tokenizer, id);
        if (text.size) {
            gguf_list_text(gguf, text);
            types[id] = !added ? TOKEN_NORMAL : is_control(added) ? TOKEN_CONTROL : TOKEN_USER_DEFINED;
        } else {
            gguf_list_text(gguf, span_of(filler(s->tokenizer, id).text));
            types[id] = TOKEN_UNUSED;
        }
    }
    for (int byte = 0; !scheme.splitter && byte < 256; byte++)
        types[bpe->byte_ids[byte]] = TOKEN_BYTE;
    gguf_set_list(gguf, KEY("token_type"), GGUF_INT32, types, s->rows);
}

/* The merges that count, in order: of a pair that is listed twice, only the later does. Free the result. */
static Merge *list_merges(const Merges *merges, int32_t *count)
{
    Merge *list = host_zeroed(merges->count, sizeof *list);
    *count = 0;
    for (int32_t rank = 0; rank < merges->count; rank++)
        if (merges_rank(merges, merges->by_rank[rank].left, merges->by_rank[rank].right) == rank)
            list[(*count)++] = merges->by_rank[rank];
    return list;
}

static void set_merges(Gguf *gguf, const Vocabulary *vocabulary, const Merge *merges, int32_t count)
{
    AUTO_FREE SpanBuffer pair = {0};
    gguf_set_texts(gguf, KEY("merges"), count);
    for (const Merge *merge = merges; merge < merges + count; merge++) {
        pair.count = 0;
        span_append(&pair, vocabulary_text(vocabulary, merge->left));
        span_append(&pair, span_of(" "));
        span_append(&pair, vocabulary_text(vocabulary, merge->right));
        gguf_list_text(gguf, SPAN_OF_BUFFER(pair));
    }
}

/* With byte fallback, llama.cpp joins the neighbours that make the token of the highest score. */
static void set_scores(Gguf *gguf, int32_t rows, const Merge *merges, int32_t count)
{
    AUTO_FREE float *scores = host_zeroed(rows, sizeof *scores);
    for (int32_t id = 0; id < rows; id++)
        scores[id] = LOWEST_SCORE;
    for (int32_t rank = count - 1; rank >= 0; rank--)
        scores[merges[rank].merged] = (float)-rank;
    gguf_set_list(gguf, KEY("scores"), GGUF_FLOAT32, scores, rows);
}

/* Without a space after each added token, llama.cpp puts none at the start of a text either. */
static bool chooses_prefix(const TokenSettings *s, PrependScheme scheme, const Reporter *reporter)
{
    if (scheme != PREPEND_FIRST)
        return scheme == PREPEND_ALWAYS;
    size_t start = 0, end;
    bool opens_with_token = s->chat_prompt &&
                            tokenizer_find_added(s->tokenizer, s->chat_prompt, strlen(s->chat_prompt), &start,
                                                 &end) != NO_TOKEN &&
                            start == 0;
    report_note(reporter,
                "this tokenizer puts a space before a text but not after an added token, and "
                "llama.cpp does both or neither; %s",
                opens_with_token ? "it is set to neither, which is right for chats"
                                 : "it is set to both, which is right for plain text");
    return !opens_with_token;
}

/* The token that a template gets as `bos_token`. */
static Status find_bos(const TokenSettings *s, int32_t *bos)
{
    static const char *const files[] = {"tokenizer_config.json", "special_tokens_map.json"};
    *bos = tokenizer_added_bos(s->tokenizer);
    for (int i = 0; i < COUNT_OF(files) && *bos == NO_TOKEN; i++) {
        json_auto_t *settings = NULL;
        TRY(json_read_if_present(path_join(s->folder, files[i]).text, &settings));
        const char *name = part_token_content(json_member(settings, "bos_token"));
        *bos = name ? token_spelled(s->tokenizer, name) : NO_TOKEN;
    }
    if (*bos == NO_TOKEN || *bos >= s->rows) /* left out, it would be whichever token has the id 11 or 1 */
        *bos = s->stops[0];
    return STATUS_OK;
}

/* A chat starts with just what its template writes, but llama.cpp adds BOS to every prompt or to none. */
static Status set_bos(Gguf *gguf, const TokenSettings *s, const Reporter *reporter, Span *added)
{
    int32_t bos;
    TRY(find_bos(s, &bos));
    Span text = token_spelling(s->tokenizer, bos);
    bool adds = bos == tokenizer_added_bos(s->tokenizer);
    if (adds && s->chat_prompt && !span_starts_with(span_of(s->chat_prompt), text)) {
        report_note(reporter,
                    "the chat template writes no %.*s, so the file adds none; start a raw prompt with it",
                    (int)text.size, text.bytes);
        adds = false;
    }
    gguf_set_count(gguf, KEY("bos_token_id"), bos);
    gguf_set_flag(gguf, KEY("add_bos_token"), adds);
    gguf_set_flag(gguf, KEY("add_eos_token"), false);
    *added = adds ? text : span_of("");
    return STATUS_OK;
}

static void set_stops(Gguf *gguf, const TokenSettings *s, const Reporter *reporter)
{
    static const char *const keys[] = {KEY("eos_token_id"), KEY("eot_token_id"), KEY("eom_token_id")};
    for (int i = 0; i < MIN(s->stop_count, COUNT_OF(keys)); i++)
        gguf_set_count(gguf, keys[i], s->stops[i]);
    gguf_set_list(gguf, KEY("eos_token_ids"), GGUF_INT32, s->stops, s->stop_count); /* Ollama's */
    for (int i = COUNT_OF(keys); i < s->stop_count; i++)
        report_warning(reporter,
                       "a GGUF file names three stop tokens to llama.cpp, which may run on past token %d",
                       s->stops[i]);
}

/* In a model whose name has "phi3", llama.cpp drops the spaces after each added token but these. */
static bool strips_as_phi3(const Tokenizer *tokenizer)
{
    static const char *const plain[] = {"<unk>", "<s>", "<|endoftext|>"};
    int64_t stripping = 0;
    for (int64_t i = 0; i < tokenizer->added.list.count; i++)
        stripping += tokenizer->added.list.items[i].rstrip;
    for (int i = 0; i < COUNT_OF(plain); i++) {
        const AddedToken *token = added_token_with_content(&tokenizer->added, plain[i]);
        if (!token || token->rstrip)
            return false;
    }
    return stripping + COUNT_OF(plain) == tokenizer->added.list.count &&
           added_token_with_content(&tokenizer->added, "</s>");
}

static void set_name(Gguf *gguf, const char *given, bool as_phi3)
{
    char name[256] = "";
    for (const char *at = given; *at; at++) {
        bool misleads = strncasecmp(at, "phi3", 4) == 0 || strncasecmp(at, "phi-3", 5) == 0;
        text_append(name, sizeof name, "%.*s%s", misleads ? 3 : 1, at, misleads ? "_" : "");
        at += misleads ? 2 : 0;
    }
    gguf_set_text(gguf, "general.name", path_format("%s%s", name, as_phi3 ? " (phi3 tokens)" : "").text);
}

static void note_added_tokens(const TokenSettings *s, bool as_phi3, bool prefixes, const Reporter *reporter)
{
    const AddedTokens *added = &s->tokenizer->added;
    for (const AddedToken *token = added->list.items; token < added->list.items + added->list.count;
         token++) {
        const char *setting = token->lstrip                   ? "lstrip"
                              : token->rstrip && !as_phi3     ? "rstrip"
                              : token->single_word            ? "single_word"
                              : token->normalized && prefixes ? "normalized"
                                                              : NULL;
        if (setting) {
            report_warning(reporter,
                           "llama.cpp does not follow the \"%s\" of %s and any token like it, so the text "
                           "beside one may get other tokens",
                           setting, token->content);
            break;
        }
    }
    if (tokenizer_size(s->tokenizer) > s->rows)
        report_note(reporter, "the added tokens from id %d on have no row in the model, and are left out",
                    s->rows);
}

Status gguf_set_tokens(Gguf *gguf, const TokenSettings *s, const char *name, const Reporter *reporter,
                       TokenFacts *facts)
{
    const TokenModel *model = &s->tokenizer->model;
    if (model->vocabulary.size > s->rows)
        return FAIL("%s: the tokenizer has %d tokens, and the model only %d; check that it is this model's",
                    s->folder, model->vocabulary.size, s->rows);
    TRY(scheme_find(s->folder, s->tokenizer, reporter, &facts->scheme));
    const char *splitter = facts->scheme.splitter;
    bool as_phi3 = strips_as_phi3(s->tokenizer);
    set_name(gguf, name, as_phi3);
    note_added_tokens(s, as_phi3, !splitter && facts->scheme.prefix == PREPEND_ALWAYS, reporter);
    gguf_set_text(gguf, KEY("model"), splitter ? "gpt2" : "llama");
    gguf_set_text(gguf, KEY("pre"), splitter ? splitter : "default");
    set_spellings(gguf, s, facts->scheme);
    int32_t count;
    AUTO_FREE Merge *merges = list_merges(&model->bpe.merges, &count);
    if (splitter || s->with_merges)
        set_merges(gguf, &model->vocabulary, merges, count);
    if (!splitter) {
        set_scores(gguf, s->rows, merges, count);
        gguf_set_flag(gguf, KEY("add_space_prefix"), chooses_prefix(s, facts->scheme.prefix, reporter));
        if (model->bpe.unknown_id != NO_TOKEN)
            gguf_set_count(gguf, KEY("unknown_token_id"), model->bpe.unknown_id);
    }
    set_stops(gguf, s, reporter);
    return set_bos(gguf, s, reporter, &facts->added_bos);
}
