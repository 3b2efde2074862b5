/* Mistral: a decoder with a sliding window. */
#include "models/families/decoder.h"

static void read_mistral(Fields f, Config *c)
{
    read_windows(f, read_decoder(f, c, (DecoderDefaults){.key_heads = 8, .max_positions = 131072}), 0);
}

static Status to_gguf(const Config *c, GgufModel *g)
{
    return decoder_to_gguf(c, g,
                           (DecoderInGguf){"llama", .interleaves_rope = true, .takes_rope_factors = true});
}

/* clang-format off */
static const Preset PRESETS[] = {
    {"mistral-7b", "mistralai/Mistral-7B-v0.3",
     "'sliding_window': null, " PRESET(32768, 4096, 14336, 32, 32, 8, 32768, 1e6, 1e-5, UNTIED)},
    {NULL},
};
/* clang-format on */

const Family MISTRAL = {
    "mistral",
    "MistralForCausalLM",
    DECODER_FAMILY,
    .read = read_mistral,
    .build = decoder_build,
    .computes_alike = decoder_computes_alike,
    .to_gguf = to_gguf,
    .presets = PRESETS,
    .tokenizer_class = "LlamaTokenizer",
};
