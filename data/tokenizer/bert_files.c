#include "data/tokenizer/bert_files.h"

#include <stdlib.h>

#include "data/encoding.h"
#include "data/files.h"
#include "data/tokenizer/part.h"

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

Status bert_describe(const char *folder, const json_t *config, json_t **description)
{
    const char *class = json_string_value(json_member(config, "tokenizer_class"));
    if (text_equal(class, "BertJapaneseTokenizer") || json_member(config, "word_tokenizer_type"))
        return FAIL(
            "%s: its tokenizer finds Japanese words with a dictionary, which is not supported; give data "
            "as input_ids",
            folder);
    json_t *vocab = json_object();
    Status status = read_vocab(path_join(folder, "vocab.txt").text, config, vocab);
    if (status == STATUS_OK)
        *description = assemble(config, vocab);
    json_decref(vocab);
    return status;
}

void bert_apply_config(json_t *description, const json_t *config)
{
    static const char *const keys[][2] = {{"do_lower_case", "lowercase"},
                                          {"strip_accents", "strip_accents"},
                                          {"tokenize_chinese_chars", "handle_chinese_chars"}};
    json_t *normalizer = json_member(description, "normalizer");
    for (int i = 0; i < COUNT_OF(keys) && part_is(normalizer, "BertNormalizer"); i++)
        if (json_member(config, keys[i][0]))
            json_object_set(normalizer, keys[i][1], json_member(config, keys[i][0]));
}
