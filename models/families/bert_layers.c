#include "models/families/bert_layers.h"

const Spelling BERT_SPELLINGS[] = {
    {"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"}, {NULL}};

/* All but the last norm. x: [tokens, hidden]. The last block gives [examples, hidden], since the pooler reads
 * only the first token of each. */
static Tensor block(Builder *b, const Config *c, const BertNames *n, bool is_last, Tensor x)
{
    const Encoder *e = &OWN(const Bert, c)->encoder;
    Tensor qkv = LINEAR(b, PART_OF(n->attention, "qkv"), x, c->init_deviation,
                        {PART_OF(n->attention, n->query), c->hidden, .bias = true},
                        {PART_OF(n->attention, n->key), c->hidden, .bias = true},
                        {PART_OF(n->attention, n->value), c->hidden, .bias = true});
    Tensor h = attention(b, n->attention, qkv, e->attention);
    if (is_last) {
        h = target_tokens(b, PART_OF(n->attention, "first_tokens"), h);
        x = target_tokens(b, "first_tokens", x);
    }
    h = dense(b, n->attention_output, h, c->hidden, c->init_deviation);
    if (n->attention_dropout)
        h = dropout(b, n->attention_dropout, h, e->dropout);
    x = layer_norm(b, n->attention_norm, add(b, "after_attention", x, h), e->norm);

    begin_token_chunks(b, x);
    h = dense(b, n->up, x, e->intermediate, c->init_deviation);
    h = dense(b, n->down, activation(b, n->activation, h, e->activation), c->hidden, c->init_deviation);
    return add(b, "after_mlp", x, end_token_chunks(b, dropout(b, n->mlp_dropout, h, e->dropout)));
}

static Tensor embeddings(Builder *b, const Config *c, const Bert *bert)
{
    Embedding words = {c->vocabulary, c->hidden, c->init_deviation, c->padding};
    Embedding types = {c->token_types, c->hidden, c->init_deviation};
    Embedding positions = {bert->position_rows, c->hidden, c->init_deviation};
    if (c->positions_follow_padding)
        positions.padding = c->padding;
    Tensor x = token_embedding(b, "word_embeddings", words);
    if (c->token_types)
        x = add(b, "typed", x, embedding(b, "token_type_embeddings", INPUT_TYPES, types));
    x = add(b, "placed", x, embedding(b, "position_embeddings", INPUT_POSITIONS, positions));
    return dropout(b, "dropout", layer_norm(b, "LayerNorm", x, bert->encoder.norm), bert->encoder.dropout);
}

Tensor bert_layers(Builder *b, const Config *c, const BertNames *names)
{
    const Bert *bert = OWN(const Bert, c);
    enter_scope(b, NO_LAYER, names->embeddings);
    Tensor x = embeddings(b, c, bert);
    for (int layer = 0; layer < c->layers; layer++) {
        bool is_last = layer == c->layers - 1;
        enter_layer(b, names->stack, layer);
        x = block(b, c, names, is_last, x);
        /* The norm goes with the layer that reads it, whose backward pass then need not keep its result. */
        b->at.layer = is_last ? NO_LAYER : layer + 1;
        x = layer_norm(b, names->mlp_norm, x, bert->encoder.norm);
    }
    enter_layer(b, NULL, NO_LAYER);
    return x;
}

void read_bert_keys(Fields f, Config *c, int32_t padding)
{
    Bert *bert = OWN(Bert, c);
    read_encoder(f, c, &bert->encoder, 0.1);
    c->max_positions = bert->position_rows = field_count(f, "max_position_embeddings", 512, 2, MAX_TOKENS);
    c->padding = read_padding(f, c->vocabulary, padding);
    c->token_types = field_count(f, "type_vocab_size", 2, 1, MAX_TOKENS);
    bert->head_dropout = read_dropout(f, "classifier_dropout", bert->encoder.dropout);

    const char *positions = field_text(f, "position_embedding_type", "absolute");
    if (!text_equal(positions, "absolute"))
        fields_refuse(
            f, "\"position_embedding_type\": \"%s\" is not supported; use a model with absolute positions",
            positions);
    static const char *const of_decoders[] = {"is_decoder", "add_cross_attention"};
    for (int i = 0; i < COUNT_OF(of_decoders); i++)
        if (field_flag(f, of_decoders[i], false))
            fields_refuse(f, "\"%s\" is not supported; use a model that is an encoder", of_decoders[i]);
}

bool bert_computes_alike(const Config *a, const Config *b)
{
    return encoder_computes_alike(&OWN(const Bert, a)->encoder, &OWN(const Bert, b)->encoder);
}
