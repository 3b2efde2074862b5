/* Llama 2 and 3, and the many models that take their architecture. */
#include "models/families/decoder.h"

static void read_llama(Fields f, Config *c)
{
    Decoder *d = read_decoder(f, c, (DecoderDefaults){.max_positions = 2048});
    read_attention_bias(f, d);
    d->mlp.bias = field_flag(f, "mlp_bias", false);
}

static Status to_gguf(const Config *c, GgufModel *g)
{
    return decoder_to_gguf(c, g,
                           (DecoderInGguf){"llama", .interleaves_rope = true, .takes_rope_factors = true});
}

/* clang-format off */
#define LLAMA3(factor, ...) PRESET(__VA_ARGS__) ", 'rope_scaling': {'rope_type': 'llama3', 'factor': " #factor \
    ", 'low_freq_factor': 1.0, 'high_freq_factor': 4.0, 'original_max_position_embeddings': 8192}"
static const Preset PRESETS[] = {
    {"tiny", NULL, PRESET(257, 128, 512, 4, 4, 2, 1024, 1e4, 1e-5, TIED)},
    {"smollm2-135m", "HuggingFaceTB/SmolLM2-135M", PRESET(49152, 576, 1536, 30, 9, 3, 8192, 1e5, 1e-5, TIED)},
    {"llama-3.2-1b", "meta-llama/Llama-3.2-1B",
     LLAMA3(32.0, 128256, 2048, 8192, 16, 32, 8, 131072, 5e5, 1e-5, TIED)},
    {"llama-3.2-3b", "meta-llama/Llama-3.2-3B",
     LLAMA3(32.0, 128256, 3072, 8192, 28, 24, 8, 131072, 5e5, 1e-5, TIED)},
    {"llama-2-7b", "meta-llama/Llama-2-7b-hf", PRESET(32000, 4096, 11008, 32, 32, 32, 4096, 1e4, 1e-5, UNTIED)},
    {"llama-3.1-8b", "meta-llama/Llama-3.1-8B",
     LLAMA3(8.0, 128256, 4096, 14336, 32, 32, 8, 131072, 5e5, 1e-5, UNTIED)},
    {"llama-2-13b", "meta-llama/Llama-2-13b-hf", PRESET(32000, 5120, 13824, 40, 40, 40, 4096, 1e4, 1e-5, UNTIED)},
    {"llama-2-70b", "meta-llama/Llama-2-70b-hf", PRESET(32000, 8192, 28672, 80, 64, 8, 4096, 1e4, 1e-5, UNTIED)},
    {"llama-3.1-70b", "meta-llama/Llama-3.1-70B",
     LLAMA3(8.0, 128256, 8192, 28672, 80, 64, 8, 131072, 5e5, 1e-5, UNTIED)},
    {"llama-3.1-405b", "meta-llama/Llama-3.1-405B",
     LLAMA3(8.0, 128256, 16384, 53248, 126, 128, 8, 131072, 5e5, 1e-5, UNTIED)},
    {NULL},
};
/* clang-format on */

static const TokenizerDefault TOKENIZER_DEFAULTS[] = {
    {"Llama", "unk_token", "<unk>"}, {"Llama", "padding_side", "left"}, {NULL}};

const Family LLAMA = {
    "llama",
    "LlamaForCausalLM",
    DECODER_FAMILY,
    .read = read_llama,
    .build = decoder_build,
    .computes_alike = decoder_computes_alike,
    .to_gguf = to_gguf,
    .presets = PRESETS,
    .tokenizer_class = "LlamaTokenizer",
    .tokenizer_defaults = TOKENIZER_DEFAULTS,
};
