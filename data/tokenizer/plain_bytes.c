/* The tokenizer of plain bytes: byte-level BPE with no merges. One description serves memory and files. */
#include <assert.h>

#include "data/files.h"
#include "data/tokenizer/pipeline.h"

#define END_OF_TEXT "<|endoftext|>"
#define END_OF_TEXT_ID (BYTE_TOKENIZER_SIZE - 1)

static json_t *describe_vocabulary(void)
{
    json_t *vocab = json_object();
    AUTO_FREE SpanBuffer text = {0};
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        text.count = 0;
        span_append_character(&text, byte_alphabet_character((uint8_t)byte));
        span_append(&text, ZERO_BYTE);
        json_object_set_new(vocab, text.items, json_integer(byte));
    }
    return vocab;
}

static json_t *describe(void)
{
    json_t *end =
        json_pack("{si ss sb sb sb sb sb}", "id", END_OF_TEXT_ID, "content", END_OF_TEXT, "single_word",
                  false, "lstrip", false, "rstrip", false, "normalized", false, "special", true);
    json_t *byte_level = json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                                   "trim_offsets", false, "use_regex", false);
    json_t *model = json_pack("{ss so s[]}", "type", "BPE", "vocab", describe_vocabulary(), "merges");
    return json_pack("{ss s[o] sO so so}", "version", "1.0", "added_tokens", end, "pre_tokenizer", byte_level,
                     "decoder", byte_level, "model", model);
}

Tokenizer *tokenizer_for_bytes(void)
{
    Tokenizer *tokenizer = host_zeroed(1, sizeof *tokenizer);
    json_auto_t *description = describe();
    bool built =
        pipeline_read(tokenizer, description) == STATUS_OK && pipeline_finish(tokenizer) == STATUS_OK;
    assert(built);
    tokenizer->eos = END_OF_TEXT_ID;
    return tokenizer;
}

Status tokenizer_write_for_bytes(const char *folder)
{
    TRY(folder_make(folder));
    json_auto_t *description = describe();
    TRY(json_write_file(path_join(folder, "tokenizer.json").text, description));
    /* The generic class keeps transformers from using that of the model's family, with its own pipeline. */
    json_auto_t *config =
        json_pack("{ss ss sb s[ss]}", "tokenizer_class", "PreTrainedTokenizerFast", "eos_token", END_OF_TEXT,
                  "clean_up_tokenization_spaces", false, "model_input_names", "input_ids", "attention_mask");
    return json_write_file(path_join(folder, "tokenizer_config.json").text, config);
}
