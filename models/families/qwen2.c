/* Qwen2 and 2.5: a decoder with biases on q, k and v. */
#include "models/families/decoder.h"

static void read_qwen2(Fields f, Config *c)
{
    Decoder *d = read_decoder(f, c, (DecoderDefaults){.key_heads = 32, .max_positions = 32768});
    if (field_flag(f, "use_sliding_window", false))
        read_windows(f, d, field_count(f, "max_window_layers", 28, 0, INT32_MAX));
    d->self_attention.qkv_bias = true;
}

static Status to_gguf(const Config *c, GgufModel *g)
{
    return decoder_to_gguf(c, g, (DecoderInGguf){"qwen2"});
}

/* clang-format off */
static const Preset PRESETS[] = {
    {"qwen2.5-0.5b", "Qwen/Qwen2.5-0.5B", PRESET(151936, 896, 4864, 24, 14, 2, 32768, 1e6, 1e-6, TIED)},
    {"qwen2.5-7b", "Qwen/Qwen2.5-7B", PRESET(152064, 3584, 18944, 28, 28, 4, 131072, 1e6, 1e-6, UNTIED)},
    {NULL},
};
/* clang-format on */

static const TokenizerDefault TOKENIZER_DEFAULTS[] = {
    {"Qwen2", "unk_token", "<|endoftext|>"}, {"Qwen2", "pad_token", "<|endoftext|>"}, {NULL}};

const Family QWEN2 = {
    "qwen2",
    "Qwen2ForCausalLM",
    DECODER_FAMILY,
    .read = read_qwen2,
    .build = decoder_build,
    .computes_alike = decoder_computes_alike,
    .to_gguf = to_gguf,
    .presets = PRESETS,
    .tokenizer_class = "Qwen2Tokenizer",
    .tokenizer_defaults = TOKENIZER_DEFAULTS,
};
