#include "data/tokenizer/settings.h"

#include <stdlib.h>

#include "data/files.h"
#include "data/tokenizer/part.h"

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
    ListedToken *tokens = host_zeroed(json_object_size(listed), sizeof *tokens);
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
    free(tokens);
    return status;
}

/* A role makes a token a special added one, with the next id if the vocabulary lacks it. */
static Status make_special(Tokenizer *tokenizer, const char *content, json_t *token)
{
    if (added_token_with_content(&tokenizer->added, content))
        return STATUS_OK;
    json_t *description = json_is_object(token) ? json_copy(token) : json_pack("{sO}", "content", token);
    json_object_set_new(description, "special", json_true());
    Status status = added_tokens_add(&tokenizer->added, description, &tokenizer->model.vocabulary);
    json_decref(description);
    return status;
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

typedef struct {
    SettingsFile config, map, later;
    json_t *roles, *special; /* of both files: by role, and by text */
} Settings;

static Status apply(Tokenizer *tokenizer, const Settings *s)
{
    /* The map overrides a config from before this list existed, and only fills the gaps of a newer one. */
    json_t *listed = json_member(s->config.object, "added_tokens_decoder"), *token;
    const SettingsFile *upper = listed ? &s->config : &s->map, *lower = listed ? &s->map : &s->config;
    json_object_update(s->roles, lower->object);
    json_object_update(s->roles, upper->object);
    gather_roles(s->roles, s->special);
    TRY(blame(listed ? &s->config : &s->later,
              add_listed_tokens(tokenizer, listed ? listed : s->later.object, s->special)));

    const json_t *eos = json_object_get(s->roles, "eos_token");
    TRY(blame(json_object_get(upper->object, "eos_token") ? upper : lower, check_eos(tokenizer, eos)));
    tokenizer->eos = eos ? NO_TOKEN : customary_eos(tokenizer);
    const char *content;
    json_object_foreach (s->special, content, token) {
        TRY(blame(upper->object ? upper : lower, make_special(tokenizer, content, token)));
    }
    const AddedToken *named =
        part_token_content(eos) ? added_token_with_content(&tokenizer->added, part_token_content(eos)) : NULL;
    if (named)
        tokenizer->eos = named->id;

    const json_t *adds_bos = json_member(s->config.object, "add_bos_token");
    tokenizer->disputes_bos =
        json_is_boolean(adds_bos) && json_is_true(adds_bos) != (tokenizer_added_bos(tokenizer) != NO_TOKEN);
    return STATUS_OK;
}

static Status read_if_present(SettingsFile *file)
{
    return is_file(file->path.text) ? json_read_object(file->path.text, &file->object) : STATUS_OK;
}

Status tokenizer_read_settings(Tokenizer *tokenizer, const char *folder)
{
    Settings s = {{path_join(folder, "tokenizer_config.json")},
                  {path_join(folder, "special_tokens_map.json")},
                  {path_join(folder, "added_tokens.json")},
                  json_object(),
                  json_object()};
    Status status = read_if_present(&s.config);
    if (status == STATUS_OK)
        status = read_if_present(&s.map);
    if (status == STATUS_OK)
        status = read_if_present(&s.later);
    if (status == STATUS_OK)
        status = apply(tokenizer, &s);
    json_decref(s.config.object);
    json_decref(s.map.object);
    json_decref(s.later.object);
    json_decref(s.roles);
    json_decref(s.special);
    return status;
}
