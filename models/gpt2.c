/* GPT-2. */
#include <math.h>

#include "models/layers.h"

/* transformers' Conv1D: a linear layer with a bias, whose weight is stored transposed. */
static Tensor conv1d(Builder *b, const char *name, Tensor x, int32_t width, float init_scale)
{
    return LINEAR(b, name, x, {name, width, .bias = true, .transposed = true, .init_scale = init_scale});
}

static Tensor block(Builder *b, const Config *c, Tensor x) /* x: [tokens, hidden] */
{
    float residual_scale = 1.0f / sqrtf(2.0f * (float)c->layers); /* keeps the sum's variance as layers add */
    Tensor qkv = conv1d(b, "attn.c_attn", layer_norm(b, "ln_1", x), 3 * c->hidden, 1);
    Tensor h = conv1d(b, "attn.c_proj", attention(b, "attn", qkv), c->hidden, residual_scale);
    x = add(b, "after_attention", x, dropout(b, "attn.resid_dropout", h, c->residual_dropout));

    begin_token_chunks(b, x);
    Tensor wide = conv1d(b, "mlp.c_fc", layer_norm(b, "ln_2", x), c->intermediate, 1);
    h = conv1d(b, "mlp.c_proj", activation(b, "mlp.act", wide), c->hidden, residual_scale);
    return add(b, "after_mlp", x, end_token_chunks(b, dropout(b, "mlp.dropout", h, c->residual_dropout)));
}

static void build(Builder *b, const Config *c)
{
    Tensor x = token_embedding(b, "transformer.wte");
    x = add(b, "transformer.embedded", x, position_embedding(b, "transformer.wpe"));
    x = dropout(b, "transformer.drop", x, c->embedding_dropout);
    for (int layer = 0; layer < c->layers; layer++) {
        enter_layer(b, "transformer.h", layer);
        x = block(b, c, x);
    }
    enter_layer(b, NULL, NO_LAYER);
    language_head(b, "lm_head", layer_norm(b, "transformer.ln_f", x));
}

/* transformers also takes the other families' name for a size, and lets that win. */
static const char *either(Fields f, const char *own, const char *common)
{
    return json_member(f.object, common) ? common : own;
}

static void read_gpt2(Fields f, Config *c)
{
    c->hidden = field_count(f, either(f, "n_embd", "hidden_size"), REQUIRED, 1, MAX_WIDTH / 4);
    c->intermediate = field_count(f, "n_inner", 4 * c->hidden, 1, MAX_WIDTH);
    c->layers = field_count(f, either(f, "n_layer", "num_hidden_layers"), REQUIRED, 1, MAX_LAYERS);
    c->max_positions =
        field_count(f, either(f, "n_positions", "max_position_embeddings"), 1024, 2, MAX_TOKENS);
    c->learned_positions = true;
    c->tied = field_flag(f, "tie_word_embeddings", true);
    c->activation = read_activation(f, "activation_function", "gelu_new");
    c->norm_epsilon = (float)field_number(f, "layer_norm_epsilon", 1e-5, 0, 1);
    c->embedding_dropout = read_dropout(f, "embd_pdrop", 0.1);
    c->attention_dropout = read_dropout(f, "attn_pdrop", 0.1);
    c->residual_dropout = read_dropout(f, "resid_pdrop", 0.1);

    int32_t heads = field_count(f, either(f, "n_head", "num_attention_heads"), REQUIRED, 1, c->hidden);
    c->heads = (Heads){heads, heads, c->hidden / heads};
    if (c->hidden % heads != 0 || c->heads.size > MAX_HEAD_SIZE)
        fields_refuse(f, "\"n_embd\" must be a multiple of \"n_head\", with heads of at most %d elements",
                      MAX_HEAD_SIZE);
    if (field_flag(f, "add_cross_attention", false))
        fields_refuse(f, "\"add_cross_attention\" is not supported; use a plain GPT-2");

    double scale = field_flag(f, "scale_attn_weights", true) ? 1 / sqrt(c->heads.size) : 1;
    bool by_layer = field_flag(f, "scale_attn_by_inverse_layer_idx", false);
    for (int layer = 0; layer < c->layers; layer++)
        c->attention[layer].scale = (float)(by_layer ? scale / (layer + 1) : scale);
}

const Family GPT2 = {"gpt2", "transformer.", "GPT2Tokenizer", read_gpt2, build};
