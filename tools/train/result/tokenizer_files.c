#include "tools/train/result/tokenizer_files.h"

#include <stdlib.h>

#include "data/chat/sources.h"
#include "models/families/families.h"

#define TOKENIZER_CONFIG "tokenizer_config.json"
#define CLASS_KEY "tokenizer_class"
#define GENERIC_CLASS "PreTrainedTokenizerFast" /* transformers 4 and 5 both know this name */

static Name text_of(const Tokenizer *tokenizer, int32_t id)
{
    char *text = tokenizer_decode(tokenizer, &id, id != NO_TOKEN, false);
    Name name = name_format("%s", strlen(text) < sizeof(Name) ? text : "");
    free(text);
    return name;
}

static bool has_added(const Tokenizer *tokenizer, const char *token)
{
    size_t start, end, size = strlen(token);
    return tokenizer_find_added(tokenizer, token, size, &start, &end) != NO_TOKEN && end - start == size;
}

SavedText saved_text_of(const ChatTemplate *chat, const Path *given, Tokenizer *tokenizer)
{
    if (!tokenizer)
        return (SavedText){NULL, NO_TOKEN, NO_TOKEN};
    SavedText saved = {chat ? text_copy(chat_template_source(chat)) : NULL,
                       chat ? chat_end_token(chat, tokenizer) : NO_TOKEN,
                       tokenizer_eos(tokenizer),
                       true,
                       text_of(tokenizer, tokenizer_added_bos(tokenizer)),
                       text_of(tokenizer, tokenizer_eos(tokenizer)),
                       .given = *given};
    const TokenizerDefault *entry;
    for (int i = 0; (entry = tokenizer_default_at(i)); i++)
        if (!text_ends_with(entry->key, "_token") || has_added(tokenizer, entry->value))
            saved.customary |= UINT64_C(1) << i;
    return saved;
}

static bool has_given_template(const SavedText *saved)
{
    return saved->template && saved->given.text[0];
}

/* tokenizer_config.json. */

static Status read_or_empty(const char *folder, const char *name, json_t **object)
{
    Path path = path_join(folder, name);
    if (is_file(path.text))
        return json_read_object(path.text, object);
    *object = json_object();
    return STATUS_OK;
}

static void name_if_unnamed(json_t *settings, const char *role, const char *token)
{
    if (token[0] && !json_object_get(settings, role))
        json_object_set_new(settings, role, json_string(token));
}

/* As heft's templates get them: files that name no tokens at all have their EOS for a BOS, like GPT-2's. */
static void name_ends(json_t *settings, const SavedText *saved)
{
    name_if_unnamed(settings, "bos_token", saved->bos_text.text);
    if (!json_object_get(settings, "eos_token"))
        name_if_unnamed(settings, "bos_token", saved->eos_text.text);
    name_if_unnamed(settings, "eos_token", saved->eos_text.text);
}

/* transformers 5 may pass over special_tokens_map.json, which heft reads. */
static Status add_mapped_roles(const char *folder, json_t *settings)
{
    json_t *map, *token;
    const char *role;
    TRY(read_or_empty(folder, "special_tokens_map.json", &map));
    json_object_foreach (map, role, token) {
        const char *text = json_string_value(json_is_object(token) ? json_member(token, "content") : token);
        name_if_unnamed(settings, role, text ? text : "");
    }
    json_decref(map);
    return STATUS_OK;
}

/* A family's own class builds its own pipeline, whatever tokenizer.json says. The generic one follows the
 * file, as heft does, but has to be told what the `former` one assumed. */
static void make_generic(json_t *settings, const char *former, const SavedText *saved, const Source *source)
{
    const TokenizerDefault *entry;
    for (int i = 0; (entry = tokenizer_default_at(i)); i++)
        if (saved->customary >> i & 1 && text_starts_with(former, entry->class))
            name_if_unnamed(settings, entry->key, entry->value);
    if (!source->classes)
        name_ends(settings, saved);
    json_object_set_new(settings, "model_input_names",
                        json_pack("[s, s*, s]", "input_ids",
                                  source->config.token_types ? "token_type_ids" : NULL, "attention_mask"));
    json_object_set_new(settings, "clean_up_tokenization_spaces", json_false());
    json_object_del(settings, "split_special_tokens");
    json_object_del(settings, "auto_map");
    json_object_set_new(settings, CLASS_KEY, json_string(GENERIC_CLASS));
}

/* heft follows BERT's class in reading vocab.txt, and in letting the settings decide on case. */
static bool needs_own_class(const char *folder, const json_t *settings, const char *class)
{
    bool overrides = json_member(settings, "do_lower_case") || json_member(settings, "strip_accents") ||
                     json_member(settings, "tokenize_chinese_chars");
    return !is_file(path_join(folder, "tokenizer.json").text) || (overrides && strstr(class, "ertTokenizer"));
}

static void choose_class(const Source *source, const SavedText *saved, const char *folder, json_t *settings)
{
    const json_t *named = json_member(json_member(settings, CLASS_KEY) ? settings : source->json, CLASS_KEY);
    Name class = name_format("%s", json_is_string(named) ? json_string_value(named)
                                                         : source->config.family->tokenizer_class);
    if (saved->has_tokenizer && !needs_own_class(folder, settings, class.text))
        make_generic(settings, class.text, saved, source);
    else /* an adapter's folder has no config.json to tell it */
        name_if_unnamed(settings, CLASS_KEY, class.text);
}

static Status write_settings(const Source *source, const SavedText *saved, const char *folder)
{
    static const char *const paths[] = {"name_or_path", "special_tokens_map_file", "tokenizer_file",
                                        "vocab_file", "merges_file"};
    json_t *settings;
    TRY(read_or_empty(folder, TOKENIZER_CONFIG, &settings));
    Status status = add_mapped_roles(folder, settings);
    choose_class(source, saved, folder, settings);
    for (int i = 0; i < COUNT_OF(paths); i++) /* of the machine that saved it */
        json_object_del(settings, paths[i]);
    if (json_is_real(json_member(settings, "model_max_length"))) /* the huge integer that means no limit */
        json_object_del(settings, "model_max_length");
    if (has_given_template(saved)) /* older versions of transformers look only here */
        json_object_set_new(settings, "chat_template", json_text(saved->template));
    if (status == STATUS_OK)
        status = json_write_file(path_join(folder, TOKENIZER_CONFIG).text, settings);
    json_decref(settings);
    return status;
}

/* Templates. */

static Status copy_more_templates(const char *from, const char *to)
{
    Path more = path_join(from, MORE_TEMPLATES);
    return is_folder(more.text) ? path_copy(more.text, path_join(to, MORE_TEMPLATES).text) : STATUS_OK;
}

/* In a tokenizer's settings, that for tools comes in a list with the usual one. */
static Status write_tool_template(const char *given, const char *folder)
{
    ChatSources sources = {0};
    Status status = chat_sources_read(&(ChatSettings){.file = given}, &sources);
    if (status == STATUS_OK && sources.tool_use.text)
        status = folder_make(path_join(folder, MORE_TEMPLATES).text);
    if (status == STATUS_OK && sources.tool_use.text)
        status =
            file_write(path_join(folder, TOOL_TEMPLATE).text, sources.tool_use.text, sources.tool_use.size);
    chat_sources_free(&sources);
    return status;
}

/* --chat-template takes the place of all the model's own. */
static Status write_given_templates(const char *given, const char *usual, const char *folder)
{
    TRY(file_write(path_join(folder, CHAT_TEMPLATE_FILE).text, usual, strlen(usual)));
    TRY(copy_more_templates(given, folder));
    return is_folder(given) || text_ends_with(given, ".json") ? write_tool_template(given, folder)
                                                              : STATUS_OK;
}

Status tokenizer_files_write(const Source *source, const SavedText *saved, const char *folder)
{
    const char *from = NULL;
    TRY(saved->uses_bytes ? tokenizer_write_for_bytes(folder) : source_tokenizer_folder(source, &from));
    for (const char *const *name = TOKENIZER_FILES; from && *name; name++)
        if (is_file(path_join(from, *name).text))
            TRY(file_copy(path_join(from, *name).text, path_join(folder, *name).text));
    if (has_given_template(saved))
        TRY(write_given_templates(saved->given.text, saved->template, folder));
    else if (from)
        TRY(copy_more_templates(from, folder));
    return from || saved->uses_bytes ? write_settings(source, saved, folder) : STATUS_OK;
}
