#include "models/config.h"

#include <math.h>

#include "models/classes.h"

static const Family *const FAMILIES[] = {&LLAMA, &MISTRAL, &QWEN2,  &QWEN3,       &GPT2,
                                         &BERT,  &VIT,     &RESNET, &SMALL_RESNET};

Activation read_activation(Fields fields, const char *key, const char *fallback)
{
    static const struct {
        const char *name;
        Activation function;
    } known[] = {
        {"silu", ACTIVATION_SILU},           {"swish", ACTIVATION_SILU},
        {"gelu_new", ACTIVATION_GELU_TANH},  {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
        {"gelu_fast", ACTIVATION_GELU_TANH}, {"gelu", ACTIVATION_GELU},
        {"relu", ACTIVATION_RELU},
    };
    const char *name = field_text(fields, key, fallback);
    for (int i = 0; i < COUNT_OF(known); i++)
        if (text_equal(name, known[i].name))
            return known[i].function;
    fields_refuse(fields, "the activation \"%s\" is not supported; heft has silu, gelu, gelu_new and relu",
                  name);
    return ACTIVATION_SILU;
}

float read_dropout(Fields fields, const char *key, double fallback)
{
    return (float)field_number(fields, key, fallback, 0, 0.99);
}

void read_encoder(Fields f, Config *c)
{
    c->hidden = field_count(f, "hidden_size", 768, 1, MAX_WIDTH);
    c->intermediate = field_count(f, "intermediate_size", 3072, 1, MAX_WIDTH);
    c->layers = field_count(f, "num_hidden_layers", 12, 1, MAX_LAYERS);
    c->learned_positions = true;
    c->activation = read_activation(f, "hidden_act", "gelu");
    c->norm_epsilon = (float)field_number(f, "layer_norm_eps", 1e-12, 0, 1);
    int32_t heads = field_count(f, "num_attention_heads", 12, 1, c->hidden);
    c->heads = (Heads){heads, heads, c->hidden / heads};
    if (c->hidden % heads != 0 || c->heads.size > MAX_HEAD_SIZE)
        fields_refuse(
            f,
            "\"hidden_size\" must be a multiple of \"num_attention_heads\", with heads of at most %d "
            "elements",
            MAX_HEAD_SIZE);
    for (int layer = 0; layer < c->layers; layer++)
        c->attention[layer].scale = (float)(1 / sqrt(c->heads.size));
}

bool is_timm_config(const json_t *json)
{
    return json_member(json, "architecture") && !json_member(json, "model_type");
}

void config_set_dropout(Config *c, float rate)
{
    c->embedding_dropout = c->attention_dropout = c->residual_dropout = c->head_dropout = rate;
}

Status config_set_image(Config *c, int32_t height, int32_t width, int32_t channels)
{
    if (c->image.patch && (height != c->image.height || width != c->image.width))
        return FAIL("the images would be %d x %d pixels, but this ViT's table of positions is for %d x %d; "
                    "resize them to that, its config.json's \"image_size\"",
                    height, width, c->image.height, c->image.width);
    if (MIN(height, width) < 1 || MAX(height, width) > MAX_IMAGE_SIDE)
        return FAIL("the images would be %d x %d pixels; choose sides from 1 to %d", height, width,
                    MAX_IMAGE_SIDE);
    c->image.height = height;
    c->image.width = width;
    c->image.channels = channels;
    return STATUS_OK;
}

bool is_stop_token(const StopTokens *stops, int32_t token)
{
    for (int i = 0; i < stops->count; i++)
        if (stops->ids[i] == token)
            return true;
    return false;
}

void add_stop_token(StopTokens *stops, int32_t token)
{
    if (token >= 0 && !is_stop_token(stops, token) && stops->count < MAX_STOP_TOKENS)
        stops->ids[stops->count++] = token;
}

void read_stop_tokens(Fields fields, StopTokens *stops)
{
    const json_t *member = json_member(fields.object, "eos_token_id");
    size_t count = json_is_array(member) ? json_array_size(member) : member != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(member) ? json_array_get(member, i) : member;
        double value = json_number_value(id);
        if (json_is_number(id) && value == floor(value) && fabs(value) < MAX_TOKENS &&
            count < MAX_STOP_TOKENS)
            add_stop_token(stops, (int32_t)value);
        else
            fields_refuse(fields, "\"eos_token_id\" must be a token's id, or a short list of them");
    }
}

/* As in PyTorch, a negative id counts from the end. */
GatherAttrs read_padding(Fields fields, int32_t vocabulary, int32_t absent)
{
    const json_t *id = json_object_get(fields.object, "pad_token_id");
    if (!json_is_integer(id))
        return (GatherAttrs){!id && absent >= 0, absent};
    json_int_t row = json_integer_value(id) + (json_integer_value(id) < 0 ? vocabulary : 0);
    return (GatherAttrs){row >= 0 && row < vocabulary, (int32_t)row};
}

static const Family *find_family(Fields fields)
{
    if (is_timm_config(fields.object))
        return &TIMM_RESNET;
    const char *type = field_text(fields, "model_type", NULL);
    char supported[256] = "";
    for (int i = 0; i < COUNT_OF(FAMILIES); i++) {
        if (text_equal(type, FAMILIES[i]->model_type))
            return FAMILIES[i];
        text_append(supported, sizeof supported, "%s%s", i ? ", " : "", FAMILIES[i]->model_type);
    }
    if (type)
        fields_refuse(fields, "the architecture \"%s\" is not supported; heft builds %s", type, supported);
    else
        fields_refuse(fields, "\"model_type\" is missing, so this is no model's config.json; heft builds %s",
                      supported);
    return NULL;
}

/* Variants of a known family that are something other than a plain language model. */
static void refuse_other_heads(Fields fields)
{
    const char *class = json_string_value(json_array_get(json_member(fields.object, "architectures"), 0));
    if (class && !text_ends_with(class, "ForCausalLM") && !text_ends_with(class, "Model"))
        fields_refuse(
            fields,
            "the architecture \"%s\" is not supported; use the causal language model that it came from",
            class);
}

static void refuse_quantised(Fields fields)
{
    if (field_is_set(fields, "quantization_config"))
        fields_refuse(
            fields,
            "weights quantised by \"%s\" are not supported; use the model's 16-bit original, which "
            "--base-bits 4 or 8 quantises as it loads",
            field_text(field_object(fields, "quantization_config"), "quant_method", "another tool"));
}

/* Keys that transformers obeys in every family. */
static void refuse_general_variants(Fields fields, const Config *config)
{
    bool causal = !config_classifies(config);
    if (field_flag(fields, "is_causal", causal) != causal)
        fields_refuse(
            fields,
            "\"is_causal\": %s is not supported in a %s model; remove it, unless the model was trained so",
            causal ? "false" : "true", config->family->model_type);
    if (field_is_set(fields, "configuration_files"))
        fields_refuse(
            fields,
            "\"configuration_files\" is not supported; put the newest of those files in this one's place");
}

Status config_read(const char *path, const json_t *json, Config *config)
{
    Status status = STATUS_OK;
    Fields fields = {path, json, &status};
    *config = (Config){.family = find_family(fields)};
    config->causal = config->family && config->family->task == TASK_LANGUAGE;
    config->takes_images = config->family && config->family->task == TASK_IMAGE_CLASSES;
    if (!config->family)
        return STATUS_FAILED;
    refuse_quantised(fields);
    refuse_general_variants(fields, config);
    if (config_classifies(config)) {
        read_classes(fields, config);
    } else {
        refuse_other_heads(fields);
        read_stop_tokens(fields, &config->eos);
    }
    if (config_task(config) != TASK_IMAGE_CLASSES)
        config->vocabulary = field_count(fields, "vocab_size", REQUIRED, 1, MAX_TOKENS);
    config->init_deviation = (float)field_number(fields, "initializer_range", 0.02, 0, 100);
    config->family->read(fields, config);
    return status;
}

bool config_computes_alike(const Config *a, const Config *b)
{
#define SAME(field) (a->field == b->field)
    bool alike = SAME(family) && SAME(layers) && SAME(heads.queries) && SAME(heads.keys) &&
                 SAME(heads.size) && SAME(tied) && SAME(qkv_bias) && SAME(output_bias) && SAME(mlp_bias) &&
                 SAME(head_norm) && SAME(activation) && SAME(norm_epsilon) && SAME(resnet.stages) &&
                 SAME(resnet.stride_in_first_stage) && SAME(resnet.stride_in_first_convolution);
    for (int i = 0; i < COUNT_OF(a->frequencies); i++)
        alike &= SAME(frequencies[i]);
    for (int i = 0; i < MIN(a->layers, MAX_LAYERS); i++)
        alike &= SAME(attention[i].scale) && SAME(attention[i].window);
    for (int i = 0; i < a->resnet.stages; i++)
        alike &= SAME(resnet.depths[i]);
    return alike;
#undef SAME
}
