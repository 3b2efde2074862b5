/* What a config.json says of a model, and the families that heft can build. */
#pragma once

#include "engine/graph.h"
#include "models/fields.h"

#define MAX_LAYERS 512
#define MAX_WIDTH (1 << 20)
#define MAX_HEAD_SIZE 512
#define MAX_TOKENS (1 << 24) /* in a vocabulary, and in a sequence */
#define MAX_STOP_TOKENS 32
#define MAX_CLASSES (1 << 20)
#define MAX_IMAGE_SIDE 4096
#define MAX_IMAGE_CHANNELS 4
#define MAX_STAGES 8

typedef struct Builder Builder;
typedef struct Config Config;

typedef enum { TASK_LANGUAGE, TASK_TEXT_CLASSES, TASK_IMAGE_CLASSES } Task;

/* A piece of tensors' names, and how some files spell it instead. */
typedef struct {
    const char *usual, *other;
} Spelling;

typedef struct {
    const char *model_type;
    const char *prefix;          /* of its tensors' names; a file may leave it out */
    const char *tokenizer_class; /* what transformers assumes for it */
    void (*read)(Fields fields, Config *config);
    void (*build)(Builder *b, const Config *config);
    Task task;
    const Spelling *spellings; /* applied in order, up to an empty one; or null */

    /* Of a classifier. */
    const char *architecture; /* transformers' class for it, or null where that has none */
    const char *head;         /* its last linear layer */
    const char *pooler;       /* a linear layer before that, which some files lack; or null */
} Family;

typedef struct {
    int32_t ids[MAX_STOP_TOKENS];
    int count;
} StopTokens;

/* ROPE_YARN has the paper's ramp; ROPE_OTHER is Llama 3's scaling, or YaRN with another ramp. */
typedef enum { ROPE_UNSCALED, ROPE_LINEAR, ROPE_YARN, ROPE_OTHER } RopeScaling;

/* A ResNet's: the stem's width, and each stage's blocks and width. */
typedef struct {
    int32_t stem, stages, depths[MAX_STAGES], widths[MAX_STAGES];
    bool bottleneck, stride_in_first_stage, stride_in_first_convolution;
} Stages;

struct Config {
    const Family *family;
    bool causal, takes_images;
    int32_t vocabulary, hidden, intermediate, layers;
    Heads heads;
    int32_t max_positions;
    bool learned_positions; /* so max_positions cannot be passed */
    bool tied;              /* the head is the embedding table */
    GatherAttrs padding;    /* "pad_token_id", where the family's lookup gives that row no gradient */
    bool qkv_bias, output_bias, mlp_bias, head_norm;
    Activation activation;
    float norm_epsilon, init_deviation;
    float embedding_dropout, attention_dropout, residual_dropout;
    float frequencies[MAX_HEAD_SIZE / 2]; /* RoPE's */
    struct {
        RopeScaling scaling;
        float theta, factor;
        float magnitude;  /* of the rotated queries and keys; it is part of each layer's attention scale */
        int32_t original; /* the context before scaling */
    } rope;               /* what they follow from */
    struct {
        float scale;
        int32_t window; /* 0 for none */
    } attention[MAX_LAYERS];
    StopTokens eos;

    /* Of a classifier; classes.h changes the first three. */
    int32_t classes;
    bool new_head, new_pooler; /* no file has it, so it starts at random and means nothing until trained */
    float head_dropout;
    int32_t token_types; /* BERT's; every type in a batch must be below it */

    /* Of a model of images. */
    struct {
        int32_t height, width, channels;
        int32_t patch;  /* ViT's side of a patch; 0 for a model that takes images of any size */
        int32_t tokens; /* an image's: ViT's patches and its class token, and 1 for a ResNet */
        bool small;     /* it is made for images of about 32 pixels a side */
    } image;
    bool batch_norm; /* so a micro-batch's images affect each other, unless the backbone is frozen */
    Stages resnet;
};

extern const Family LLAMA, MISTRAL, QWEN2, QWEN3, GPT2, BERT, VIT, RESNET, SMALL_RESNET, TIMM_RESNET;

/* `path` is for messages. What heft cannot build is refused by name. */
Status config_read(const char *path, const json_t *json, Config *config);

static inline Task config_task(const Config *config)
{
    return config->family->task;
}

static inline bool config_classifies(const Config *config)
{
    return config_task(config) != TASK_LANGUAGE;
}

/* timm's config.json has a layout of its own. */
bool is_timm_config(const json_t *json);

/* Overrides all of the model's rates. */
void config_set_dropout(Config *config, float rate);

/* Sets the size of the images that the model gets, which starts as its configuration's, or as 224 (32 for
 * small images). A ViT refuses any but its own. Other `channels` suit only weights from scratch. */
Status config_set_image(Config *config, int32_t height, int32_t width, int32_t channels);

/* For the families' readers. */
Activation read_activation(Fields fields, const char *key, const char *fallback);
GatherAttrs read_padding(Fields fields, int32_t vocabulary,
                         int32_t absent); /* `absent` may be -1, for none */
float read_dropout(Fields fields, const char *key, double fallback);
void read_encoder(Fields fields, Config *config); /* what BERT and ViT share */
void read_rope(Fields fields, Config *config);    /* needs the head size and max_positions */

float unscaled_frequency(const Config *config, int pair);
double yarn_magnitude(double factor, double mscale); /* by the paper, `mscale` is 1 */

/* Adds "eos_token_id", a number or a list, to `stops`. */
void read_stop_tokens(Fields fields, StopTokens *stops);
bool is_stop_token(const StopTokens *stops, int32_t token);
void add_stop_token(StopTokens *stops, int32_t token);

/* Whether the same weights give the same results under both. Dropout, classes and token ids may differ. */
bool config_computes_alike(const Config *a, const Config *b);
