/* The vision transformer. */
#include "models/families/family.h"

typedef struct {
    Encoder encoder;
    bool qkv_bias;
    int32_t patch; /* its side, in pixels */
} Vit;

/* x: [tokens, hidden]. The last block gives [images, hidden], since the head reads only the class tokens. */
static Tensor block(Builder *b, const Config *c, const Vit *vit, bool is_last, Tensor x)
{
    const Encoder *e = &vit->encoder;
    Tensor qkv = LINEAR(b, "attention.qkv", layer_norm(b, "layernorm_before", x, e->norm), c->init_deviation,
                        {"attention.attention.query", c->hidden, vit->qkv_bias},
                        {"attention.attention.key", c->hidden, vit->qkv_bias},
                        {"attention.attention.value", c->hidden, vit->qkv_bias});
    Tensor h = attention(b, "attention", qkv, e->attention);
    if (is_last) {
        h = target_tokens(b, "attention.class_tokens", h);
        x = target_tokens(b, "class_tokens", x);
    }
    h = dense(b, "attention.output.dense", h, c->hidden, c->init_deviation);
    x = add(b, "after_attention", x, dropout(b, "attention.output.dropout", h, e->dropout));

    begin_token_chunks(b, x);
    h = layer_norm(b, "layernorm_after", x, e->norm);
    h = dense(b, "intermediate.dense", h, e->intermediate, c->init_deviation);
    h = dense(b, "output.dense", activation(b, "intermediate.act", h, e->activation), c->hidden,
              c->init_deviation);
    return add(b, "after_mlp", x, end_token_chunks(b, dropout(b, "output.dropout", h, e->dropout)));
}

static Tensor embeddings(Builder *b, const Config *c, const Vit *vit)
{
    Convolution projection = {"patch_embeddings.projection",  c->hidden,    vit->patch,    vit->patch,
                              .deviation = c->init_deviation, .bias = true, .embeds = true};
    Embedding positions = {c->image.tokens, c->hidden, c->init_deviation, .bare = true};
    enter_scope(b, NO_LAYER, "vit.embeddings.");
    Images patches = convolution(b, input_images(b, c->image.height, c->image.width), projection);
    Tensor x = with_class_token(b, "cls_token", patches, c->init_deviation);
    x = add(b, "placed", x, embedding(b, "position_embeddings", INPUT_POSITIONS, positions));
    return dropout(b, "dropout", x, vit->encoder.dropout);
}

static Tensor build(Builder *b, const Config *c)
{
    const Vit *vit = OWN(const Vit, c);
    Tensor x = embeddings(b, c, vit);
    for (int layer = 0; layer < c->layers; layer++) {
        enter_layer(b, "vit.encoder.layer", layer);
        x = block(b, c, vit, layer == c->layers - 1, x);
    }
    enter_layer(b, NULL, NO_LAYER);
    return layer_norm(b, "vit.layernorm", x, vit->encoder.norm);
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
    Vit *vit = OWN(Vit, c);
    read_encoder(f, c, &vit->encoder, 0);
    int32_t head_size = vit->encoder.attention.heads.size;
    if (field_count(f, "head_dim", head_size, 1, MAX_WIDTH) != head_size)
        fields_refuse(
            f, "a \"head_dim\" other than hidden_size / num_attention_heads is not supported in a ViT");
    vit->qkv_bias = field_flag(f, "qkv_bias", true);

    int32_t image[2] = {1, 1}, patch[2] = {1, 1};
    read_sides(f, "image_size", 224, image);
    read_sides(f, "patch_size", 16, patch);
    if (patch[0] != patch[1] || patch[0] > MIN(image[0], image[1]))
        fields_refuse(f, "\"patch_size\" must be that of a square which fits in \"image_size\"");
    c->image.height = image[0];
    c->image.width = image[1];
    c->image.channels = field_count(f, "num_channels", 3, 1, MAX_IMAGE_CHANNELS);
    c->image.fixed_size = true;
    vit->patch = patch[0];
    c->max_positions = c->image.tokens = image[0] / patch[0] * (image[1] / patch[0]) + 1;
}

static bool computes_alike(const Config *a, const Config *b)
{
    const Vit *x = OWN(const Vit, a), *y = OWN(const Vit, b);
    return encoder_computes_alike(&x->encoder, &y->encoder) && x->qkv_bias == y->qkv_bias;
}

static const Preset PRESETS[] = {
    {"vit-base", "google/vit-base-patch16-224",
     "'hidden_size': 768, 'intermediate_size': 3072, 'num_hidden_layers': 12, 'num_attention_heads': 12, "
     "'image_size': 224, 'patch_size': 16, 'num_labels': 1000"},
    {NULL},
};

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

static const char *const UNUSED[] = {"pooler.*", NULL};

const Family VIT = {
    "vit",
    "ViTForImageClassification",
    .takes_images = true,
    .read = read_vit,
    .build = build,
    .computes_alike = computes_alike,
    .presets = PRESETS,
    .prefix = "vit.",
    .head = "classifier",
    .spellings = SPELLINGS,
    .unused = UNUSED,
};
