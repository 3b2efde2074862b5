#include "models/layers.h"

#define BATCH_NORM_MOMENTUM 0.1f /* PyTorch's */

static Tensor table(Builder *b, Name name, int rank, int64_t rows)
{
    const Config *c = b->model->config;
    return declare_parameter(b, name, rank, rows, c->hidden,
                             (Parameter){.init = {INIT_NORMAL, c->init_deviation}});
}

static Tensor look_up(Builder *b, const char *name, Input rows, Tensor table)
{
    return NODE(b, OP_GATHER, name, NULL, model_input(b, rows), NEW_TENSOR, table);
}

Tensor position_embedding(Builder *b, const char *name)
{
    return look_up(b, name, INPUT_POSITIONS,
                   table(b, scoped(b, name, ".weight"), 2, b->model->config->max_positions));
}

Tensor type_embedding(Builder *b, const char *name)
{
    return look_up(b, name, INPUT_TYPES,
                   table(b, scoped(b, name, ".weight"), 2, b->model->config->token_types));
}

Tensor patch_position_embedding(Builder *b, const char *name)
{
    return look_up(b, name, INPUT_POSITIONS,
                   table(b, scoped(b, name, ""), 3, b->model->config->image.tokens));
}

Tensor with_class_token(Builder *b, const char *name, Tensor patches)
{
    Attrs attrs = {.pixels = b->model->config->image.tokens - 1};
    Tensor token = table(b, scoped(b, name, ""), 3, 1);
    return NODE(b, OP_CLASS_TOKEN, name_format("%s.joined", name).text, &attrs, patches, NEW_TENSOR, token);
}

Tensor target_tokens(Builder *b, const char *name, Tensor x)
{
    return look_up(b, name, INPUT_TARGET_ROWS, x);
}

Tensor add(Builder *b, const char *name, Tensor x, Tensor other)
{
    return NODE(b, OP_ADD, name, NULL, x, NEW_TENSOR, other);
}

Tensor dropout(Builder *b, const char *name, Tensor x, float rate)
{
    if (training_rate(b, rate) == 0)
        return x;
    Attrs attrs = {.dropout = {rate, site_of(b, name)}};
    return NODE(b, OP_DROPOUT, name, &attrs, x, NEW_TENSOR, keys_for(b, x, rate));
}

Tensor activation(Builder *b, const char *name, Tensor x)
{
    Attrs attrs = {.activation = {b->model->config->activation}};
    return NODE(b, OP_ACTIVATION, name, &attrs, x, NEW_TENSOR);
}

Tensor gated_activation(Builder *b, const char *name, Tensor gate_up)
{
    Attrs attrs = {.activation = {b->model->config->activation, .gated = true}};
    return NODE(b, OP_ACTIVATION, name, &attrs, gate_up, NEW_TENSOR);
}

static Tensor norm(Builder *b, const char *name, Tensor x, bool centred)
{
    Attrs attrs = {.norm = {b->model->config->norm_epsilon, centred}};
    Tensor weight = declare_vector(b, name, ".weight", width_of(b, x), 1);
    Tensor bias = centred ? declare_vector(b, name, ".bias", width_of(b, x), 0) : NO_TENSOR;
    return NODE(b, OP_NORM, name, &attrs, x, NEW_TENSOR, weight, bias);
}

Tensor rms_norm(Builder *b, const char *name, Tensor x)
{
    return norm(b, name, x, false);
}

Tensor layer_norm(Builder *b, const char *name, Tensor x)
{
    return norm(b, name, x, true);
}

Tensor head_norm(Builder *b, const char *query_name, const char *key_name, Tensor qkv)
{
    const Config *c = b->model->config;
    Attrs attrs = {.head_norm = {c->heads, c->norm_epsilon}};
    Tensor query_weight = declare_vector(b, query_name, ".weight", c->heads.size, 1);
    Tensor key_weight = declare_vector(b, key_name, ".weight", c->heads.size, 1);
    return NODE(b, OP_HEAD_NORM, query_name, &attrs, qkv, NEW_TENSOR, query_weight, key_weight);
}

Tensor rope_table(Builder *b)
{
    const Config *c = b->model->config;
    Shape shape = fixed_shape(DTYPE_F32, 1, c->heads.size / 2);
    Tensor frequencies = graph_add_constant(b->at.graph, "rope.frequencies", shape, c->frequencies);
    return NODE(b, OP_ROPE_TABLE, "rope.table", NULL, model_input(b, INPUT_POSITIONS), NEW_TENSOR,
                frequencies);
}

Tensor rope(Builder *b, const char *name, Tensor qkv, Tensor table)
{
    Attrs attrs = {.heads = b->model->config->heads};
    return NODE(b, OP_ROPE, name, &attrs, qkv, NEW_TENSOR, table);
}

Tensor attention(Builder *b, const char *name, Tensor qkv)
{
    const Config *c = b->model->config;
    Recipe recipe = b->model->recipe;
    Attrs attrs = {.attention = {
                       .heads = c->heads,
                       .scale = c->attention[b->at.layer].scale,
                       .window = c->attention[b->at.layer].window,
                       .causal = config_task(c) == TASK_LANGUAGE,
                       .longest = c->image.tokens ? c->image.tokens : recipe.seq_len,
                       .dropout = {training_rate(b, c->attention_dropout), site_of(b, name)},
                   }};
    if (b->pass != PASS_GENERATE) {
        Tensor spans = model_input(b, INPUT_SPANS), keys = keys_for(b, qkv, attrs.attention.dropout.rate);
        return NODE(b, OP_ATTENTION, name, &attrs, qkv, NEW_TENSOR, NEW_TENSOR, spans, keys);
    }
    Shape shape = fixed_shape(recipe.dtype, recipe.seq_len, 2 * c->heads.keys * c->heads.size);
    Tensor cache = graph_add_persistent(b->at.graph, scoped(b, name, ".cache").text, shape, KIND_ACTIVATIONS,
                                        b->at.layer);
    return NODE(b, OP_CACHED_ATTENTION, name, &attrs, qkv, NEW_TENSOR, model_input(b, INPUT_POSITIONS),
                cache);
}

Images input_images(Builder *b)
{
    return (Images){model_input(b, INPUT_PIXELS), b->model->config->image.height,
                    b->model->config->image.width};
}

static Tensor statistic(Builder *b, const char *name, const char *suffix, int64_t width, float value)
{
    Parameter facts = {.init = {INIT_CONSTANT, value}, .role = ROLE_STATISTIC};
    Tensor tensor = declare_parameter(b, scoped(b, name, suffix), 1, 1, width, facts);
    graph_tensor(b->at.graph, tensor)->evolves |= trains_backbone(b);
    return tensor;
}

Images batch_norm(Builder *b, Images x, BatchNorm how)
{
    bool frozen = !trains_backbone(b);
    Attrs attrs = {.batch_norm = {b->model->config->norm_epsilon, BATCH_NORM_MOMENTUM, how.relu, frozen}};
    int64_t channels = width_of(b, x.pixels);
    Tensor slots[BATCH_NORM_RUNNING_VARIANCE + 1] = {[X] = x.pixels, [Y] = NEW_TENSOR};
    slots[BATCH_NORM_WEIGHT] = declare_vector(b, how.name, ".weight", channels, how.starts_at_zero ? 0 : 1);
    slots[BATCH_NORM_BIAS] = declare_vector(b, how.name, ".bias", channels, 0);
    slots[BATCH_NORM_RESIDUAL] = how.residual;
    slots[BATCH_NORM_STATISTICS] = frozen ? NO_TENSOR : NEW_TENSOR;
    slots[BATCH_NORM_RUNNING_MEAN] = statistic(b, how.name, ".running_mean", channels, 0);
    slots[BATCH_NORM_RUNNING_VARIANCE] = statistic(b, how.name, RUNNING_VARIANCE, channels, 1);
    Node *node =
        append_node(&b->at, OP_BATCH_NORM, scoped(b, how.name, "").text, &attrs, slots, COUNT_OF(slots));
    if (frozen)
        node->operands[BATCH_NORM_RUNNING_MEAN].access = node->operands[BATCH_NORM_RUNNING_VARIANCE].access =
            ACCESS_READ;
    x.pixels = node->operands[Y].tensor;
    return x;
}

Images max_pool(Builder *b, const char *name, Images x, int32_t size, int32_t stride)
{
    Attrs attrs = {.window = {x.height, x.width, size, stride, size / 2}};
    return images_under(attrs.window, NODE(b, OP_MAX_POOL, name, &attrs, x.pixels, NEW_TENSOR));
}

Tensor mean_pool(Builder *b, const char *name, Images x)
{
    Attrs attrs = {.pixels = x.height * x.width};
    return NODE(b, OP_MEAN_POOL, name, &attrs, x.pixels, NEW_TENSOR);
}
