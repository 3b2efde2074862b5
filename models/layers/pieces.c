#include "models/layers/pieces.h"

Tensor layer_norm_without_bias(Builder *b, const char *name, Tensor x, float epsilon)
{
    Attrs attrs = {.norm = {epsilon, .centred = true}};
    Tensor weight = declare_vector(b, name, ".weight", width_of(b, x), 1);
    return NODE(b, OP_NORM, name, &attrs, x, NEW_TENSOR, weight, NO_TENSOR);
}

Tensor gate_halves(Builder *b, const char *name, Tensor x, Activation function)
{
    Attrs attrs = {.activation = {function, .gated = true}};
    return NODE(b, OP_ACTIVATION, name, &attrs, x, NEW_TENSOR);
}

Tensor rotate_heads(Builder *b, const char *name, Tensor qkv, Tensor angles, Heads heads)
{
    return NODE(b, OP_ROPE, name, &(Attrs){.heads = heads}, qkv, NEW_TENSOR, angles);
}

Tensor mean_of_tokens(Builder *b, const char *name, Tensor x)
{
    return NODE(b, OP_MEAN_POOL, name, NULL, x, NEW_TENSOR, model_input(b, INPUT_SPANS));
}
