/* Qwen3: a decoder that normalises each query and key head. */
#include "models/families/decoder.h"

static void read_qwen3(Fields f, Config *c)
{
    Decoder *d =
        read_decoder(f, c, (DecoderDefaults){.key_heads = 32, .head_size = 128, .max_positions = 32768});
    if (field_flag(f, "use_sliding_window", false))
        read_windows(f, d, field_count(f, "max_window_layers", 28, 0, INT32_MAX));
    read_attention_bias(f, d);
    d->self_attention.has_head_norm = true;
}

/* Ollama has a Qwen3 of its own, which leaves out YaRN's magnitude and knows one tokenizer. */
static Status to_gguf(const Config *c, GgufModel *g)
{
    if (OWN(const Decoder, c)->self_attention.qkv_bias)
        return gguf_model_refuse(c, "\"attention_bias\"");
    g->ollama_splitter = "qwen2";
    return decoder_to_gguf(c, g, (DecoderInGguf){"qwen3", .magnitude_in_norm = true});
}

/* clang-format off */
#define SIZES(...) "'head_dim': 128, " PRESET(__VA_ARGS__)
static const Preset PRESETS[] = {
    {"qwen3-0.6b", "Qwen/Qwen3-0.6B", SIZES(151936, 1024, 3072, 28, 16, 8, 40960, 1e6, 1e-6, TIED)},
    {"qwen3-4b", "Qwen/Qwen3-4B", SIZES(151936, 2560, 9728, 36, 32, 8, 40960, 1e6, 1e-6, TIED)},
    {"qwen3-8b", "Qwen/Qwen3-8B", SIZES(151936, 4096, 12288, 36, 32, 8, 40960, 1e6, 1e-6, UNTIED)},
    {"qwen3-14b", "Qwen/Qwen3-14B", SIZES(151936, 5120, 17408, 40, 40, 8, 40960, 1e6, 1e-6, UNTIED)},
    {"qwen3-32b", "Qwen/Qwen3-32B", SIZES(151936, 5120, 25600, 64, 64, 8, 40960, 1e6, 1e-6, UNTIED)},
    {NULL},
};
/* clang-format on */

const Family QWEN3 = {
    "qwen3",
    "Qwen3ForCausalLM",
    DECODER_FAMILY,
    .read = read_qwen3,
    .build = decoder_build,
    .computes_alike = decoder_computes_alike,
    .to_gguf = to_gguf,
    .presets = PRESETS,
    .tokenizer_class = "Qwen2Tokenizer",
};
