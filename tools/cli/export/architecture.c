#include "tools/cli/export/architecture.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

/* A module's path, from its layer's on if it has one. */
static const Spelling MODULES[] = {
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.o_proj", "attn_output"},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"transformer.wte", "token_embd"},
    {"transformer.wpe", "position_embd"},
    {"transformer.ln_f", "output_norm"},
    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
};

static bool is_llama(const Config *c)
{
    return c->family == &LLAMA || c->family == &MISTRAL;
}

static const char *architecture_name(const Config *c)
{
    return is_llama(c) ? "llama" : c->family->model_type;
}

Name architecture_tensor_name(const Config *c, const char *name)
{
    const char *layers = c->family == &GPT2 ? "transformer.h." : "model.layers.";
    Name block = {""};
    if (text_starts_with(name, layers)) {
        char *dot;
        block = name_format("blk.%ld.", strtol(name + strlen(layers), &dot, 10));
        name = dot + 1;
    }
    int i = 0;
    while (i < COUNT_OF(MODULES) - 1 && !text_starts_with(name, MODULES[i].usual))
        i++;
    assert(text_starts_with(name, MODULES[i].usual));
    return name_format("%s%s%s", block.text, MODULES[i].other, name + strlen(MODULES[i].usual));
}

bool architecture_interleaves(const Config *c, const char *name)
{
    return is_llama(c) && (strstr(name, ".q_proj.") || strstr(name, ".k_proj."));
}

/* Ollama's Qwen3 leaves out YaRN's magnitude, so there the queries' norm carries it, for the keys too. */
static bool norm_holds_magnitude(const Config *c)
{
    return c->family == &QWEN3;
}

float architecture_scale(const Config *c, const char *name)
{
    return norm_holds_magnitude(c) && strstr(name, ".q_norm.") ? c->rope.magnitude * c->rope.magnitude : 1;
}

/* The first of a configuration's settings that llama.cpp has no place for, or null. */
static const char *unsupported_setting(const Config *c)
{
    bool square = c->heads.queries * c->heads.size == c->hidden;
    if (c->family == &GPT2) {
        for (int layer = 0; layer < c->layers; layer++)
            if (c->attention[layer].scale != (float)(1 / sqrt(c->heads.size)))
                return "\"scale_attn_weights\" off or \"scale_attn_by_inverse_layer_idx\"";
        return c->activation == ACTIVATION_GELU_TANH || c->activation == ACTIVATION_GELU
                   ? NULL
                   : "an \"activation_function\" other than GELU";
    }
    if (c->activation != ACTIVATION_SILU)
        return "a \"hidden_act\" other than silu";
    if (c->rope.scaling == ROPE_OTHER && !is_llama(c))
        return "RoPE of the type \"llama3\", or YaRN with its own \"beta_fast\", \"beta_slow\" or "
               "\"truncate\"";
    if (c->qkv_bias && c->family == &QWEN3)
        return "\"attention_bias\"";
    return c->qkv_bias && !square ? "biases with a \"head_dim\" other than hidden_size / heads" : NULL;
}

/* Within its window, a layer that has one attends as any other does. */
static int32_t context_length(const Config *c, const Reporter *reporter)
{
    int32_t length = c->max_positions;
    for (int layer = 0; layer < c->layers; layer++)
        if (c->attention[layer].window > 0)
            length = MIN(length, c->attention[layer].window);
    if (length < c->max_positions)
        report_note(reporter,
                    "llama.cpp has no \"sliding_window\" for this family, so the file gives a context of "
                    "%d tokens, within which that makes no difference",
                    length);
    return length;
}

static Name key(const Config *c, const char *name)
{
    return name_format("%s.%s", architecture_name(c), name);
}

/* ROPE_OTHER is a tensor of factors. Under YaRN, llama.cpp applies the paper's magnitude by itself. */
static void describe_scaling(Gguf *gguf, const Config *c)
{
    bool yarn = c->rope.scaling == ROPE_YARN;
    if (yarn || c->rope.scaling == ROPE_LINEAR) {
        gguf_set_text(gguf, key(c, "rope.scaling.type").text, yarn ? "yarn" : "linear");
        gguf_set_number(gguf, key(c, "rope.scaling.factor").text, c->rope.factor);
    }
    if (yarn)
        gguf_set_count(gguf, key(c, "rope.scaling.original_context_length").text, c->rope.original);
    float applied = yarn ? (float)yarn_magnitude(c->rope.factor, 1) : 1;
    float wanted = norm_holds_magnitude(c) ? 1 : c->rope.magnitude;
    if (wanted != applied)
        gguf_set_number(gguf, key(c, "rope.scaling.attn_factor").text, wanted / applied);
}

static void describe_rotary(Gguf *gguf, const Config *c)
{
    gguf_set_count(gguf, key(c, "attention.head_count_kv").text, c->heads.keys);
    gguf_set_count(gguf, key(c, "attention.key_length").text, c->heads.size);
    gguf_set_count(gguf, key(c, "attention.value_length").text, c->heads.size);
    gguf_set_number(gguf, key(c, "attention.layer_norm_rms_epsilon").text, c->norm_epsilon);
    gguf_set_count(gguf, key(c, "rope.dimension_count").text, c->heads.size);
    gguf_set_number(gguf, key(c, "rope.freq_base").text, c->rope.theta);
    describe_scaling(gguf, c);
}

Status architecture_describe(Gguf *gguf, const Config *c, const Reporter *reporter)
{
    const char *setting = unsupported_setting(c);
    if (setting)
        return FAIL("llama.cpp cannot run a %s model with %s; use --format hf", c->family->model_type,
                    setting);
    if (c->activation == ACTIVATION_GELU)
        report_note(reporter, "llama.cpp computes \"gelu\" as \"gelu_new\", which differs by up to 0.0005");
    gguf_set_text(gguf, "general.architecture", architecture_name(c));
    gguf_set_count(gguf, key(c, "vocab_size").text, c->vocabulary);
    gguf_set_count(gguf, key(c, "context_length").text, context_length(c, reporter));
    gguf_set_count(gguf, key(c, "embedding_length").text, c->hidden);
    gguf_set_count(gguf, key(c, "feed_forward_length").text, c->intermediate);
    gguf_set_count(gguf, key(c, "block_count").text, c->layers);
    gguf_set_count(gguf, key(c, "attention.head_count").text, c->heads.queries);
    if (c->family == &GPT2)
        gguf_set_number(gguf, key(c, "attention.layer_norm_epsilon").text, c->norm_epsilon);
    else
        describe_rotary(gguf, c);
    return STATUS_OK;
}
