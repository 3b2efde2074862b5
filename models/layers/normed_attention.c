/* Self-attention in parts, for models that normalise their values too, or that share keys and values. */
#include "models/layers/layers.h"

static Tensor ones(Builder *b, const char *name, int32_t count)
{
    Shape shape = fixed_shape(b->model->recipe.dtype, 1, count);
    AUTO_FREE char *elements = host_zeroed(shape_bytes(shape), 1);
    for (int32_t i = 0; i < count; i++)
        dtype_from_floats(elements + dtype_bytes(shape.dtype, i), shape.dtype, &(float){1}, 1);
    return graph_add_constant(b->at.graph, scoped(b, name, ".ones").text, shape, elements);
}

static Tensor norm_weight(Builder *b, const char *name, const char *suffix, SelfAttention how)
{
    return declare_vector(b, name, suffix, how.attention.heads.size, 1);
}

Tensor normed_qkv(Builder *b, const char *name, Tensor x, Tensor angles, SelfAttention how,
                  bool keys_are_values)
{
    Heads heads = how.attention.heads;
    int32_t queries = heads.queries * heads.size, keys = heads.keys * heads.size;
    Name q = name_format("%s.q_proj", name), k = name_format("%s.k_proj", name),
         v = name_format("%s.v_proj", name);
    Projection parts[] = {{q.text, queries}, {k.text, keys}, {v.text, keys}};
    Tensor qkv = linear(b, PART_OF(name, "qkv"), x, how.deviation, parts, keys_are_values ? 2 : 3);
    if (keys_are_values)
        qkv = join(b, PART_OF(name, "with_values"), qkv, qkv, queries, keys);

    Attrs attrs = {.head_norm = {how.head_norm.epsilon, {heads.queries, heads.keys, heads.keys}}};
    Tensor query_weight = norm_weight(b, name, ".q_norm.weight", how);
    Tensor key_weight = norm_weight(b, name, ".k_norm.weight", how);
    Tensor value_weight = ones(b, name, heads.size);
    qkv = NODE(b, OP_HEAD_NORM, PART_OF(name, "q_norm"), &attrs, qkv, NEW_TENSOR, query_weight, key_weight,
               value_weight);
    return rope(b, PART_OF(name, "rope"), qkv, angles, (RopeAttrs){heads});
}

Tensor queries_beside(Builder *b, const char *name, Tensor x, Tensor angles, SelfAttention how, Tensor qkv)
{
    Heads heads = how.attention.heads;
    int32_t queries = heads.queries * heads.size;
    Name projection = name_format("%s.q_proj", name);
    Tensor q = LINEAR(b, projection.text, x, how.deviation, {projection.text, queries});
    q = rms_norm_of_pieces(b, PART_OF(name, "q_norm"), q, heads.size, how.head_norm);
    q = rope(b, PART_OF(name, "rope"), q, angles, (RopeAttrs){{heads.queries, 0, heads.size}});
    return join(b, PART_OF(name, "qkv"), q, qkv, queries, 2 * heads.keys * heads.size);
}

Tensor attention_output(Builder *b, const char *name, Tensor qkv, int32_t width, SelfAttention how)
{
    Tensor mixed = attention(b, name, qkv, how.attention);
    Name output = name_format("%s.o_proj", name);
    return LINEAR(b, output.text, mixed, how.deviation, {output.text, width});
}
