/* BERT, as a classifier of texts and of pairs of them. */
#include "models/layers.h"

/* All but the last norm. x: [tokens, hidden]. The last block gives [examples, hidden], since the pooler reads
 * only the first token of each. */
static Tensor block(Builder *b, const Config *c, Tensor x)
{
    Tensor qkv = LINEAR(b, "attention.self.qkv", x, {"attention.self.query", c->hidden, .bias = true},
                        {"attention.self.key", c->hidden, .bias = true},
                        {"attention.self.value", c->hidden, .bias = true});
    Tensor h = attention(b, "attention.self", qkv);
    if (in_last_layer(b)) {
        h = target_tokens(b, "attention.self.first_tokens", h);
        x = target_tokens(b, "first_tokens", x);
    }
    h = dense(b, "attention.output.dense", h, c->hidden);
    h = dropout(b, "attention.output.dropout", h, c->residual_dropout);
    x = layer_norm(b, "attention.output.LayerNorm", add(b, "after_attention", x, h));

    begin_token_chunks(b, x);
    Tensor wide = activation(b, "intermediate.act", dense(b, "intermediate.dense", x, c->intermediate));
    h = dropout(b, "output.dropout", dense(b, "output.dense", wide, c->hidden), c->residual_dropout);
    return add(b, "after_mlp", x, end_token_chunks(b, h));
}

static Tensor embeddings(Builder *b, const Config *c)
{
    enter_scope(b, NO_LAYER, "bert.embeddings.");
    Tensor x = token_embedding(b, "word_embeddings");
    x = add(b, "typed", x, type_embedding(b, "token_type_embeddings"));
    x = add(b, "placed", x, position_embedding(b, "position_embeddings"));
    return dropout(b, "dropout", layer_norm(b, "LayerNorm", x), c->embedding_dropout);
}

static void build(Builder *b, const Config *c)
{
    Tensor x = embeddings(b, c);
    for (int layer = 0; layer < c->layers; layer++) {
        enter_layer(b, "bert.encoder.layer", layer);
        x = block(b, c, x);
        /* The norm goes with the layer that reads it, whose backward pass then need not keep its result. */
        b->at.layer = in_last_layer(b) ? NO_LAYER : layer + 1;
        x = layer_norm(b, "output.LayerNorm", x);
    }
    enter_layer(b, NULL, NO_LAYER);
    class_head(b, dropout(b, "dropout", pooler(b, x), c->head_dropout));
}

static void read_bert(Fields f, Config *c)
{
    read_encoder(f, c);
    c->max_positions = field_count(f, "max_position_embeddings", 512, 2, MAX_TOKENS);
    c->padding = read_padding(f, c->vocabulary, 0);
    c->token_types = field_count(f, "type_vocab_size", 2, 1, MAX_TOKENS);
    c->embedding_dropout = c->residual_dropout = read_dropout(f, "hidden_dropout_prob", 0.1);
    c->attention_dropout = read_dropout(f, "attention_probs_dropout_prob", 0.1);
    c->head_dropout = read_dropout(f, "classifier_dropout", c->residual_dropout);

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

/* As the first BERTs were converted from TensorFlow. */
static const Spelling SPELLINGS[] = {
    {"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"}, {NULL}};

const Family BERT = {
    "bert",
    "bert.",
    "BertTokenizer",
    read_bert,
    build,
    TASK_TEXT_CLASSES,
    SPELLINGS,
    .architecture = "BertForSequenceClassification",
    .head = "classifier",
    .pooler = "bert.pooler.dense",
};
