/* What --model and --adapter name: a configuration, and where its weights and tokenizer can be found. Only
 * small files are read or downloaded until the weights are asked for. */
#pragma once

#include "data/chat/chat.h"
#include "data/examples/classes.h"
#include "data/files.h"
#include "data/image/preprocess.h"
#include "data/tokenizer/tokenizer.h"
#include "models/config.h"
#include "models/layers/lora.h"
#include "models/source/place.h"

#define WEIGHTS_KEY "transformers_weights" /* in config.json, for another file than MODEL_WEIGHTS */

typedef struct {
    Path name; /* of the base model, as it can be found again from anywhere */
    Place base, adapter;
    json_t *json; /* config.json */
    Config config;
    Lora lora;          /* if there is an adapter */
    bool base_is_named; /* by the user, beside the adapter */
    const Reporter *reporter;

    /* Of a classifier. A run's own copy has these, and the configuration, changed to suit its data. */
    const Classes *classes; /* null for any other model */
    Preprocess preprocess;  /* of a model of images */
    bool has_preprocess;    /* its own, from this file or else from timm's config.json */
    Path preprocess_file;
    bool preprocess_as_read;
} Source;

/* `revision` and `adapter` may be null. Call source_close() whatever this returns. */
Status source_open(const char *model, const char *revision, const char *adapter, const Reporter *reporter,
                   Source *source);
void source_close(Source *source);

static inline bool source_has_adapter(const Source *source)
{
    return source->adapter.folder.text[0] != '\0';
}

static inline bool source_is_preset(const Source *source)
{
    return !source->base.folder.text[0] && !is_file(source->name.text);
}

/* For an image model whose trained weights came with no preprocessor: takes its family's usual settings, with
 * a warning. */
void source_assume_preprocess(Source *source, const Reporter *reporter);

/* Fails for a preset or a lone configuration, which have no weights or tokenizer. */
Status source_check_has_files(const Source *source);

typedef struct {
    WeightFiles *files; /* close them whatever source_open_weights() returns */
    uint32_t fingerprint;
} BaseWeights;

/* Opens the base model's weights, downloading them if need be, and checks that they are the adapter's. */
Status source_open_weights(const Source *source, BaseWeights *base);

/* The folder with the tokenizer's files, downloaded if need be: the adapter's or else the base model's. It
 * is null where neither has any. */
Status source_tokenizer_folder(const Source *source, const char **folder);

/* Opens the template that `option`, --chat-template, names, downloading it if need be; or else the adapter's
 * or the model's own. It is null where there is none. `date` is as YYYY-MM-DD. `given` is its name, file
 * or folder; empty for the tokenizer's own. */
Status source_open_chat_template(const Source *source, const char *option, const char *date,
                                 ChatTemplate **chat, Path *given);

/* The adapter's generation_config.json or else the base model's, downloaded if need be; or an empty path. */
Status source_generation_config(const Source *source, Path *path);

/* The tokens at which that file and config.json stop a text. */
Status source_stop_tokens(const Source *source, StopTokens *stops);
