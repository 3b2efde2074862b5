/* Layers that mix tokens through a state of a fixed size, in place of attention. */
#include "models/layers/layers.h"

/* New heads forget at rates from 1/16 to 16 times a step of 0.03, so over 2 to 500 tokens, about as in the
 * Gated DeltaNet paper. transformers' step of 1.3 would leave most of them no memory of even the last token.
 */
#define LOG_RATE_BOUND 2.77f
#define STEP_BIAS (-3.5f)

static Tensor state_of(Builder *b, const char *name, int64_t rows, int64_t cols)
{
    if (b->pass != PASS_GENERATE)
        return NO_TENSOR;
    return declare_cache(b, scoped(b, name, ".state"), DTYPE_F32, rows, cols);
}

static Tensor short_convolution(Builder *b, const char *name, Tensor x, ShortConvolution how, bool gated)
{
    int64_t channels = width_of(b, x) / (gated ? 3 : 1);
    Parameter facts = {.init = {INIT_NORMAL, how.deviation}, .depthwise = true};
    Tensor weight = declare_parameter(b, scoped(b, name, ".weight"), 3, channels, how.size, facts);
    Tensor bias = how.bias ? declare_vector(b, name, ".bias", channels, 0) : NO_TENSOR;
    Tensor positions = model_input(b, INPUT_POSITIONS), state = state_of(b, name, how.size - 1, channels);
    return NODE(b, OP_SHORT_CONVOLUTION, name, &(Attrs){.short_convolution = {gated}}, x, NEW_TENSOR, weight,
                bias, positions, state, state != NO_TENSOR ? model_input(b, INPUT_CACHED_SPANS) : NO_TENSOR);
}

static Tensor projection(Builder *b, const char *name, Tensor x, int32_t width, float deviation, bool bias)
{
    return LINEAR(b, name, x, deviation, {name, width, bias});
}

Tensor convolution_mixer(Builder *b, const char *name, Tensor x, ShortConvolution how)
{
    int32_t width = (int32_t)width_of(b, x);
    Tensor h = projection(b, PART_OF(name, "in_proj"), x, 3 * width, how.deviation, how.bias);
    h = short_convolution(b, PART_OF(name, "conv"), h, how, true);
    return projection(b, PART_OF(name, "out_proj"), h, width, how.deviation, how.bias);
}

static Tensor delta_rule(Builder *b, const char *name, Tensor qkv, Tensor gates, DeltaRuleAttrs heads)
{
    Tensor slots[DELTA_STATE + 1] = {[X] = qkv, [Y] = NEW_TENSOR, [DELTA_GATES] = gates};
    slots[DELTA_LOG_RATE] = declare_parameter(b, scoped(b, name, ".A_log"), 1, 1, heads.value_heads,
                                              (Parameter){.init = {INIT_UNIFORM, LOG_RATE_BOUND}});
    slots[DELTA_STEP_BIAS] = declare_vector(b, name, ".dt_bias", heads.value_heads, STEP_BIAS);
    slots[DELTA_STATE] = state_of(b, name, (int64_t)heads.value_heads * heads.key_size, heads.value_size);
    slots[DELTA_SPANS] = model_input(b, b->pass == PASS_GENERATE ? INPUT_CACHED_SPANS : INPUT_SPANS);
    Node *node = append_node(&b->at, OP_DELTA_RULE, scoped(b, name, "").text, &(Attrs){.delta_rule = heads},
                             slots, COUNT_OF(slots));
    return node->operands[Y].tensor;
}

Tensor delta_net(Builder *b, const char *name, Tensor x, DeltaNet how)
{
    DeltaRuleAttrs heads = how.heads;
    int32_t keys = heads.key_heads * heads.key_size, values = heads.value_heads * heads.value_size;
    Tensor qkv = projection(b, PART_OF(name, "in_proj_qkv"), x, 2 * keys + values, how.deviation, false);
    ShortConvolution convolution = {how.convolution_size, .deviation = how.deviation};
    qkv = short_convolution(b, PART_OF(name, "conv1d"), qkv, convolution, false);
    Tensor gates = LINEAR(b, PART_OF(name, "in_proj_ba"), x, how.deviation,
                          {PART_OF(name, "in_proj_b"), heads.value_heads},
                          {PART_OF(name, "in_proj_a"), heads.value_heads});
    Tensor h = delta_rule(b, name, qkv, gates, heads); /* [tokens, values] */
    h = rms_norm_of_pieces(b, PART_OF(name, "norm"), h, heads.value_size, how.norm);
    Tensor z = projection(b, PART_OF(name, "in_proj_z"), x, values, how.deviation, false);
    h = gate(b, PART_OF(name, "gated"), h, z, ACTIVATION_SILU);
    return projection(b, PART_OF(name, "out_proj"), h, (int32_t)width_of(b, x), how.deviation, false);
}
