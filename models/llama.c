/* Llama 2 and 3, and the families that differ from them in details: Mistral, Qwen2 and Qwen3. */
#include <math.h>

#include "models/layers.h"

static Tensor self_attention(Builder *b, const Config *c, Tensor x, Tensor angles) /* x: [tokens, hidden] */
{
    int32_t queries = c->heads.queries * c->heads.size, keys = c->heads.keys * c->heads.size;
    Tensor qkv = LINEAR(b, "self_attn.qkv", x, {"self_attn.q_proj", queries, c->qkv_bias},
                        {"self_attn.k_proj", keys, c->qkv_bias}, {"self_attn.v_proj", keys, c->qkv_bias});
    if (c->head_norm)
        qkv = head_norm(b, "self_attn.q_norm", "self_attn.k_norm", qkv);
    Tensor mixed = attention(b, "self_attn", rope(b, "self_attn.rope", qkv, angles)); /* [tokens, queries] */
    return LINEAR(b, "self_attn.o_proj", mixed, {"self_attn.o_proj", c->hidden, c->output_bias});
}

static Tensor gated_mlp(Builder *b, const Config *c, Tensor x)
{
    Tensor gate_up = LINEAR(b, "mlp.gate_up", x, {"mlp.gate_proj", c->intermediate, c->mlp_bias},
                            {"mlp.up_proj", c->intermediate, c->mlp_bias});
    Tensor wide = gated_activation(b, "mlp.act_fn", gate_up); /* [tokens, intermediate] */
    return LINEAR(b, "mlp.down_proj", wide, {"mlp.down_proj", c->hidden, c->mlp_bias});
}

static void build(Builder *b, const Config *c)
{
    Tensor x = token_embedding(b, "model.embed_tokens"); /* [tokens, hidden] */
    Tensor angles = rope_table(b);
    for (int layer = 0; layer < c->layers; layer++) {
        enter_layer(b, "model.layers", layer);
        x = add(b, "after_attention", x, self_attention(b, c, rms_norm(b, "input_layernorm", x), angles));
        begin_token_chunks(b, x);
        Tensor h = gated_mlp(b, c, rms_norm(b, "post_attention_layernorm", x));
        x = add(b, "after_mlp", x, end_token_chunks(b, h));
    }
    enter_layer(b, NULL, NO_LAYER);
    language_head(b, "lm_head", rms_norm(b, "model.norm", x));
}

/* Where the families' defaults differ. A size of 0 follows from the others. */
typedef struct {
    int32_t key_heads, head_size, max_positions;
} Defaults;

static void read_common(Fields f, Config *c, Defaults defaults)
{
    c->hidden = field_count(f, "hidden_size", REQUIRED, 1, MAX_WIDTH);
    c->intermediate = field_count(f, "intermediate_size", REQUIRED, 1, MAX_WIDTH);
    c->layers = field_count(f, "num_hidden_layers", REQUIRED, 1, MAX_LAYERS);
    c->max_positions = field_count(f, "max_position_embeddings", defaults.max_positions, 2, INT32_MAX);
    c->tied = field_flag(f, "tie_word_embeddings", false);
    c->padding = read_padding(f, c->vocabulary, -1);
    c->activation = read_activation(f, "hidden_act", "silu");
    c->norm_epsilon = (float)field_number(f, "rms_norm_eps", 1e-6, 0, 1);
    c->attention_dropout = read_dropout(f, "attention_dropout", 0);

    int32_t queries = field_count(f, "num_attention_heads", REQUIRED, 1, MAX_WIDTH / MAX_HEAD_SIZE);
    bool by_default = defaults.key_heads && !json_object_get(f.object, "num_key_value_heads");
    int32_t keys =
        field_count(f, "num_key_value_heads", by_default ? defaults.key_heads : queries, 1, queries);
    int32_t size = field_count(f, "head_dim", defaults.head_size ? defaults.head_size : c->hidden / queries,
                               2, MAX_HEAD_SIZE);
    if (queries % keys != 0 || size < 2 || size > MAX_HEAD_SIZE) {
        fields_refuse(f,
                      "\"num_attention_heads\" must be a multiple of \"num_key_value_heads\", with heads of "
                      "2 to %d elements",
                      MAX_HEAD_SIZE);
        return;
    }
    c->heads = (Heads){queries, keys, size};
    read_rope(f, c);
    for (int layer = 0; layer < c->layers; layer++)
        c->attention[layer].scale = (float)(c->rope.magnitude * c->rope.magnitude / sqrt(size));
}

/* Absent, it is 4,096; null, there is none. */
static int32_t read_window(Fields f)
{
    return field_count(f, "sliding_window", json_object_get(f.object, "sliding_window") ? 0 : 4096, 1,
                       INT32_MAX);
}

/* Layers from `first` on have the window, unless "layer_types" lists them. */
static void apply_window(Fields f, Config *c, int32_t window, int32_t first)
{
    const json_t *types = json_member(f.object, "layer_types");
    for (int layer = 0; layer < c->layers; layer++) {
        const char *type = json_string_value(json_array_get(types, layer));
        bool sliding = types ? text_equal(type, "sliding_attention") : layer >= first;
        if (types && !sliding && !text_equal(type, "full_attention"))
            fields_refuse(f,
                          "\"layer_types\" must give each layer \"full_attention\" or \"sliding_attention\"");
        c->attention[layer].window = sliding ? window : 0;
    }
}

static void read_qwen_window(Fields f, Config *c)
{
    if (field_flag(f, "use_sliding_window", false))
        apply_window(f, c, read_window(f), field_count(f, "max_window_layers", 28, 0, INT32_MAX));
}

static void read_llama(Fields f, Config *c)
{
    read_common(f, c, (Defaults){.max_positions = 2048});
    c->qkv_bias = c->output_bias = field_flag(f, "attention_bias", false);
    c->mlp_bias = field_flag(f, "mlp_bias", false);
}

static void read_mistral(Fields f, Config *c)
{
    read_common(f, c, (Defaults){.key_heads = 8, .max_positions = 131072});
    apply_window(f, c, read_window(f), 0);
}

static void read_qwen2(Fields f, Config *c)
{
    read_common(f, c, (Defaults){.key_heads = 32, .max_positions = 32768});
    read_qwen_window(f, c);
    c->qkv_bias = true;
}

static void read_qwen3(Fields f, Config *c)
{
    read_common(f, c, (Defaults){.key_heads = 32, .head_size = 128, .max_positions = 32768});
    read_qwen_window(f, c);
    c->qkv_bias = c->output_bias = field_flag(f, "attention_bias", false);
    c->head_norm = true;
}

const Family LLAMA = {"llama", "model.", "LlamaTokenizer", read_llama, build};
const Family MISTRAL = {"mistral", "model.", "LlamaTokenizer", read_mistral, build};
const Family QWEN2 = {"qwen2", "model.", "Qwen2Tokenizer", read_qwen2, build};
const Family QWEN3 = {"qwen3", "model.", "Qwen2Tokenizer", read_qwen3, build};
