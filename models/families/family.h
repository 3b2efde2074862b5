/* What a family's file is written with: the layers, and readers for the settings that many families share. */
#pragma once

#include "models/layers/layers.h"

/* A Config's own struct: `const Decoder *d = OWN(const Decoder, config)`. It starts zeroed. A struct that is
 * too large does not compile. */
#define OWN(Type, config)                                                                                    \
    ((void)sizeof(char[sizeof(Type) <= sizeof((config)->own) ? 1 : -1]), (Type *)(config)->own)

Activation read_activation(Fields fields, const char *key, const char *fallback);
float read_dropout(Fields fields, const char *key, double fallback);

/* "pad_token_id". `absent` is its default, or -1 for none. */
GatherAttrs read_padding(Fields fields, int32_t vocabulary, int32_t absent);

/* Whether they give the same results, dropout apart. */
bool attention_computes_alike(Attention a, Attention b);

/* The blocks of a bidirectional transformer. */
typedef struct {
    Attention attention;
    int32_t intermediate;
    Activation activation;
    Norm norm;
    float dropout; /* of the embeddings, and of what joins the residual stream */
} Encoder;

/* Attention whose heads share the Config's width, which `hidden_key` gave. It has no dropout yet. */
Attention read_encoder_heads(Fields fields, const Config *config, const char *hidden_key,
                             const char *heads_key);

/* `dropout` is the default of both rates. It fills the Config's sizes too. */
void read_encoder(Fields fields, Config *config, Encoder *encoder, double dropout);
bool encoder_computes_alike(const Encoder *a, const Encoder *b);
