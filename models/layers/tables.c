#include "models/layers/tables.h"

#include "data/files.h"

#define INDICES "trainable_token_indices"
#define TIE_AGAIN "ensure_weight_tying"

/* Of a table's weight in an adapter's file. The first that is there is the one in use. */
static const char *const SPELLINGS[] = {".weight", ".modules_to_save.weight", ".base_layer.weight",
                                        ".token_adapter.base_layer.weight"};

const char *table_module(const Config *config, TokenTable table)
{
    if (table == TABLE_EMBEDDINGS)
        return config->family->embeddings ? config->embeddings.text : NULL;
    return config->classes ? NULL : LM_HEAD;
}

TokenTable table_owning_rows(const Config *config, TokenTable table)
{
    return config->tied ? TABLE_EMBEDDINGS : table;
}

static Name name_in_adapter(const Config *config, TokenTable table, const char *suffix)
{
    const char *module = table_module(config, table);
    return name_format(ADAPTER_PREFIX "%s%s", module ? module : "", suffix);
}

Name table_rows_name(const Config *config, TokenTable table)
{
    return name_in_adapter(config, table, ".token_adapter.trainable_tokens_delta");
}

bool is_copy_of_table(const Config *config, TokenTable table, const char *name)
{
    for (int i = 0; i < COUNT_OF(SPELLINGS); i++)
        if (text_equal(name, name_in_adapter(config, table, SPELLINGS[i]).text))
            return true;
    return false;
}

static bool is_free(const Lora *lora, const Config *config, TokenTable table)
{
    const char *name = table_module(config, table);
    if (!name)
        return false;
    Module module = {name_format("%s", name), name_format("%s", name),
                     .embedding = table == TABLE_EMBEDDINGS};
    return !lora->tables[table].trained && !lora_adapts(lora, &module);
}

bool table_takes_rows(const Lora *lora, const Config *config, TokenTable table)
{
    return is_free(lora, config, table) &&
           (!config->tied || (table == TABLE_EMBEDDINGS && is_free(lora, config, TABLE_HEAD)));
}

static void read_ids(Fields f, const json_t *list, TokenIds *ids)
{
    json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_int_t id =
            json_is_integer(json_array_get(list, i)) ? json_integer_value(json_array_get(list, i)) : -1;
        json_object_set_new(seen, name_format("%lld", id).text, json_true());
        ARRAY_PUSH(ids, id >= 0 && id < MAX_TOKENS ? (int32_t)id : NO_TOKEN);
    }
    if (!json_is_array(list) || (int64_t)json_object_size(seen) != ids->count)
        fields_refuse(f, "\"" INDICES "\" must list tokens' ids, each once");
    json_decref(seen);
}

/* A list is for the embeddings, and an object has one for each module that it names. */
static void read_indices(Fields f, Lora *lora, const Config *config)
{
    json_t *indices = json_object_get(lora->config, INDICES), *list;
    if (field_is_set(f, INDICES) && !json_is_object(indices))
        read_ids(f, indices, &lora->tables[TABLE_EMBEDDINGS].tokens);
    const char *name;
    json_object_foreach (indices, name, list) {
        TokenTable table = names_module(name, strlen(name), LM_HEAD) ? TABLE_HEAD : TABLE_EMBEDDINGS;
        const char *module = table_module(config, table);
        if (module && names_module(name, strlen(name), module))
            read_ids(f, list, &lora->tables[table].tokens);
        else
            fields_refuse(f, "\"" INDICES "\" names %s, which is no table of tokens in this model", name);
    }
}

static void find_whole(Fields f, Lora *lora, const Config *config, TokenTable table)
{
    const char *module = table_module(config, table);
    AdaptedTable *own = &lora->tables[table];
    for (int i = 0; module && !own->whole && i < COUNT_OF(SPELLINGS); i++)
        own->whole = weight_files_find(lora->files, name_in_adapter(config, table, SPELLINGS[i]).text);
    own->trained = module && list_names_module(json_member(f.object, "modules_to_save"), module);
    if (own->trained && !own->whole)
        fields_refuse(
            f, "\"modules_to_save\" has %s, which " ADAPTER_WEIGHTS " lacks; save the adapter again", module);
}

/* In PEFT a module that is saved whole is a copy, which the other side of a tied table does not share. */
static void settle_tie(Fields f, Lora *lora, Config *config)
{
    AdaptedTable *embeddings = &lora->tables[TABLE_EMBEDDINGS], *head = &lora->tables[TABLE_HEAD];
    bool ties_again = field_flag(f, TIE_AGAIN, false);
    if (ties_again && !embeddings->trained && !is_free(lora, config, TABLE_EMBEDDINGS))
        fields_refuse(f, "\"" TIE_AGAIN "\" with LoRA on the embeddings is not supported; " MERGE_IN_PEFT);
    if (embeddings->tokens.count && !weight_files_find(lora->files, table_rows_name(config, TABLE_HEAD).text))
        head->tokens.count = 0;
    lora->unties =
        !(ties_again && embeddings->trained) && (embeddings->trained || head->trained || head->tokens.count);
    config->tied = !lora->unties;
    if (!embeddings->whole && !head->trained)
        embeddings->whole = lora->unties ? NULL : head->whole;
    if (config->tied)
        head->whole = NULL;
}

static void settle_vocabulary(Fields f, const Lora *lora, Config *config)
{
    const StoredTensor *whole = lora->tables[TABLE_EMBEDDINGS].whole;
    bool has_all =
        whole && (config->tied || !table_module(config, TABLE_HEAD) || lora->tables[TABLE_HEAD].whole);
    if (has_all && whole->rank == 2 && whole->shape[0] >= 1 && whole->shape[0] <= MAX_TOKENS)
        config->vocabulary = (int32_t)whole->shape[0];
    for (TokenTable table = 0; table < TABLE_COUNT; table++) {
        const TokenIds *tokens = &lora->tables[table].tokens;
        if (tokens->count && !table_takes_rows(lora, config, table))
            fields_refuse(f,
                          "\"" INDICES "\" is for a table that has LoRA or is saved whole; " MERGE_IN_PEFT);
        for (int64_t i = 0; i < tokens->count; i++)
            if (tokens->items[i] < 0 || tokens->items[i] >= config->vocabulary)
                fields_refuse(f,
                              "\"" INDICES
                              "\" has a token outside the base model's %d; if the vocabulary grew, "
                              "save the adapter with save_embedding_layers=True",
                              config->vocabulary);
    }
}

Status tables_read(Lora *lora, Config *config)
{
    Status status = STATUS_OK;
    Path path = path_join(path_parent(weight_files_path(lora->files)).text, ADAPTER_CONFIG);
    Fields f = {path.text, lora->config, &status};
    read_indices(f, lora, config);
    for (TokenTable table = 0; table < TABLE_COUNT; table++)
        find_whole(f, lora, config, table);
    if (config->tied)
        settle_tie(f, lora, config);
    settle_vocabulary(f, lora, config);
    return status;
}

Status tables_check_trainable(const Lora *lora)
{
    if (lora->tables[TABLE_EMBEDDINGS].trained && json_is_true(json_member(lora->config, TIE_AGAIN)))
        return FAIL("%s: an adapter with \"" TIE_AGAIN "\" and its own embeddings cannot be trained further; "
                    "merge it with heft export, and train that model",
                    weight_files_path(lora->files));
    return STATUS_OK;
}

json_t *table_rows_json(const Lora *lora, const Config *config)
{
    json_t *indices = json_object();
    for (TokenTable table = 0; table < TABLE_COUNT; table++) {
        const TokenIds *tokens = &lora->tables[table].tokens;
        if (tokens->count == 0)
            continue;
        json_t *list = json_array();
        for (int64_t i = 0; i < tokens->count; i++)
            json_array_append_new(list, json_integer(tokens->items[i]));
        json_object_set_new(indices, table_module(config, table), list);
    }
    if (json_object_size(indices))
        return indices;
    json_decref(indices);
    return NULL;
}
