/* What BERT and its descendants share: learned positions, and blocks with a norm after each residual sum. */
#pragma once

#include "models/families/family.h"

/* The modules' names. Those of a block follow "STACK.LAYER.". */
typedef struct {
    const char *embeddings, *stack;
    const char *attention, *query, *key, *value, *attention_output, *attention_norm;
    const char *attention_dropout; /* of attention_output's result; null if there is none */
    const char *up, *activation, *down, *mlp_dropout, *mlp_norm;
} BertNames;

/* BERT's own, below `prefix`. */
#define BERT_NAMES(prefix)                                                                                   \
    {                                                                                                        \
        prefix "embeddings.", prefix "encoder.layer", "attention.self", "query", "key", "value",             \
            "attention.output.dense", "attention.output.LayerNorm", "attention.output.dropout",              \
            "intermediate.dense", "intermediate.act", "output.dense", "output.dropout", "output.LayerNorm"   \
    }

/* The defaults of a tokenizer class that is BERT's or made from it. */
/* clang-format off */
#define BERT_TOKENS(class) \
    {class, "unk_token", "[UNK]"}, {class, "pad_token", "[PAD]"}, {class, "cls_token", "[CLS]"}, \
    {class, "sep_token", "[SEP]"}, {class, "mask_token", "[MASK]"}
/* clang-format on */

/* Such a family's own struct. */
typedef struct {
    Encoder encoder;
    float head_dropout;
    int32_t position_rows; /* of the table */
} Bert;

/* The embeddings and the blocks. It gives each example's first token: [examples, hidden]. */
Tensor bert_layers(Builder *b, const Config *c, const BertNames *names);

/* Reads a configuration that has BERT's keys. `padding` is the default of "pad_token_id". */
void read_bert_keys(Fields fields, Config *config, int32_t padding);

bool bert_computes_alike(const Config *a, const Config *b);

/* As the first BERTs were converted from TensorFlow. */
extern const Spelling BERT_SPELLINGS[];
