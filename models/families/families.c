#include "models/families/families.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "models/io/classes.h"
#include "models/layers/selection.h"

/* clang-format off */
#define EACH_FAMILY(X) \
    X(LLAMA) \
    X(MISTRAL) \
    X(MINISTRAL3) \
    X(MIXTRAL) \
    X(QWEN2) \
    X(QWEN3) \
    X(QWEN3_MOE) \
    X(QWEN3_5) \
    X(QWEN3_5_MOE) \
    X(LFM2) \
    X(SMOLLM3) \
    X(GRANITE) \
    X(GRANITE_MOE) \
    X(PHI3) \
    X(GEMMA3) \
    X(GEMMA4) \
    X(GPT2) \
    X(BERT) \
    X(DISTILBERT) \
    X(ROBERTA) \
    X(MODERNBERT) \
    X(VIT) \
    X(RESNET) \
    X(SMALL_RESNET) \
    X(TIMM_RESNET)
/* clang-format on */

#define DECLARE(name) extern const Family name;
#define ADDRESS(name) &(name),
EACH_FAMILY(DECLARE)
static const Family *const FAMILIES[] = {EACH_FAMILY(ADDRESS)};

/* Multimodal models, and the type of their "text_config" where that names none. */
static const struct {
    const char *model_type, *text_type;
} MULTIMODAL[] = {
    {"gemma3", "gemma3_text"},   {"gemma4", "gemma4_text"},           {"mistral3", "mistral"},
    {"qwen3_5", "qwen3_5_text"}, {"qwen3_5_moe", "qwen3_5_moe_text"},
};

const char REFERENCE_PRESET[] = "llama-3.2-1b";

static const Family *find_family(Fields fields)
{
    const char *type = field_text(fields, "model_type", NULL);
    char supported[512] = "";
    for (int i = 0; i < COUNT_OF(FAMILIES); i++) {
        const Family *family = FAMILIES[i];
        if (family->recognises ? family->recognises(fields.object) : text_equal(type, family->model_type))
            return family;
        if (!family->recognises)
            text_append(supported, sizeof supported, "%s%s", i ? ", " : "", family->model_type);
    }
    for (int i = 0; i < COUNT_OF(MULTIMODAL); i++)
        text_append(supported, sizeof supported, ", %s", MULTIMODAL[i].model_type);
    if (type)
        fields_refuse(fields, "the architecture \"%s\" is not supported; heft builds %s", type, supported);
    else
        fields_refuse(fields, "\"model_type\" is missing, so this is no model's config.json; heft builds %s",
                      supported);
    return NULL;
}

/* Variants of a known family that are something other than a plain language model. */
static void refuse_other_heads(Fields fields, const char *usual)
{
    const char *class = json_string_value(json_array_get(json_member(fields.object, "architectures"), 0));
    if (class && !text_ends_with(class, usual) && !text_ends_with(class, "Model"))
        fields_refuse(
            fields,
            "the architecture \"%s\" is not supported; use the causal language model that it came from",
            class);
}

/* The defaults are those of transformers' BitsAndBytesConfig. */
static void read_quantisation(Fields fields, Config *config)
{
    if (!field_is_set(fields, QUANTISATION))
        return;
    Fields how = field_object(fields, QUANTISATION);
    const char *tool = field_text(how, "quant_method", "another tool");
    bool is_bitsandbytes = text_equal(tool, "bitsandbytes");
    bool four_bits = field_flag(how, "load_in_4bit", field_flag(how, "_load_in_4bit", false));
    const char *format = four_bits ? field_text(how, "bnb_4bit_quant_type", "fp4") : "LLM.int8";
    if (!is_bitsandbytes || !text_equal(format, "nf4"))
        fields_refuse(
            fields,
            "weights quantised by \"%s\"%s%s are not supported; use the model in bitsandbytes' NF4, "
            "or its 16-bit original, which --base-bits 4 or 8 quantises as it loads",
            tool, is_bitsandbytes ? " to " : "", is_bitsandbytes ? format : "");
    config->stored_in_nf4 = true;
    config->unquantised = json_member(how.object, SKIP_LIST);
    skip_list_check(how);
}

/* Keys that transformers obeys in every family. */
static void refuse_general_variants(Fields fields, const Config *config)
{
    if (field_flag(fields, "is_causal", config->causal) != config->causal)
        fields_refuse(
            fields,
            "\"is_causal\": %s is not supported in a %s model; remove it, unless the model was trained so",
            config->causal ? "false" : "true", config->family->model_type);
    if (!config->family->reads_per_layer && field_is_set(fields, PER_LAYER))
        fields_refuse(fields, "\"" PER_LAYER "\" is not supported in a %s model; use one without it",
                      config->family->model_type);
    if (field_is_set(fields, "configuration_files"))
        fields_refuse(
            fields,
            "\"configuration_files\" is not supported; put the newest of those files in this one's place");
}

static json_t *parse_members(const char *members)
{
    AUTO_FREE char *text = text_format("{%s}", members);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *object = json_loads(text, 0, NULL);
    assert(object);
    return object;
}

static Status read_model(const char *path, const json_t *json, bool multimodal, Config *config)
{
    Status status = STATUS_OK;
    Fields fields = {path, json, &status};
    const Family *family = find_family(fields);
    if (!family)
        return STATUS_FAILED;
    if (multimodal && (!family->causal || !text_equal(family->prefix, "model.")))
        return FAIL("%s: a \"text_config\" of the type \"%s\" is not supported", path, family->model_type);
    json_auto_t *settings = parse_members(family->defaults ? family->defaults : "");
    json_object_update_new(settings, json_deep_copy(fields.object));
    fields.object = settings;
    *config = (Config){family, family->causal, family->takes_images, multimodal};
    config->embeddings = name_in_model(config, family->embeddings ? family->embeddings : "");
    refuse_general_variants(fields, config);
    if (family->head) {
        read_classes(fields, config);
    } else {
        refuse_other_heads(fields, "ForCausalLM");
        read_stop_tokens(fields, &config->eos);
    }
    if (family->embeddings)
        config->vocabulary = field_count(fields, "vocab_size", REQUIRED, 1, MAX_TOKENS);
    config->init_deviation = (float)field_number(fields, "initializer_range", 0.02, 0, 100);
    family->read(fields, config);
    return status;
}

/* The whole has the last word on tying, and stop tokens of its own. */
static Status read_multimodal(const char *path, const json_t *json, const char *text_type, Config *config)
{
    Status status = STATUS_OK;
    Fields whole = {path, json, &status};
    refuse_other_heads(whole, "ForConditionalGeneration");
    if (!json_is_object(json_member(json, "text_config")))
        fields_refuse(whole, "\"text_config\" must hold the text model's settings");
    TRY(status);
    json_auto_t *text = json_pack("{s:s}", "model_type", text_type);
    json_object_update_new(text, json_deep_copy(json_member(json, "text_config")));
    TRY(read_model(path, text, true, config));
    config->tied = field_flag(whole, "tie_word_embeddings", config->tied);
    read_stop_tokens(whole, &config->eos);
    return status;
}

static Status read_any_model(const char *path, const json_t *json, Config *config)
{
    for (int i = 0; i < COUNT_OF(MULTIMODAL); i++)
        if (text_equal(json_string_value(json_member(json, "model_type")), MULTIMODAL[i].model_type))
            return read_multimodal(path, json, MULTIMODAL[i].text_type, config);
    return read_model(path, json, false, config);
}

Status config_read(const char *path, const json_t *json, Config *config)
{
    Status status = read_any_model(path, json, config);
    if (status == STATUS_OK && config->multimodal)
        read_quantisation((Fields){path, json_member(json, "text_config"), &status}, config);
    if (status == STATUS_OK)
        read_quantisation((Fields){path, json, &status}, config);
    return status;
}

/* The preset at `index` among all the families', or null; and its family. */
static const Preset *preset_at(int index, const Family **family)
{
    for (int i = 0; i < COUNT_OF(FAMILIES); i++) {
        *family = FAMILIES[i];
        for (const Preset *preset = FAMILIES[i]->presets; preset && preset->name; preset++)
            if (index-- == 0)
                return preset;
    }
    return NULL;
}

static const Preset *find_preset(const char *name, const Family **family)
{
    const Preset *preset = preset_at(0, family);
    for (int i = 1; preset && strcasecmp(name, preset->name) != 0; i++)
        preset = preset_at(i, family);
    return preset;
}

json_t *preset_config(const char *name)
{
    const Family *family;
    const Preset *preset = find_preset(name, &family);
    if (!preset)
        return NULL;
    json_t *config = json_pack("{s:s}", "model_type", family->model_type);
    if (family->architecture)
        json_object_set_new(config, "architectures", json_pack("[s]", family->architecture));
    json_object_update_new(config, parse_members(preset->members));
    return config;
}

const char *preset_hub_id(const char *name)
{
    const Family *family;
    const Preset *preset = find_preset(name, &family);
    return preset ? preset->hub_id : NULL;
}

const char *preset_name(int index)
{
    const Family *family;
    const Preset *preset = preset_at(index, &family);
    return preset ? preset->name : NULL;
}

const TokenizerDefault *tokenizer_default_at(int index)
{
    for (int i = 0; i < COUNT_OF(FAMILIES); i++)
        for (const TokenizerDefault *entry = FAMILIES[i]->tokenizer_defaults; entry && entry->class; entry++)
            if (index-- == 0)
                return entry;
    return NULL;
}

bool is_table_or_head(const char *path)
{
    Name name = name_in_text_model(path);
    const char *module = name.text;
    size_t length = strlen(module);
    for (int i = 0; i < COUNT_OF(FAMILIES); i++) {
        /* PEFT adds "classifier" and "score" to every text classifier's "modules_to_save". */
        const char *const known[] = {FAMILIES[i]->embeddings, FAMILIES[i]->head, LM_HEAD, "score"};
        for (int k = 0; k < COUNT_OF(known); k++)
            if (known[k] &&
                (names_module(module, length, known[k]) || names_module(known[k], strlen(known[k]), module)))
                return true;
        if (text_equal(module, FAMILIES[i]->pooler) || text_equal(module, FAMILIES[i]->pooler_with_norm))
            return true;
    }
    return text_starts_with(module, "classifier") || strstr(module, "pooler");
}
