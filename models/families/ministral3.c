/* Ministral 3's text model: Mistral with YaRN, and queries that grow with their position. */
#include "models/families/decoder.h"

/* RoPE's settings in a config.json that has none. */
static json_t *usual_rope(void)
{
    return json_pack("{s:s, s:f, s:i, s:i, s:i, s:i, s:f}", "rope_type", "yarn", "rope_theta", 1e6, "factor",
                     16, "original_max_position_embeddings", 16384, "mscale", 1, "mscale_all_dim", 1,
                     "llama_4_scaling_beta", 0.1);
}

static void read_ministral3(Fields given, Config *c)
{
    json_auto_t *settings = json_deep_copy(given.object);
    if (!json_member(settings, "rope_parameters") && !field_is_set(given, "rope_scaling"))
        json_object_set_new(settings, "rope_parameters", usual_rope());
    Fields f = {given.path, settings, given.status};
    Decoder *d = read_decoder(
        f, c, (DecoderDefaults){.key_heads = 8, .head_size = 128, .max_positions = 262144, .padding = 11});
    d->norm.epsilon = (float)field_number(f, "rms_norm_eps", 1e-5, 0, 1);
    d->self_attention.query_scale = read_query_scale(f, &d->rope);
    int32_t window = field_count(f, "sliding_window", 0, 1, INT32_MAX);
    for (int layer = 0; layer < d->period; layer++)
        d->windows[layer] = window;
}

static bool computes_alike(const Config *a, const Config *b)
{
    QueryScale x = OWN(const Decoder, a)->self_attention.query_scale,
               y = OWN(const Decoder, b)->self_attention.query_scale;
    return decoder_computes_alike(a, b) && x.beta == y.beta && x.period == y.period;
}

/* llama.cpp takes the scale's period from YaRN's entry. */
static Status to_gguf(const Config *c, GgufModel *g)
{
    const Decoder *d = OWN(const Decoder, c);
    TRY(decoder_to_gguf(c, g,
                        (DecoderInGguf){"mistral3", .interleaves_rope = true, .takes_rope_factors = true}));
    gguf_model_number(g, "attention.temperature_scale", d->self_attention.query_scale.beta);
    if (d->rope.scaling != ROPE_YARN)
        gguf_model_count(g, "rope.scaling.original_context_length", d->self_attention.query_scale.period);
    return STATUS_OK;
}

/* clang-format off */
#define YARN ", 'rope_parameters': {'rope_type': 'yarn', 'factor': 16.0, 'mscale': 1.0, 'mscale_all_dim': 1.0" \
    ", 'original_max_position_embeddings': 16384, 'llama_4_scaling_beta': 0.1}, 'head_dim': 128"
static const Preset PRESETS[] = {
    {"ministral-3-3b", "mistralai/Ministral-3-3B-Base-2512",
     PRESET(131072, 3072, 9216, 26, 32, 8, 262144, 1e6, 1e-5, TIED) YARN},
    {"ministral-3-8b", "mistralai/Ministral-3-8B-Base-2512",
     PRESET(131072, 4096, 14336, 34, 32, 8, 262144, 1e6, 1e-5, UNTIED) YARN},
    {"ministral-3-14b", "mistralai/Ministral-3-14B-Base-2512",
     PRESET(131072, 5120, 16384, 40, 32, 8, 262144, 1e9, 1e-5, UNTIED) YARN},
    {NULL},
};
/* clang-format on */

const Family MINISTRAL3 = {
    "ministral3",
    "Ministral3ForCausalLM",
    DECODER_FAMILY,
    .read = read_ministral3,
    .build = decoder_build,
    .computes_alike = computes_alike,
    .to_gguf = to_gguf,
    .presets = PRESETS,
    .tokenizer_class = "PreTrainedTokenizerFast",
};
