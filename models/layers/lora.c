#include "models/layers/lora.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/files.h"
#include "engine/base/util.h"
#include "models/layers/tables.h"

/* Settings under which PEFT computes something other than plain LoRA on the base as it is stored. */
static void refuse_variants(Fields f)
{
    static const char *const variants[] = {
        "use_dora",      "use_qalora",        "lora_bias",         "rank_pattern",
        "alpha_pattern", "layer_replication", "target_parameters", "alora_invocation_tokens",
        "arrow_config",  "use_bdlora",
    };
    static const char remedy[] = MERGE_IN_PEFT;
    if (json_member(f.object, "lora_parameters") || json_member(f.object, "fine_tune_type"))
        fields_refuse(f, "this adapter is in MLX's format, not PEFT's; merge it with mlx_lm.fuse, and give "
                         "heft that model");
    const char *type = field_text(f, "peft_type", "LORA");
    if (!text_equal(type, "LORA"))
        fields_refuse(f, "adapters of type \"%s\" are not supported, only LORA; %s", type, remedy);
    for (int i = 0; i < COUNT_OF(variants); i++)
        if (field_is_set(f, variants[i]))
            fields_refuse(f, "\"%s\" is not supported; %s", variants[i], remedy);
    if (!text_equal(field_text(f, "bias", "none"), "none"))
        fields_refuse(f, "a trained \"bias\" is not supported; %s", remedy);
    const char *init = json_string_value(json_member(f.object, "init_lora_weights"));
    if (init && !text_equal(init, "gaussian") && !text_equal(init, "eva") && !text_equal(init, "orthogonal"))
        fields_refuse(f, "\"init_lora_weights\": \"%s\" changes the base model, which is not supported; %s",
                      init, remedy);
}

static Status read_metadata(Lora *lora)
{
    const char *bits = weight_files_metadata(lora->files, ADAPTER_BASE_BITS);
    lora->base_bits = text_equal(bits, "4") ? 4 : text_equal(bits, "8") ? 8 : 16;
    if (bits && lora->base_bits == 16 && !text_equal(bits, "16"))
        return FAIL("%s: its " ADAPTER_BASE_BITS
                    " is \"%.20s\", not 16, 8 or 4; use the version of heft that wrote it",
                    weight_files_path(lora->files), bits);
    return STATUS_OK;
}

Status lora_open(const char *folder, Lora *lora)
{
    *lora = (Lora){0};
    Path config = path_join(folder, ADAPTER_CONFIG), weights = path_join(folder, ADAPTER_WEIGHTS);
    TRY(json_read_object(config.text, &lora->config));
    Status status = STATUS_OK;
    Fields fields = {config.text, lora->config, &status};
    refuse_variants(fields);
    selection_check(fields);
    lora->rank = field_count(fields, "r", REQUIRED, 1, MAX_LORA_RANK);
    lora->alpha = field_number(fields, "lora_alpha", REQUIRED, 0, 1e6);
    lora->dropout = field_number(fields, "lora_dropout", 0, 0, 0.99);
    lora->stabilised = field_flag(fields, "use_rslora", false);
    TRY(status);
    if (!is_file(weights.text) && is_file(path_join(folder, "adapter_model.bin").text))
        return FAIL(
            "%s: the adapter is a pickle (adapter_model.bin), which heft does not read; load it with PEFT "
            "and save it again, to get " ADAPTER_WEIGHTS,
            folder);
    Path beside = path_join(folder, "config.json");
    if (is_file(beside.text))
        TRY(json_read_object(beside.text, &lora->model_config));
    TRY(weight_files_open_one(weights.text, &lora->files));
    if (weight_files_count(lora->files) == 0)
        return FAIL(
            "%s: it holds no matrices, so this adapter changes nothing; save it again from the trained model",
            weights.text);
    return read_metadata(lora);
}

void lora_close(Lora *lora)
{
    json_decref(lora->config);
    json_decref(lora->model_config);
    weight_files_close(lora->files);
    for (TokenTable table = 0; table < TABLE_COUNT; table++) {
        free(lora->tables[table].tokens.items);
        free(lora->tables[table].starts.items);
    }
    *lora = (Lora){0};
}

static const char *setting(const Lora *lora, const char *key)
{
    const char *text = json_string_value(json_member(lora->config, key));
    return text && text[0] ? text : NULL;
}

const char *lora_base_name(const Lora *lora)
{
    return setting(lora, "base_model_name_or_path");
}

const char *lora_base_revision(const Lora *lora)
{
    return setting(lora, "revision");
}

float lora_scale(const Lora *lora)
{
    return (float)(lora->alpha / (lora->stabilised ? sqrt(lora->rank) : lora->rank));
}

static Name matrix_name(const Module *module, Name spelling, const char *half)
{
    return name_format(module->embedding ? ADAPTER_PREFIX "%s.lora_embedding_%s"
                                         : ADAPTER_PREFIX "%s.lora_%s.weight",
                       spelling.text, half);
}

static bool holds(const Lora *lora, const Module *module, Name spelling)
{
    return lora->files && weight_files_find(lora->files, matrix_name(module, spelling, "A").text);
}

bool lora_holds(const Lora *lora, const Module *module)
{
    return holds(lora, module, module->name) || holds(lora, module, module->alias);
}

Name lora_tensor_name(const Lora *lora, const Module *module, const char *half)
{
    return matrix_name(module, holds(lora, module, module->alias) ? module->alias : module->name, half);
}

const StoredTensor *lora_whole_weight(const Lora *lora, const char *module)
{
    return lora->files ? weight_files_find(lora->files, path_format(ADAPTER_PREFIX "%s.weight", module).text)
                       : NULL;
}

bool holds_pooler_whole(const Model *model)
{
    const char *pooler = model->config->family->pooler;
    return model->config->new_pooler || model->config->family->head_with_pooler ||
           (pooler && model->recipe.lora && lora_whole_weight(model->recipe.lora, pooler));
}

typedef struct {
    const char *text;
    size_t length;
} Target;

/* Steps through the names between commas; start from {list, 0}. */
static bool next_target(Target *target)
{
    target->text += target->length;
    target->text += strspn(target->text, ", ");
    target->length = strcspn(target->text, ", ");
    return target->length > 0;
}

static bool names_either(Target target, const Module *module)
{
    return names_module(target.text, target.length, module->name.text) ||
           names_module(target.text, target.length, module->alias.text);
}

static bool is_targeted(const char *targets, const Module *module)
{
    if (text_equal(targets, ALL_LINEAR))
        return module->usual;
    for (Target target = {targets, 0}; next_target(&target);)
        if (names_either(target, module))
            return true;
    return false;
}

static bool is_selected(const Lora *lora, const Module *module)
{
    return selection_has(lora->config, module->name.text, module->usual) ||
           selection_has(lora->config, module->alias.text, module->usual);
}

bool lora_adapts(const Lora *lora, const Module *module)
{
    return lora->files ? lora_holds(lora, module) && is_selected(lora, module)
                       : is_targeted(lora->targets, module);
}

/* The end of a module's path, from the last name that is no number. */
static const char *short_name(const Module *module)
{
    const char *start = module->name.text;
    for (const char *dot = start; (dot = strchr(dot, '.')); dot++)
        if (!isdigit((unsigned char)dot[1]))
            start = dot + 1;
    return start;
}

static void append_once(json_t *list, const char *name)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (text_equal(json_string_value(json_array_get(list, i)), name))
            return;
    json_array_append_new(list, json_string(name));
}

static Status refuse_target(Target target, Modules modules)
{
    json_t *list = json_array();
    for (const Module *module = modules.items; module < modules.items + modules.count; module++)
        append_once(list, short_name(module));
    char known[512] = "";
    for (size_t i = 0; i < json_array_size(list); i++)
        text_append(known, sizeof known, "%s, ", json_string_value(json_array_get(list, i)));
    json_decref(list);
    return FAIL_USAGE(
        "--lora-targets: this model has no linear layer \"%.*s\"; choose from %sor give " ALL_LINEAR " alone",
        (int)target.length, target.text, known);
}

static Status check_targets(const Lora *lora, Modules modules)
{
    for (const Module *module = modules.items; module < modules.items + modules.count; module++)
        if (lora_adapts(lora, module) != is_targeted(lora->targets, module))
            return FAIL_USAGE("--lora-targets and the adapter differ on %s, and an adapter's layers cannot "
                              "change; leave it out",
                              module->name.text);
    if (text_equal(lora->targets, ALL_LINEAR))
        return STATUS_OK;
    Target target = {lora->targets, 0};
    bool found = false;
    while (next_target(&target)) {
        found = false;
        for (const Module *module = modules.items; module < modules.items + modules.count; module++)
            found |= names_either(target, module);
        if (!found)
            break;
    }
    return found ? STATUS_OK : refuse_target(target, modules);
}

/* PEFT would give such modules new matrices, and so apply only a part of what was trained. */
static Status check_complete(const Lora *lora, Modules modules)
{
    enum { MOST_NAMED = 4 };
    char lacking[1024] = "";
    int count = 0, adapted = 0;
    for (const Module *module = modules.items; module < modules.items + modules.count; module++) {
        adapted += lora_adapts(lora, module);
        if (is_selected(lora, module) && !lora_holds(lora, module) && ++count <= MOST_NAMED)
            text_append(lacking, sizeof lacking, "%s%s", count > 1 ? ", " : "", module->name.text);
    }
    if (count > 0)
        return FAIL(
            "%s: it has no LoRA matrix for %s%s, which \"target_modules\" selects; check that the adapter is "
            "whole and belongs with this model, or list them under \"exclude_modules\" in " ADAPTER_CONFIG,
            weight_files_path(lora->files), lacking, count > MOST_NAMED ? " and more" : "");
    return adapted ? STATUS_OK
                   : FAIL("%s: it has no LoRA matrix for a module of this model that \"target_modules\" "
                          "selects; check that the adapter was trained on it",
                          weight_files_path(lora->files));
}

Status model_check_adapter(const Model *model)
{
    const Lora *lora = model->recipe.lora;
    Modules modules = model->modules;
    if (!lora)
        return STATUS_OK;
    if (model->recipe.train)
        TRY(tables_check_trainable(lora));
    if (lora->files)
        TRY(check_complete(lora, modules));
    if (lora->targets)
        TRY(check_targets(lora, modules));
    for (const Module *module = modules.items; module < modules.items + modules.count; module++)
        if (lora->dropout > 0 && module->convolution && lora_adapts(lora, module))
            return FAIL_USAGE(
                "--lora-dropout %g: %s is a convolution, whose adapter shares its windows of pixels "
                "and cannot drop any; give --lora-dropout 0",
                lora->dropout, module->name.text);
    return STATUS_OK;
}

/* Whether PEFT, given the `list` of targets, would adapt just the modules that heft does. */
static bool peft_agrees(const json_t *list, const Lora *lora, Modules modules)
{
    for (const Module *module = modules.items; module < modules.items + modules.count; module++)
        if (list_names_module(list, module->name.text) != lora_adapts(lora, module))
            return false;
    return true;
}

/* The first that will do of: the targets as given, the modules' short names, and their whole paths.
 * Towers have modules of the same short names. */
static json_t *target_list(const Lora *lora, Modules modules, bool has_towers)
{
    json_t *list = json_array();
    for (Target target = {lora->targets, 0}; next_target(&target);)
        json_array_append_new(list, json_stringn(target.text, target.length));
    for (int attempt = 0; attempt < 2 && (has_towers || !peft_agrees(list, lora, modules)); attempt++) {
        json_array_clear(list);
        for (const Module *module = modules.items; module < modules.items + modules.count; module++)
            if (lora_adapts(lora, module))
                append_once(list, attempt == 0 ? short_name(module) : module->name.text);
    }
    return list;
}

/* The modules that an adapter holds whole, by PEFT's rule that a name ends with one of these. */
static json_t *whole_modules(const Model *model)
{
    const Family *family = model->config->family;
    bool has_table = model->recipe.lora->tables[TABLE_EMBEDDINGS].trained;
    const char *both = family->head_with_pooler;
    const char *pooler = family->pooler_with_norm ? family->pooler_with_norm : family->pooler;
    return json_pack("[s, s*, s*]", both ? both : family->head,
                     !both && holds_pooler_whole(model) ? pooler : NULL,
                     has_table ? family->embeddings : NULL);
}

static json_t *new_settings(const Model *model)
{
    const Config *c = model->config;
    const char *task_type = !c->classes ? "CAUSAL_LM" : c->takes_images ? NULL : "SEQ_CLS";
    bool transposed = false;
    for (int64_t i = 0; i < model->parameters.count; i++)
        transposed |= model->parameters.items[i].transposed && !model->parameters.items[i].adapter;
    return json_pack("{s:s, s:s?, s:i, s:o, s:b, s:s, s:b}", "peft_type", "LORA", "task_type", task_type, "r",
                     model->recipe.lora->rank, "target_modules",
                     target_list(model->recipe.lora, model->modules, c->multimodal), "fan_in_fan_out",
                     transposed, "bias", "none", "inference_mode", true);
}

json_t *model_adapter_config(const Model *model, const char *base, const char *revision)
{
    const Lora *lora = model->recipe.lora;
    json_t *config = lora->config ? json_deep_copy(lora->config) : new_settings(model);
    bool whole = lora->alpha == floor(lora->alpha);
    json_object_set_new(config, "lora_alpha",
                        whole ? json_integer((json_int_t)lora->alpha) : json_real(lora->alpha));
    json_object_set_new(config, "lora_dropout", json_real(lora->dropout));
    json_object_set_new(config, "base_model_name_or_path", base ? json_string(base) : json_null());
    json_object_set_new(config, "revision", revision ? json_string(revision) : json_null());
    json_t *rows = table_rows_json(lora, model->config);
    if (rows)
        json_object_set_new(config, "trainable_token_indices", rows);
    if (model->config->classes)
        json_object_set_new(config, "modules_to_save", whole_modules(model));
    return config;
}
