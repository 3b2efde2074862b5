/* The vision transformer, as a classifier. */
#include "models/layers.h"

/* x: [tokens, hidden]. The last block gives [images, hidden], since the head reads only the class tokens. */
static Tensor block(Builder *b, const Config *c, Tensor x)
{
    Tensor qkv = LINEAR(b, "attention.qkv", layer_norm(b, "layernorm_before", x),
                        {"attention.attention.query", c->hidden, c->qkv_bias},
                        {"attention.attention.key", c->hidden, c->qkv_bias},
                        {"attention.attention.value", c->hidden, c->qkv_bias});
    Tensor h = attention(b, "attention", qkv);
    if (in_last_layer(b)) {
        h = target_tokens(b, "attention.class_tokens", h);
        x = target_tokens(b, "class_tokens", x);
    }
    h = dense(b, "attention.output.dense", h, c->hidden);
    x = add(b, "after_attention", x, dropout(b, "attention.output.dropout", h, c->residual_dropout));

    begin_token_chunks(b, x);
    Tensor wide = dense(b, "intermediate.dense", layer_norm(b, "layernorm_after", x), c->intermediate);
    h = dense(b, "output.dense", activation(b, "intermediate.act", wide), c->hidden);
    return add(b, "after_mlp", x, end_token_chunks(b, dropout(b, "output.dropout", h, c->residual_dropout)));
}

static Tensor embeddings(Builder *b, const Config *c)
{
    enter_scope(b, NO_LAYER, "vit.embeddings.");
    Convolution projection = {"patch_embeddings.projection", c->hidden, c->image.patch, c->image.patch,
                              .bias = true};
    Tensor x = with_class_token(b, "cls_token", convolution(b, input_images(b), projection).pixels);
    x = add(b, "placed", x, patch_position_embedding(b, "position_embeddings"));
    return dropout(b, "dropout", x, c->embedding_dropout);
}

static void build(Builder *b, const Config *c)
{
    Tensor x = embeddings(b, c);
    for (int layer = 0; layer < c->layers; layer++) {
        enter_layer(b, "vit.encoder.layer", layer);
        x = block(b, c, x);
    }
    enter_layer(b, NULL, NO_LAYER);
    class_head(b, layer_norm(b, "vit.layernorm", x));
}

/* A height and a width, or one number for both. */
static void read_sides(Fields f, const char *key, int32_t fallback, int32_t sides[2])
{
    if (!json_is_array(json_member(f.object, key)))
        sides[0] = sides[1] = field_count(f, key, fallback, 1, MAX_IMAGE_SIDE);
    else if (field_counts(f, key, sides, 2, MAX_IMAGE_SIDE) != 2)
        fields_refuse(f, "\"%s\" must be one number, or a height and a width", key);
}

static void read_vit(Fields f, Config *c)
{
    read_encoder(f, c);
    if (field_count(f, "head_dim", c->heads.size, 1, MAX_WIDTH) != c->heads.size)
        fields_refuse(
            f, "a \"head_dim\" other than hidden_size / num_attention_heads is not supported in a ViT");
    c->qkv_bias = field_flag(f, "qkv_bias", true);
    c->embedding_dropout = c->residual_dropout = read_dropout(f, "hidden_dropout_prob", 0);
    c->attention_dropout = read_dropout(f, "attention_probs_dropout_prob", 0);

    int32_t image[2] = {1, 1}, patch[2] = {1, 1};
    read_sides(f, "image_size", 224, image);
    read_sides(f, "patch_size", 16, patch);
    if (patch[0] != patch[1] || patch[0] > MIN(image[0], image[1]))
        fields_refuse(f, "\"patch_size\" must be that of a square which fits in \"image_size\"");
    c->image.height = image[0];
    c->image.width = image[1];
    c->image.channels = field_count(f, "num_channels", 3, 1, MAX_IMAGE_CHANNELS);
    c->image.patch = patch[0];
    c->max_positions = c->image.tokens = image[0] / patch[0] * (image[1] / patch[0]) + 1;
}

/* transformers 5 has these names in memory, and so in PEFT's adapters, but saves the usual ones. */
static const Spelling SPELLINGS[] = {
    {"encoder.layer.", "layers."},
    {"attention.query", "q_proj"},
    {"attention.key", "k_proj"},
    {"attention.value", "v_proj"},
    {"attention.output.dense", "attention.o_proj"},
    {"intermediate.dense", "mlp.fc1"},
    {"output.dense", "mlp.fc2"},
    {NULL},
};

const Family VIT = {
    "vit",
    "vit.",
    NULL,
    read_vit,
    build,
    TASK_IMAGE_CLASSES,
    SPELLINGS,
    .architecture = "ViTForImageClassification",
    .head = "classifier",
};
