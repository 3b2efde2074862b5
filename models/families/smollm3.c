/* SmolLM3: a decoder in which every few layers have no RoPE, and may have a sliding window instead. */
#include "models/families/decoder.h"

#define USUAL_INTERVAL 4 /* between the layers without RoPE; llama.cpp knows no other */

/* Despite its name, "no_rope_layers" has 1 for a layer with RoPE. */
static void read_rope_layers(Fields f, Decoder *d)
{
    int32_t interval = field_count(f, "no_rope_layer_interval", USUAL_INTERVAL, 1, INT32_MAX);
    const json_t *list = json_member(f.object, "no_rope_layers");
    for (int layer = 0; layer < d->period; layer++) {
        const json_t *entry = json_array_get(list, layer);
        if (list && !json_is_integer(entry))
            fields_refuse(f, "\"no_rope_layers\" must give each layer 1, for RoPE, or 0");
        d->lacks_rope[layer] = list ? json_integer_value(entry) == 0 : (layer + 1) % interval == 0;
    }
}

static void read_smollm3(Fields f, Config *c)
{
    DecoderDefaults defaults = {
        .key_heads = 4, .max_positions = 32768, .padding = 128004, .theta = 2e6, .tied = true};
    Decoder *d = read_decoder(f, c, defaults);
    read_attention_bias(f, d);
    d->mlp.bias = field_flag(f, "mlp_bias", false);
    read_rope_layers(f, d);

    int32_t window = field_count(f, "sliding_window", 0, 1, INT32_MAX);
    bool slides = field_flag(f, "use_sliding_window", false);
    for (int layer = 0; layer < d->period; layer++)
        d->windows[layer] = slides && d->lacks_rope[layer] ? window : 0;
    read_layer_types(f, d, window); /* transformers' masks follow it, whatever "use_sliding_window" says */
}

static Status to_gguf(const Config *c, GgufModel *g)
{
    const Decoder *d = OWN(const Decoder, c);
    if (d->self_attention.output_bias || d->mlp.bias)
        return gguf_model_refuse(c, "\"attention_bias\" or \"mlp_bias\"");
    for (int layer = 0; layer < d->period; layer++)
        if (d->lacks_rope[layer] != ((layer + 1) % USUAL_INTERVAL == 0))
            return gguf_model_refuse(c, "\"no_rope_layers\" other than every fourth");
    return decoder_to_gguf(c, g, (DecoderInGguf){"smollm3", .interleaves_rope = true});
}

static const Preset PRESETS[] = {
    {"smollm3-3b", "HuggingFaceTB/SmolLM3-3B",
     PRESET(128256, 2048, 11008, 36, 16, 4, 65536, 5e6, 1e-6, TIED)},
    {NULL},
};

const Family SMOLLM3 = {
    "smollm3",
    "SmolLM3ForCausalLM",
    DECODER_FAMILY,
    .read = read_smollm3,
    .build = decoder_build,
    .computes_alike = decoder_computes_alike,
    .to_gguf = to_gguf,
    .presets = PRESETS,
    .tokenizer_class = "PreTrainedTokenizerFast",
};
