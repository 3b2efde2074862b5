#include "models/families/family.h"

#include <math.h>

Activation read_activation(Fields fields, const char *key, const char *fallback)
{
    static const struct {
        const char *name;
        Activation function;
    } known[] = {
        {"silu", ACTIVATION_SILU},           {"swish", ACTIVATION_SILU},
        {"gelu_new", ACTIVATION_GELU_TANH},  {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
        {"gelu_fast", ACTIVATION_GELU_TANH}, {"gelu", ACTIVATION_GELU},
        {"relu", ACTIVATION_RELU},
    };
    const char *name = field_text(fields, key, fallback);
    for (int i = 0; i < COUNT_OF(known); i++)
        if (text_equal(name, known[i].name))
            return known[i].function;
    fields_refuse(fields, "the activation \"%s\" is not supported; heft has silu, gelu, gelu_new and relu",
                  name);
    return ACTIVATION_SILU;
}

float read_dropout(Fields fields, const char *key, double fallback)
{
    return (float)field_number(fields, key, fallback, 0, 0.99);
}

/* As in PyTorch, a negative id counts from the end. */
GatherAttrs read_padding(Fields fields, int32_t vocabulary, int32_t absent)
{
    const json_t *id = json_object_get(fields.object, "pad_token_id");
    if (!json_is_integer(id))
        return (GatherAttrs){!id && absent >= 0, absent};
    json_int_t row = json_integer_value(id) + (json_integer_value(id) < 0 ? vocabulary : 0);
    return (GatherAttrs){row >= 0 && row < vocabulary, (int32_t)row};
}

bool attention_computes_alike(Attention a, Attention b)
{
    return a.heads.queries == b.heads.queries && a.heads.keys == b.heads.keys &&
           a.heads.size == b.heads.size && a.scale == b.scale && a.window == b.window && a.causal == b.causal;
}

Attention read_encoder_heads(Fields f, const Config *c, const char *hidden_key, const char *heads_key)
{
    int32_t heads = field_count(f, heads_key, 12, 1, c->hidden), size = c->hidden / heads;
    if (c->hidden % heads != 0 || size > MAX_HEAD_SIZE)
        fields_refuse(f, "\"%s\" must be a multiple of \"%s\", with heads of at most %d elements", hidden_key,
                      heads_key, MAX_HEAD_SIZE);
    return (Attention){{heads, heads, size}, (float)(1 / sqrt(size))};
}

void read_encoder(Fields f, Config *c, Encoder *e, double dropout)
{
    c->hidden = field_count(f, "hidden_size", 768, 1, MAX_WIDTH);
    e->intermediate = field_count(f, "intermediate_size", 3072, 1, MAX_WIDTH);
    c->layers = field_count(f, "num_hidden_layers", 12, 1, MAX_LAYERS);
    c->learned_positions = true;
    e->activation = read_activation(f, "hidden_act", "gelu");
    e->norm.epsilon = (float)field_number(f, "layer_norm_eps", 1e-12, 0, 1);
    e->attention = read_encoder_heads(f, c, "hidden_size", "num_attention_heads");
    e->dropout = read_dropout(f, "hidden_dropout_prob", dropout);
    e->attention.dropout = read_dropout(f, "attention_probs_dropout_prob", dropout);
}

bool encoder_computes_alike(const Encoder *a, const Encoder *b)
{
    return attention_computes_alike(a->attention, b->attention) && a->activation == b->activation &&
           a->norm.epsilon == b->norm.epsilon;
}
