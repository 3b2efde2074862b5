/* Opens the tokenizer of a model's folder: tokenizer.json or vocab.txt, and the settings beside it. */
#include <malloc.h>

#include "data/encoding.h"
#include "data/string_list.h"
#include "data/tokenizer/pipeline.h"

/* ---- BERT's tokenizer as transformers makes it, from tokenizer_config.json and a list of tokens ---- */

typedef enum { ROLE_PAD, ROLE_UNK, ROLE_CLS, ROLE_SEP, ROLE_MASK, ROLE_COUNT } Role;

static const char *token_of(const json_t *config, Role role)
{
    static const char *const roles[ROLE_COUNT][2] = {{"pad_token", "[PAD]"},
                                                     {"unk_token", "[UNK]"},
                                                     {"cls_token", "[CLS]"},
                                                     {"sep_token", "[SEP]"},
                                                     {"mask_token", "[MASK]"}};
    const char *given = part_token_content(json_member(config, roles[role][0]));
    return given ? given : roles[role][1];
}

/* A token's id is its line, from 0. One that comes twice has the later. */
static Status read_vocab(const char *path, const json_t *config, json_t *vocab)
{
    AUTO_FREE SpanBuffer file = {0};
    TRY(text_file_read(path, MAX_VOCAB_FILE_BYTES, &file));
    int64_t lines = 0;
    for (const char *at = file.items; *at; at++)
        lines += *at == '\n';
    if (lines > MAX_VOCAB_LINES)
        return FAIL("%s: it has more than %d lines; " REMEDY_DAMAGED, path, MAX_VOCAB_LINES);
    char *text = file.items;
    for (int32_t id = 0; text && *text; id++) {
        char *token = strsep(&text, "\n");
        token[strcspn(token, "\r")] = '\0';
        if (json_object_set_new(vocab, token, json_integer(id)) != 0)
            return FAIL("%s:%d: not valid UTF-8; " REMEDY_DAMAGED, path, id + 1);
    }
    for (Role role = ROLE_UNK; role <= ROLE_SEP; role++)
        if (!json_object_get(vocab, token_of(config, role)))
            return FAIL("%s: it has no line %s, which its tokenizer needs; " REMEDY_DAMAGED, path,
                        token_of(config, role));
    return STATUS_OK;
}

static json_t *assemble(const json_t *config, json_t *vocab)
{
    json_t *added = json_array();
    const char *cls = token_of(config, ROLE_CLS), *sep = token_of(config, ROLE_SEP);
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (json_object_get(vocab, token_of(config, role)))
            json_array_append_new(added,
                                  json_pack("{ss sb}", "content", token_of(config, role), "special", true));
    json_t *model =
        json_pack("{ss ss ss si sO}", "type", "WordPiece", "unk_token", token_of(config, ROLE_UNK),
                  "continuing_subword_prefix", "##", "max_input_chars_per_word", 100, "vocab", vocab);
    json_t *frame = json_pack("{ss s[sO] s[sO]}", "type", "BertProcessing", "cls", cls,
                              json_object_get(vocab, cls), "sep", sep, json_object_get(vocab, sep));
    return json_pack("{so s{ss} s{ss} so so s{ss ss}}", "added_tokens", added, "normalizer", "type",
                     "BertNormalizer", "pre_tokenizer", "type", "BertPreTokenizer", "model", model,
                     "post_processor", frame, "decoder", "type", "WordPiece", "prefix", "##");
}

/* What a tokenizer.json would hold for the vocab.txt in `folder`. `config` may be null. */
static Status bert_describe(const char *folder, const json_t *config, json_t **description)
{
    const char *class = json_string_value(json_member(config, "tokenizer_class"));
    if (text_equal(class, "BertJapaneseTokenizer") || json_member(config, "word_tokenizer_type"))
        return FAIL(
            "%s: its tokenizer finds Japanese words with a dictionary, which is not supported; give data "
            "as input_ids",
            folder);
    json_auto_t *vocab = json_object();
    TRY(read_vocab(path_join(folder, "vocab.txt").text, config, vocab));
    *description = assemble(config, vocab);
    return STATUS_OK;
}

/* Lets `config` decide on case, accents and ideographs, if the description has BERT's normalizer. */
static void bert_apply_config(json_t *description, const json_t *config)
{
    static const char *const keys[][2] = {{"do_lower_case", "lowercase"},
                                          {"strip_accents", "strip_accents"},
                                          {"tokenize_chinese_chars", "handle_chinese_chars"}};
    json_t *normalizer = json_member(description, "normalizer");
    for (int i = 0; i < COUNT_OF(keys) && part_is(normalizer, "BertNormalizer"); i++)
        if (json_member(config, keys[i][0]))
            json_object_set(normalizer, keys[i][1], json_member(config, keys[i][0]));
}

/* ---- What transformers keeps beside a tokenizer.json: more added tokens, and their roles ---- */

typedef struct {
    Path path;
    json_t *object; /* null where there is no such file */
} SettingsFile;

typedef struct {
    long long id;
    size_t place; /* in the file, which orders equal ids */
    json_t *description;
} ListedToken;

static int compare_ids(const void *a, const void *b)
{
    const ListedToken *first = a, *second = b;
    return first->id != second->id ? (first->id > second->id) - (first->id < second->id)
                                   : (first->place > second->place) - (first->place < second->place);
}

/* "added_tokens_decoder" maps ids to tokens, and the older added_tokens.json maps texts to ids. Those that
 * tokenizer.json lacks are added in the ids' order. `special` has the tokens with a role, by their texts. */
static Status add_listed_tokens(Tokenizer *tokenizer, json_t *listed, const json_t *special)
{
    AUTO_FREE ListedToken *tokens = host_zeroed(json_object_size(listed), sizeof *tokens);
    size_t count = 0;
    const char *key;
    json_t *value;
    json_object_foreach (listed, key, value) {
        ListedToken token = {strtol(key, NULL, 10), count};
        if (!json_is_integer(value)) {
            token.description = json_incref(value);
        } else if (!added_token_with_content(&tokenizer->added, key)) {
            token.id = json_integer_value(value);
            token.description =
                json_pack("{ss sb}", "content", key, "special", json_object_get(special, key) != NULL);
        }
        if (token.description)
            tokens[count++] = token;
    }
    qsort(tokens, count, sizeof *tokens, compare_ids);
    Status status = STATUS_OK;
    for (size_t i = 0; i < count; i++) {
        if (status == STATUS_OK)
            status = added_tokens_add(&tokenizer->added, tokens[i].description, &tokenizer->model.vocabulary);
        json_decref(tokens[i].description);
    }
    return status;
}

/* A role makes a token a special added one, with the next id if the vocabulary lacks it. */
static Status make_special(Tokenizer *tokenizer, const char *content, json_t *token)
{
    if (added_token_with_content(&tokenizer->added, content))
        return STATUS_OK;
    json_auto_t *description = json_is_object(token) ? json_copy(token) : json_pack("{sO}", "content", token);
    json_object_set_new(description, "special", json_true());
    return added_tokens_add(&tokenizer->added, description, &tokenizer->model.vocabulary);
}

/* Unlike other roles, it is not added: the model could not know it, and would never stop. */
static Status check_eos(const Tokenizer *tokenizer, const json_t *token)
{
    const char *content = part_token_content(token);
    if (token && !json_is_null(token) && !content)
        return FAIL("\"eos_token\" must be a string, or an object with a \"content\"; " REMEDY_DAMAGED);
    if (content && content[0] && !added_token_with_content(&tokenizer->added, content) &&
        vocabulary_find(&tokenizer->model.vocabulary, span_of(content)) == NO_TOKEN)
        return FAIL("the \"eos_token\" \"%s\" is not in tokenizer.json; name a token that is", content);
    return STATUS_OK;
}

/* Older files name no EOS, and rely on their class in transformers: GPT-2's and Qwen's, or Llama's. */
static int32_t customary_eos(const Tokenizer *tokenizer)
{
    const AddedToken *eos = added_token_with_content(&tokenizer->added, "<|endoftext|>");
    if (!eos)
        eos = added_token_with_content(&tokenizer->added, "</s>");
    return eos ? eos->id : NO_TOKEN;
}

/* `value` is a token, or a list or an object of them. */
static void gather(json_t *value, json_t *special)
{
    const char *content = part_token_content(value), *key;
    json_t *member;
    if (content && !json_object_get(special, content))
        json_object_set(special, content, value);
    if (content)
        return;
    for (size_t i = 0; i < json_array_size(value); i++)
        gather(json_array_get(value, i), special);
    json_object_foreach (value, key, member) {
        gather(member, special);
    }
}

/* The tokens that have a role, by their texts, in the order in which transformers adds them. */
static void gather_roles(json_t *settings, json_t *special)
{
    static const char *const roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    const char *key;
    json_t *value;
    for (int i = 0; i < COUNT_OF(roles); i++)
        gather(json_member(settings, roles[i]), special);
    json_object_foreach (settings, key, value) {
        if (text_ends_with(key, "_token"))
            gather(value, special);
    }
    gather(json_member(settings, "extra_special_tokens"), special);
    gather(json_member(settings, "additional_special_tokens"), special);
}

static Status blame(const SettingsFile *file, Status status)
{
    return status == STATUS_OK ? status : FAIL("%s: %s", file->path.text, status_message());
}

static void settings_file_release(SettingsFile *file)
{
    json_decref(file->object);
}

/* "add_bos_token" changes nothing, as in transformers 5 where there is a tokenizer.json: the post-processor
 * alone says whether a text gets a BOS. */
static Status read_settings(Tokenizer *tokenizer, const char *folder, const SettingsFile *config)
{
    AUTO(settings_file_release) SettingsFile map = {path_join(folder, "special_tokens_map.json")};
    AUTO(settings_file_release) SettingsFile later = {path_join(folder, "added_tokens.json")};
    TRY(json_read_if_present(map.path.text, &map.object));
    TRY(json_read_if_present(later.path.text, &later.object));
    json_auto_t *roles = json_object(), *special = json_object(); /* of both files: by role, and by text */
    /* The map overrides a config from before this list existed, and only fills the gaps of a newer one. */
    json_t *listed = json_member(config->object, "added_tokens_decoder"), *token;
    const SettingsFile *upper = listed ? config : &map, *lower = listed ? &map : config;
    json_object_update(roles, lower->object);
    json_object_update(roles, upper->object);
    gather_roles(roles, special);
    TRY(blame(listed ? config : &later,
              add_listed_tokens(tokenizer, listed ? listed : later.object, special)));

    const json_t *eos = json_object_get(roles, "eos_token");
    TRY(blame(json_object_get(upper->object, "eos_token") ? upper : lower, check_eos(tokenizer, eos)));
    tokenizer->eos = eos ? NO_TOKEN : customary_eos(tokenizer);
    const char *content;
    json_object_foreach (special, content, token) {
        TRY(blame(upper->object ? upper : lower, make_special(tokenizer, content, token)));
    }
    const AddedToken *named =
        part_token_content(eos) ? added_token_with_content(&tokenizer->added, part_token_content(eos)) : NULL;
    if (named)
        tokenizer->eos = named->id;

    const json_t *adds_bos = json_member(config->object, "add_bos_token");
    tokenizer->disputes_bos =
        json_is_boolean(adds_bos) && json_is_true(adds_bos) != (tokenizer_added_bos(tokenizer) != NO_TOKEN);
    return STATUS_OK;
}

/* ---- Opening ---- */

const char *const TOKENIZER_FILES[] = {"tokenizer.json",
                                       "tokenizer_config.json",
                                       "special_tokens_map.json",
                                       "chat_template.jinja",
                                       "added_tokens.json",
                                       "tokenizer.model",
                                       "vocab.json",
                                       "merges.txt",
                                       "vocab.txt",
                                       NULL};

static Status explain_missing_description(const char *folder)
{
    static const char *const older_files[] = {"tokenizer.model", "vocab.json"};
    for (int i = 0; i < COUNT_OF(older_files); i++)
        if (is_file(path_join(folder, older_files[i]).text))
            return FAIL(
                "%s: it has %s but no tokenizer.json; make one in that folder with: python -c \"from "
                "transformers import AutoTokenizer as T; T.from_pretrained('.').save_pretrained('.')\"",
                folder, older_files[i]);
    return FAIL("%s: it has no tokenizer.json; copy the model's tokenizer files there", folder);
}

static Status read_folder(Tokenizer *tokenizer, const char *folder)
{
    Path path = path_join(folder, "tokenizer.json");
    if (!is_file(path.text))
        path = path_join(folder, "vocab.txt");
    if (!is_file(path.text))
        return explain_missing_description(folder);
    AUTO(settings_file_release) SettingsFile config = {path_join(folder, "tokenizer_config.json")};
    json_t *description;
    TRY(json_read_if_present(config.path.text, &config.object));
    TRY(text_ends_with(path.text, ".json") ? json_read_object(path.text, &description)
                                           : bert_describe(folder, config.object, &description));
    bert_apply_config(description, config.object);
    Status status = pipeline_read(tokenizer, description);
    json_decref(description);
    malloc_trim(0); /* the tree was ten times the tokenizer's size, and would stay resident */
    if (status != STATUS_OK)
        return FAIL("%s: %s", path.text, status_message());
    TRY(read_settings(tokenizer, folder, &config));
    return pipeline_finish(tokenizer) == STATUS_OK ? STATUS_OK : FAIL("%s: %s", path.text, status_message());
}

Status tokenizer_open(const char *folder, Tokenizer **tokenizer)
{
    Tokenizer *opened = host_zeroed(1, sizeof *opened);
    Status status = read_folder(opened, folder);
    if (status == STATUS_OK)
        *tokenizer = opened;
    else
        tokenizer_close(opened);
    return status;
}
