/* BERT, for texts and for pairs of them. */
#include "models/families/family.h"

typedef struct {
    Encoder encoder;
    float head_dropout;
} Bert;

/* All but the last norm. x: [tokens, hidden]. The last block gives [examples, hidden], since the pooler reads
 * only the first token of each. */
static Tensor block(Builder *b, const Config *c, const Encoder *e, bool is_last, Tensor x)
{
    Tensor qkv = LINEAR(
        b, "attention.self.qkv", x, c->init_deviation, {"attention.self.query", c->hidden, .bias = true},
        {"attention.self.key", c->hidden, .bias = true}, {"attention.self.value", c->hidden, .bias = true});
    Tensor h = attention(b, "attention.self", qkv, e->attention);
    if (is_last) {
        h = target_tokens(b, "attention.self.first_tokens", h);
        x = target_tokens(b, "first_tokens", x);
    }
    h = dense(b, "attention.output.dense", h, c->hidden, c->init_deviation);
    h = dropout(b, "attention.output.dropout", h, e->dropout);
    x = layer_norm(b, "attention.output.LayerNorm", add(b, "after_attention", x, h), e->norm);

    begin_token_chunks(b, x);
    h = dense(b, "intermediate.dense", x, e->intermediate, c->init_deviation);
    h = dense(b, "output.dense", activation(b, "intermediate.act", h, e->activation), c->hidden,
              c->init_deviation);
    return add(b, "after_mlp", x, end_token_chunks(b, dropout(b, "output.dropout", h, e->dropout)));
}

static Tensor embeddings(Builder *b, const Config *c, const Encoder *e)
{
    Embedding words = {c->vocabulary, c->hidden, c->init_deviation, c->padding};
    Embedding types = {c->token_types, c->hidden, c->init_deviation};
    Embedding positions = {c->max_positions, c->hidden, c->init_deviation};
    enter_scope(b, NO_LAYER, "bert.embeddings.");
    Tensor x = token_embedding(b, "word_embeddings", words);
    x = add(b, "typed", x, embedding(b, "token_type_embeddings", INPUT_TYPES, types));
    x = add(b, "placed", x, embedding(b, "position_embeddings", INPUT_POSITIONS, positions));
    return dropout(b, "dropout", layer_norm(b, "LayerNorm", x, e->norm), e->dropout);
}

static Tensor build(Builder *b, const Config *c)
{
    const Bert *bert = OWN(const Bert, c);
    Tensor x = embeddings(b, c, &bert->encoder);
    for (int layer = 0; layer < c->layers; layer++) {
        bool is_last = layer == c->layers - 1;
        enter_layer(b, "bert.encoder.layer", layer);
        x = block(b, c, &bert->encoder, is_last, x);
        /* The norm goes with the layer that reads it, whose backward pass then need not keep its result. */
        b->at.layer = is_last ? NO_LAYER : layer + 1;
        x = layer_norm(b, "output.LayerNorm", x, bert->encoder.norm);
    }
    enter_layer(b, NULL, NO_LAYER);
    return dropout(b, "dropout", pooler(b, x), bert->head_dropout);
}

static void read_bert(Fields f, Config *c)
{
    Bert *bert = OWN(Bert, c);
    read_encoder(f, c, &bert->encoder, 0.1);
    c->max_positions = field_count(f, "max_position_embeddings", 512, 2, MAX_TOKENS);
    c->padding = read_padding(f, c->vocabulary, 0);
    c->token_types = field_count(f, "type_vocab_size", 2, 1, MAX_TOKENS);
    bert->head_dropout = read_dropout(f, "classifier_dropout", bert->encoder.dropout);

    const char *positions = field_text(f, "position_embedding_type", "absolute");
    if (!text_equal(positions, "absolute"))
        fields_refuse(
            f, "\"position_embedding_type\": \"%s\" is not supported; use a BERT with absolute positions",
            positions);
    static const char *const of_decoders[] = {"is_decoder", "add_cross_attention"};
    for (int i = 0; i < COUNT_OF(of_decoders); i++)
        if (field_flag(f, of_decoders[i], false))
            fields_refuse(f, "\"%s\" is not supported; use a BERT that is an encoder", of_decoders[i]);
}

static bool computes_alike(const Config *a, const Config *b)
{
    return encoder_computes_alike(&OWN(const Bert, a)->encoder, &OWN(const Bert, b)->encoder);
}

static const Preset PRESETS[] = {
    {"bert-base", "google-bert/bert-base-uncased",
     "'hidden_size': 768, 'intermediate_size': 3072, 'num_hidden_layers': 12, 'num_attention_heads': 12, "
     "'vocab_size': 30522"},
    {NULL},
};

/* As the first BERTs were converted from TensorFlow. */
static const Spelling SPELLINGS[] = {
    {"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"}, {NULL}};

/* The heads of pretraining, and a pooler that an adapter replaces. */
static const char *const UNUSED[] = {"cls.*", "pooler.*", NULL};

static const TokenizerDefault TOKENIZER_DEFAULTS[] = {
    {"Bert", "unk_token", "[UNK]"}, {"Bert", "pad_token", "[PAD]"},   {"Bert", "cls_token", "[CLS]"},
    {"Bert", "sep_token", "[SEP]"}, {"Bert", "mask_token", "[MASK]"}, {NULL},
};

const Family BERT = {
    "bert",
    "BertForSequenceClassification",
    .read = read_bert,
    .build = build,
    .computes_alike = computes_alike,
    .presets = PRESETS,
    .prefix = "bert.",
    .embeddings = "bert.embeddings.word_embeddings",
    .head = "classifier",
    .pooler = "bert.pooler.dense",
    .spellings = SPELLINGS,
    .unused = UNUSED,
    .tokenizer_class = "BertTokenizer",
    .tokenizer_defaults = TOKENIZER_DEFAULTS,
};
