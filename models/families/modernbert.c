/* ModernBERT: an encoder with norms before its layers, RoPE, a gated MLP, and a window in most blocks. */
#include <math.h>

#include "models/families/family.h"

typedef enum { GLOBAL, LOCAL, REACH_COUNT } Reach;

static const char *const LAYER_TYPES[REACH_COUNT] = {"full_attention", "sliding_attention"};

typedef struct {
    Encoder encoder; /* its window is the local blocks', and its dropout the embeddings' */
    float thetas[REACH_COUNT];
    int32_t period; /* after which `is_local` repeats */
    bool is_local[MAX_LAYERS];
    bool norm_bias, attention_bias, mlp_bias, pools_mean;
    Pooler pooler;
    float mlp_dropout, head_dropout;
} ModernBert;

static Tensor norm(Builder *b, const char *name, Tensor x, const ModernBert *m)
{
    return layer_norm(b, name, x, (Norm){m->encoder.norm.epsilon, .without_bias = !m->norm_bias});
}

static Tensor project(Builder *b, const char *name, Tensor x, int32_t width, bool bias, float deviation)
{
    return LINEAR(b, name, x, deviation, {name, width, bias});
}

/* x: [tokens, hidden]. Where the head reads only first tokens, the last block gives [examples, hidden]. */
static Tensor block(Builder *b, const Config *c, int layer, Tensor x, const Tensor *angles)
{
    const ModernBert *m = OWN(const ModernBert, c);
    const Encoder *e = &m->encoder;
    Reach reach = m->is_local[layer % m->period] ? LOCAL : GLOBAL;
    Attention how = e->attention;
    how.window = reach == LOCAL ? how.window : 0;
    float in = c->init_deviation, out = in / sqrtf(2.0f * (float)c->layers);

    Tensor h = layer == 0 ? x : norm(b, "attn_norm", x, m);
    h = project(b, "attn.Wqkv", h, 3 * c->hidden, m->attention_bias, in);
    h = attention(b, "attn", rope(b, "attn.rope", h, angles[reach], (RopeAttrs){how.heads}), how);
    if (layer == c->layers - 1 && !m->pools_mean) {
        h = target_tokens(b, "attn.first_tokens", h);
        x = target_tokens(b, "first_tokens", x);
    }
    h = project(b, "attn.Wo", h, c->hidden, m->attention_bias, out);
    x = add(b, "after_attention", x, dropout(b, "attn.out_drop", h, how.dropout));

    begin_token_chunks(b, x);
    h = project(b, "mlp.Wi", norm(b, "mlp_norm", x, m), 2 * e->intermediate, m->mlp_bias, in);
    h = dropout(b, "mlp.drop", gated_activation(b, "mlp.act", h, e->activation), m->mlp_dropout);
    return add(b, "after_mlp", x, end_token_chunks(b, project(b, "mlp.Wo", h, c->hidden, m->mlp_bias, out)));
}

/* NO_TENSOR if no block has that reach. */
static Tensor angles_of(Builder *b, const Config *c, Reach reach)
{
    const ModernBert *m = OWN(const ModernBert, c);
    bool used = false;
    for (int layer = 0; layer < c->layers; layer++)
        used |= m->is_local[layer % m->period] == (reach == LOCAL);
    if (!used)
        return NO_TENSOR;
    int32_t size = m->encoder.attention.heads.size;
    float frequencies[MAX_HEAD_SIZE / 2];
    for (int pair = 0; pair < size / 2; pair++)
        frequencies[pair] = 1.0f / powf(m->thetas[reach], (float)(2 * pair) / (float)size);
    return rope_table(b, PART_OF("model.rotary_emb", LAYER_TYPES[reach]), frequencies, size / 2);
}

static Tensor build(Builder *b, const Config *c)
{
    const ModernBert *m = OWN(const ModernBert, c);
    Embedding words = {c->vocabulary, c->hidden, c->init_deviation, c->padding};
    Tensor x = token_embedding(b, "model.embeddings.tok_embeddings", words);
    x = dropout(b, "model.embeddings.drop", norm(b, "model.embeddings.norm", x, m), m->encoder.dropout);
    Tensor angles[REACH_COUNT];
    for (Reach reach = 0; reach < REACH_COUNT; reach++)
        angles[reach] = angles_of(b, c, reach);
    for (int layer = 0; layer < c->layers; layer++) {
        enter_layer(b, "model.layers", layer);
        x = block(b, c, layer, x, angles);
    }
    enter_layer(b, NULL, NO_LAYER);
    x = norm(b, "model.final_norm", x, m);
    if (m->pools_mean)
        x = mean_of_tokens(b, "mean", x);
    x = pooler_norm(b, "head.norm", pooler(b, x, m->pooler), m->encoder.norm.epsilon, m->norm_bias);
    return dropout(b, "drop", x, m->head_dropout);
}

static void read_reaches(Fields f, const Config *c, ModernBert *m)
{
    const json_t *types = json_member(f.object, "layer_types");
    int32_t every = field_count(f, "global_attn_every_n_layers", 3, 1, INT32_MAX);
    m->period = c->layers;
    for (int layer = 0; layer < c->layers; layer++) {
        const char *type = types ? json_string_value(json_array_get(types, layer))
                                 : LAYER_TYPES[layer % every ? LOCAL : GLOBAL];
        m->is_local[layer] = text_equal(type, LAYER_TYPES[LOCAL]);
        if (!m->is_local[layer] && !text_equal(type, LAYER_TYPES[GLOBAL]))
            fields_refuse(f,
                          "\"layer_types\" must give each layer \"full_attention\" or \"sliding_attention\"");
    }
    /* A token sees this many others on each side. */
    int32_t side = field_count(f, "local_attention", 128, 1, MAX_TOKENS) / 2;
    m->encoder.attention.window = field_count(f, "sliding_window", side, 0, MAX_TOKENS) + 1;
}

/* transformers 5 keeps each reach's theta in "rope_parameters", and version 4 at the top. */
static void read_thetas(Fields f, ModernBert *m)
{
    double global = field_number(f, "global_rope_theta", 160000, 1, 1e15);
    bool shared = json_is_null(json_object_get(f.object, "local_rope_theta"));
    const double at_top[] = {global, field_number(f, "local_rope_theta", shared ? global : 10000, 1, 1e15)};
    for (Reach reach = 0; reach < REACH_COUNT; reach++) {
        Fields rope = field_object(field_object(f, "rope_parameters"), LAYER_TYPES[reach]);
        m->thetas[reach] = (float)field_number(rope, "rope_theta", at_top[reach], 1, 1e15);
        const char *type = field_text(rope, "rope_type", field_text(rope, "type", "default"));
        if (!text_equal(type, "default"))
            fields_refuse(f, "the RoPE type \"%s\" is not supported in a ModernBERT; use one with default",
                          type);
    }
    if (field_is_set(f, "rope_scaling"))
        fields_refuse(f, "\"rope_scaling\" is not supported in a ModernBERT; use one without it");
    if (m->encoder.attention.heads.size % 2)
        fields_refuse(f, "RoPE needs heads of an even size; check \"num_attention_heads\"");
}

static void read_head(Fields f, ModernBert *m)
{
    const char *pooling = field_text(f, "classifier_pooling", "cls");
    m->pools_mean = text_equal(pooling, "mean");
    if (!m->pools_mean && !text_equal(pooling, "cls"))
        fields_refuse(f, "\"classifier_pooling\": \"%s\" is not supported; heft has cls and mean", pooling);
    m->pooler.activation = read_activation(f, "classifier_activation", "gelu");
    m->pooler.bias = field_flag(f, "classifier_bias", false);
    m->head_dropout = read_dropout(f, "classifier_dropout", 0);
}

static void read_modernbert(Fields f, Config *c)
{
    ModernBert *m = OWN(ModernBert, c);
    Encoder *e = &m->encoder;
    c->hidden = field_count(f, "hidden_size", 768, 1, MAX_WIDTH);
    c->layers = field_count(f, "num_hidden_layers", 22, 1, MAX_LAYERS);
    c->max_positions = field_count(f, "max_position_embeddings", 8192, 2, MAX_TOKENS);
    c->padding = read_padding(f, c->vocabulary, 50283);
    e->attention = read_encoder_heads(f, c, "hidden_size", "num_attention_heads");
    e->attention.dropout = read_dropout(f, "attention_dropout", 0);
    e->intermediate = field_count(f, "intermediate_size", 1152, 1, MAX_WIDTH);
    e->activation = read_activation(f, "hidden_activation", "gelu");
    e->norm.epsilon = (float)field_number(f, "norm_eps", 1e-5, 0, 1);
    e->dropout = read_dropout(f, "embedding_dropout", 0);
    m->mlp_dropout = read_dropout(f, "mlp_dropout", 0);
    m->norm_bias = field_flag(f, "norm_bias", false);
    m->attention_bias = field_flag(f, "attention_bias", false);
    m->mlp_bias = field_flag(f, "mlp_bias", false);
    read_reaches(f, c, m);
    read_thetas(f, m);
    read_head(f, m);
}

static bool computes_alike(const Config *a, const Config *b)
{
    const ModernBert *x = OWN(const ModernBert, a), *y = OWN(const ModernBert, b);
    bool alike = encoder_computes_alike(&x->encoder, &y->encoder) && x->thetas[GLOBAL] == y->thetas[GLOBAL] &&
                 x->thetas[LOCAL] == y->thetas[LOCAL] && x->norm_bias == y->norm_bias &&
                 x->attention_bias == y->attention_bias && x->mlp_bias == y->mlp_bias &&
                 x->pools_mean == y->pools_mean && x->pooler.activation == y->pooler.activation &&
                 x->pooler.bias == y->pooler.bias;
    for (int layer = 0; layer < x->period; layer++)
        alike &= x->is_local[layer] == y->is_local[layer];
    return alike;
}

/* clang-format off */
#define SIZES(hidden, intermediate, layers, heads) \
    "'hidden_size': " #hidden ", 'intermediate_size': " #intermediate ", 'num_hidden_layers': " #layers \
    ", 'num_attention_heads': " #heads ", 'vocab_size': 50368, 'classifier_pooling': 'mean'"
static const Preset PRESETS[] = {
    {"modernbert-base", "answerdotai/ModernBERT-base", SIZES(768, 1152, 22, 12)},
    {"modernbert-large", "answerdotai/ModernBERT-large", SIZES(1024, 2624, 28, 16)},
    {NULL},
};
/* clang-format on */

/* The last layer of pretraining, and those that an adapter replaces. */
static const char *const UNUSED[] = {"decoder.*", "head.*", NULL};

const Family MODERNBERT = {
    "modernbert",
    "ModernBertForSequenceClassification",
    .read = read_modernbert,
    .build = build,
    .computes_alike = computes_alike,
    .presets = PRESETS,
    .prefix = "model.",
    .embeddings = "model.embeddings.tok_embeddings",
    .head = "classifier",
    .pooler = "head.dense",
    .pooler_with_norm = "head",
    .unused = UNUSED,
    .tokenizer_class = "PreTrainedTokenizerFast",
};
