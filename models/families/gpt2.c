/* GPT-2. */
#include <math.h>

#include "models/families/family.h"
#include "models/io/gguf.h"

typedef struct {
    Attention attention;
    bool scales, scales_by_layer; /* the attention scores: by 1 / sqrt(head size), and by 1 / (layer + 1) */
    int32_t intermediate;
    Activation activation;
    Norm norm;
    float embedding_dropout, residual_dropout;
} Gpt2;

/* transformers' Conv1D: a linear layer with a bias, whose weight is stored transposed. */
static Tensor conv1d(Builder *b, const char *name, Tensor x, int32_t width, float deviation)
{
    return LINEAR(b, name, x, deviation, {name, width, .bias = true, .transposed = true});
}

static Attention attention_of(const Gpt2 *g, int layer)
{
    Attention how = g->attention;
    double scale = g->scales ? 1 / sqrt(how.heads.size) : 1;
    how.scale = (float)(g->scales_by_layer ? scale / (layer + 1) : scale);
    return how;
}

static Tensor block(Builder *b, const Config *c, int layer, Tensor x) /* x: [tokens, hidden] */
{
    const Gpt2 *g = OWN(const Gpt2, c);
    float usual = c->init_deviation;
    float small =
        usual * (1.0f / sqrtf(2.0f * (float)c->layers)); /* keeps the sum's variance as layers add */
    Tensor qkv = conv1d(b, "attn.c_attn", layer_norm(b, "ln_1", x, g->norm), 3 * c->hidden, usual);
    Tensor h = conv1d(b, "attn.c_proj", attention(b, "attn", qkv, attention_of(g, layer)), c->hidden, small);
    x = add(b, "after_attention", x, dropout(b, "attn.resid_dropout", h, g->residual_dropout));

    begin_token_chunks(b, x);
    Tensor wide = conv1d(b, "mlp.c_fc", layer_norm(b, "ln_2", x, g->norm), g->intermediate, usual);
    h = conv1d(b, "mlp.c_proj", activation(b, "mlp.act", wide, g->activation), c->hidden, small);
    return add(b, "after_mlp", x, end_token_chunks(b, dropout(b, "mlp.dropout", h, g->residual_dropout)));
}

static Tensor build(Builder *b, const Config *c)
{
    const Gpt2 *g = OWN(const Gpt2, c);
    Embedding tokens = {c->vocabulary, c->hidden, c->init_deviation};
    Embedding positions = {c->max_positions, c->hidden, c->init_deviation};
    Tensor x = token_embedding(b, "transformer.wte", tokens);
    x = add(b, "transformer.embedded", x, embedding(b, "transformer.wpe", INPUT_POSITIONS, positions));
    x = dropout(b, "transformer.drop", x, g->embedding_dropout);
    for (int layer = 0; layer < c->layers; layer++) {
        enter_layer(b, "transformer.h", layer);
        x = block(b, c, layer, x);
    }
    enter_layer(b, NULL, NO_LAYER);
    return layer_norm(b, "transformer.ln_f", x, g->norm);
}

/* transformers also takes the other families' name for a size, and lets that win. */
static const char *either(Fields f, const char *own, const char *common)
{
    return json_member(f.object, common) ? common : own;
}

static void read_gpt2(Fields f, Config *c)
{
    Gpt2 *g = OWN(Gpt2, c);
    c->hidden = field_count(f, either(f, "n_embd", "hidden_size"), REQUIRED, 1, MAX_WIDTH / 4);
    g->intermediate = field_count(f, "n_inner", 4 * c->hidden, 1, MAX_WIDTH);
    c->layers = field_count(f, either(f, "n_layer", "num_hidden_layers"), REQUIRED, 1, MAX_LAYERS);
    c->max_positions =
        field_count(f, either(f, "n_positions", "max_position_embeddings"), 1024, 2, MAX_TOKENS);
    c->learned_positions = true;
    c->tied = field_flag(f, "tie_word_embeddings", true);
    g->activation = read_activation(f, "activation_function", "gelu_new");
    g->norm.epsilon = (float)field_number(f, "layer_norm_epsilon", 1e-5, 0, 1);
    g->embedding_dropout = read_dropout(f, "embd_pdrop", 0.1);
    g->attention.dropout = read_dropout(f, "attn_pdrop", 0.1);
    g->residual_dropout = read_dropout(f, "resid_pdrop", 0.1);

    int32_t heads = field_count(f, either(f, "n_head", "num_attention_heads"), REQUIRED, 1, c->hidden);
    int32_t head_size = c->hidden / heads;
    g->attention.heads = (Heads){heads, heads, head_size};
    g->attention.causal = true;
    if (c->hidden % heads != 0 || head_size > MAX_HEAD_SIZE)
        fields_refuse(f, "\"n_embd\" must be a multiple of \"n_head\", with heads of at most %d elements",
                      MAX_HEAD_SIZE);
    if (field_flag(f, "add_cross_attention", false))
        fields_refuse(f, "\"add_cross_attention\" is not supported; use a plain GPT-2");
    g->scales = field_flag(f, "scale_attn_weights", true);
    g->scales_by_layer = field_flag(f, "scale_attn_by_inverse_layer_idx", false);
}

static bool computes_alike(const Config *a, const Config *b)
{
    const Gpt2 *x = OWN(const Gpt2, a), *y = OWN(const Gpt2, b);
    return attention_computes_alike(x->attention, y->attention) && x->scales == y->scales &&
           x->scales_by_layer == y->scales_by_layer && x->activation == y->activation &&
           x->norm.epsilon == y->norm.epsilon;
}

static const Spelling GGUF_MODULES[] = {
    {"transformer.wte", "token_embd"},
    {"transformer.wpe", "position_embd"},
    {"transformer.ln_f", "output_norm"},
    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
    {LM_HEAD, "output"},
    {NULL},
};

static Status to_gguf(const Config *c, GgufModel *gguf)
{
    const Gpt2 *g = OWN(const Gpt2, c);
    if (!g->scales || (g->scales_by_layer && c->layers > 1))
        return gguf_model_refuse(c, "\"scale_attn_weights\" off or \"scale_attn_by_inverse_layer_idx\"");
    if (g->activation == ACTIVATION_GELU)
        report_note(gguf->reporter,
                    "llama.cpp computes \"gelu\" as \"gelu_new\", which differs by up to 0.0005");
    else if (g->activation != ACTIVATION_GELU_TANH)
        return gguf_model_refuse(c, "an \"activation_function\" other than GELU");
    gguf_model_begin(gguf, c, (GgufArchitecture){"gpt2", "transformer.h.", GGUF_MODULES}, c->max_positions,
                     g->intermediate);
    gguf_model_count(gguf, "attention.head_count", g->attention.heads.queries);
    gguf_model_number(gguf, "attention.layer_norm_epsilon", g->norm.epsilon);
    return STATUS_OK;
}

static const Preset PRESETS[] = {
    {"gpt2", "openai-community/gpt2", "'vocab_size': 50257, 'n_embd': 768, 'n_layer': 12, 'n_head': 12"},
    {NULL},
};

static const char *const UNUSED[] = {"*.attn.bias", "*.attn.masked_bias", NULL}; /* the causal masks */
static const TokenizerDefault TOKENIZER_DEFAULTS[] = {{"GPT2", "unk_token", "<|endoftext|>"}, {NULL}};

const Family GPT2 = {
    "gpt2",
    "GPT2LMHeadModel",
    .causal = true,
    .read = read_gpt2,
    .build = build,
    .computes_alike = computes_alike,
    .to_gguf = to_gguf,
    .presets = PRESETS,
    .prefix = "transformer.",
    .embeddings = "transformer.wte",
    .unused = UNUSED,
    .tokenizer_class = "GPT2Tokenizer",
    .tokenizer_defaults = TOKENIZER_DEFAULTS,
};
