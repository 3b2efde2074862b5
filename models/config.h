/* What the rest of heft may ask of any model, and what a family of models provides. families/families.h reads
 * a Config from a config.json. */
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

#define LM_HEAD "lm_head"            /* the module that gives a causal model's logits */
#define TEXT_MODEL "language_model." /* in a multimodal model's names, it follows the family's prefix */
#define QUANTISATION "quantization_config"
#define PER_LAYER "per_layer_config" /* the key of a config.json for settings that differ by layer */

typedef struct Builder Builder;
typedef struct ClassFormat ClassFormat;
typedef struct Family Family;
typedef struct GgufModel GgufModel;

typedef struct {
    int32_t ids[MAX_STOP_TOKENS];
    int count;
} StopTokens;

/* Of a module or a tensor. */
typedef struct {
    char text[160];
} Name;

/* A plain value, which may be copied. */
typedef struct {
    const Family *family;
    bool causal;       /* it predicts the next token */
    bool takes_images; /* and no tokens, so it has no vocabulary */
    bool multimodal;   /* it is the text model of one; io/towers.h has the rest */
    Name embeddings;   /* the family's module, as this model names it */
    int32_t vocabulary, hidden;
    int32_t layers;     /* it may be changed, unless they differ: a pattern of layers then repeats */
    bool uneven_layers; /* they differ, as a `convolutional` model's do too */
    bool recurrent;     /* some keep a state in generation, which cannot go back to an earlier token */
    int32_t max_positions;
    int32_t short_length;   /* if not 0, every token of a longer sequence is computed otherwise (LongRoPE) */
    bool learned_positions; /* so max_positions cannot be exceeded */
    bool tied;              /* LM_HEAD is the embedding table */
    bool layer_embeddings;  /* it has a second table of tokens, which is never tied */
    float logit_cap;        /* unless it is 0, a logit becomes cap x tanh(logit / cap) */
    int32_t token_types;    /* if it embeds them, every type in a batch must be below this */
    GatherAttrs padding;    /* a token whose embedding gets no gradient */
    StopTokens eos;
    float init_deviation; /* "initializer_range" */
    bool overflows_fp16;  /* once trained, such models have activations or gradients beyond 65504 */
    bool overrides_dropout;
    float dropout; /* the rate that then replaces all of the model's */

    bool stored_in_nf4;        /* by bitsandbytes */
    const json_t *unquantised; /* its "llm_int8_skip_modules", within the JSON that was read; or null */

    /* A padding token's position is its id, and the other tokens' count on from there. */
    bool positions_follow_padding;

    /* Of its class head; io/classes.h changes them. */
    int32_t classes;           /* 0 if it has none */
    bool new_head, new_pooler; /* no file has it, so it starts at random and means nothing until trained */

    struct {
        int32_t height, width, channels;
        int32_t tokens;           /* an image's: its patches and class token, or 1 */
        bool fixed_size;          /* it has a position embedding for each patch */
        bool imagenet_normalised; /* such models usually take ImageNet's mean and deviation, not 0.5 */
    } image;
    bool convolutional; /* its layers are convolutions of growing width, not transformer blocks */
    bool batch_norm;    /* so a micro-batch's images affect each other, unless the backbone is frozen */

    _Alignas(double) char own[8192]; /* the family's own struct */
} Config;

/* A piece of tensors' names, and how some files spell it instead. */
typedef struct {
    const char *usual, *other;
} Spelling;

/* A model by name, with no files and no weights. */
typedef struct {
    const char *name;
    const char *hub_id;  /* of trained weights, or null */
    const char *members; /* of its config.json, with ' for " */
} Preset;

/* A setting that transformers' tokenizer classes assume, if their names start with `class`. */
typedef struct {
    const char *class, *key, *value;
} TokenizerDefault;

/* Members that do not apply are null. A list ends with an empty entry. */
struct Family {
    const char *model_type;
    const char *architecture; /* transformers' class for it, with its head */
    bool causal, takes_images;
    bool reads_per_layer; /* the others refuse PER_LAYER */

    /* What read() finds for keys that a config.json lacks, written as a Preset's members. */
    const char *defaults;
    /* Fills the Config's facts and the family's own struct. The first fault sticks in `fields`. */
    void (*read)(Fields fields, Config *config);
    /* Appends the forward pass. It returns the features that a head takes: [tokens, hidden] if the model is
     * causal, and else [examples, hidden]. */
    Tensor (*build)(Builder *b, const Config *config);
    /* Whether two of its own structs give the same results from the same weights, dropout apart. */
    bool (*computes_alike)(const Config *a, const Config *b);
    /* Describes the model to llama.cpp; see io/gguf.h. */
    Status (*to_gguf)(const Config *config, GgufModel *gguf);
    const Preset *presets;

    /* Names in its files. */
    const char *prefix;        /* of the backbone's tensors; a file may leave it out */
    const char *embeddings;    /* the module that embeds tokens */
    const char *head;          /* the class head's linear layer */
    const char *pooler;        /* a linear layer before that, which some files lack */
    const Spelling *spellings; /* applied in order */
    const char *const *unused; /* globs, after the prefix, for tensors that files hold and nothing needs */
    bool head_starts_uniform;  /* as nn.Linear does, whatever "initializer_range" says */

    /* What PEFT's "modules_to_save" calls several layers together. */
    const char *head_with_pooler; /* the pooler is then always trained with the head */
    const char *pooler_with_norm;

    const char *tokenizer_class; /* what transformers assumes for it */
    const TokenizerDefault *tokenizer_defaults;

    /* For a config.json that is not transformers': whether this is one, and how it records classes. */
    bool (*recognises)(const json_t *json);
    const ClassFormat *class_format;
};

/* Overrides all of the model's rates. */
void config_set_dropout(Config *config, float rate);

/* Sets the size of the images that the model gets, which starts as its configuration's. A model of a
 * `fixed_size` refuses any other. Other `channels` suit only weights from scratch. */
Status config_set_image(Config *config, int32_t height, int32_t width, int32_t channels);

/* Whether the same weights give the same results under both. Dropout, classes and token ids may differ. */
bool config_computes_alike(const Config *a, const Config *b);

/* Adds "eos_token_id", a number or a list, to `stops`. */
void read_stop_tokens(Fields fields, StopTokens *stops);
bool is_stop_token(const StopTokens *stops, int32_t token);
void add_stop_token(StopTokens *stops, int32_t token);

Name name_format(const char *format, ...) PRINTF_LIKE(1);

/* The name that a multimodal model gives to a part of its text model, and the reverse. */
Name name_beside_towers(const Family *family, const char *name);
Name name_in_text_model(const char *name);

Name name_in_model(const Config *config, const char *name); /* beside towers, if it is multimodal */

/* The part of a config.json that describes the text model: "text_config", or else all of it. */
json_t *text_settings(const Config *config, json_t *json);

/* The name with each of the family's other spellings in place of the usual one. */
Name name_respelled(const Family *family, const char *name);
