/* Phi-3 and Phi-4: a decoder with fused projections, RoPE on part of a head, LongRoPE, and dropout on what
 * joins its residual stream. transformers applies no "embd_pdrop". */
#include "models/families/decoder.h"

typedef struct {
    Decoder decoder;
    float residual_dropout;
} Phi3;

static Tensor block(Builder *b, const Config *c, int layer, Tensor x, Tensor angles)
{
    const Phi3 *p = OWN(const Phi3, c);
    const Decoder *d = &p->decoder;
    Tensor h = decoder_attention(b, d, layer, rms_norm(b, "input_layernorm", x, d->norm), angles);
    x = add(b, "after_attention", x, dropout(b, "resid_attn_dropout", h, p->residual_dropout));

    begin_token_chunks(b, x);
    h = gated_mlp(b, "mlp", rms_norm(b, "post_attention_layernorm", x, d->norm), d->mlp);
    return add(b, "after_mlp", x,
               dropout(b, "resid_mlp_dropout", end_token_chunks(b, h), p->residual_dropout));
}

static Tensor build(Builder *b, const Config *c)
{
    return decoder_layers(b, c, decoder_embeddings(b, c), block);
}

static void read_phi3(Fields f, Config *c)
{
    Decoder *d = read_decoder(
        f, c, (DecoderDefaults){.max_positions = 4096, .padding = 32000, .read_rope = read_long_rope});
    d->norm.epsilon = (float)field_number(f, "rms_norm_eps", 1e-5, 0, 1);
    d->self_attention.fused = d->mlp.fused = true;
    int32_t window = field_count(f, "sliding_window", 0, 1, INT32_MAX);
    for (int layer = 0; layer < d->period; layer++)
        d->windows[layer] = window;
    c->short_length = d->rope.scaling == ROPE_LONG ? d->rope.original : 0;
    OWN(Phi3, c)->residual_dropout = read_dropout(f, "resid_pdrop", 0);
}

static Status to_gguf(const Config *c, GgufModel *g)
{
    Heads heads = OWN(const Decoder, c)->self_attention.attention.heads;
    if (heads.queries * heads.size != c->hidden)
        return gguf_model_refuse(c, "a \"head_dim\" other than hidden_size / heads");
    TRY(decoder_to_gguf(c, g, (DecoderInGguf){"phi3"}));
    gguf_model_count(g, "attention.sliding_window", 0); /* older versions require the key */
    return STATUS_OK;
}

/* clang-format off */
#define EIGHT_ONES "1, 1, 1, 1, 1, 1, 1, 1"
#define PHI_4_MINI_ROPE "'partial_rotary_factor': 0.75, 'original_max_position_embeddings': 4096, " \
    "'rope_scaling': {'type': 'longrope', 'short_factor': [" EIGHT_ONES ", " EIGHT_ONES ", " EIGHT_ONES ", " \
    EIGHT_ONES ", " EIGHT_ONES ", " EIGHT_ONES "], 'long_factor': [" \
    "1, 1.118320672, 1.250641126, 1.398617824, 1.564103225, 1.74916897, 1.956131817, 2.187582649, " \
    "2.446418898, 2.735880826, 3.059592084, 3.421605075, 3.826451687, 4.279200023, 4.785517845, " \
    "5.351743533, 5.984965424, 6.693110555, 7.485043894, 8.370679318, 9.36110372, 10.4687158, 11.70738129, " \
    "13.09260651, 14.64173252, 16.37415215, 18.31155283, 20.47818807, 22.90118105, 25.61086418, " \
    "28.64115884, 32.03, 32.1, 32.13, 32.23, 32.6, 32.61, 32.64, 32.66, 32.7, 32.71, 32.93, 32.97, 33.28, " \
    "33.49, 33.5, 44.16, 47.77]}, "
static const Preset PRESETS[] = {
    {"phi-3-mini", "microsoft/Phi-3-mini-4k-instruct",
     "'sliding_window': 2047, " PRESET(32064, 3072, 8192, 32, 32, 32, 4096, 1e4, 1e-5, UNTIED)},
    {"phi-4-mini", "microsoft/Phi-4-mini-instruct",
     "'pad_token_id': 199999, " PHI_4_MINI_ROPE PRESET(200064, 3072, 8192, 32, 24, 8, 131072, 1e4, 1e-5, TIED)},
    {"phi-4", "microsoft/phi-4",
     "'pad_token_id': 100349, " PRESET(100352, 5120, 17920, 40, 40, 10, 16384, 2.5e5, 1e-5, UNTIED)},
    {NULL},
};
/* clang-format on */

const Family PHI3 = {
    "phi3",
    "Phi3ForCausalLM",
    DECODER_FAMILY,
    .read = read_phi3,
    .build = build,
    .computes_alike = decoder_computes_alike,
    .to_gguf = to_gguf,
    .presets = PRESETS,
    .tokenizer_class = "PreTrainedTokenizerFast",
};
