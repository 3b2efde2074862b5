/* DistilBERT: BERT's blocks under other names, with no token types and a ReLU in its head. */
#include "models/families/bert_layers.h"

static const BertNames NAMES = {
    .embeddings = "distilbert.embeddings.",
    .stack = "distilbert.transformer.layer",
    .attention = "attention",
    .query = "q_lin",
    .key = "k_lin",
    .value = "v_lin",
    .attention_output = "attention.out_lin",
    .attention_norm = "sa_layer_norm",
    .up = "ffn.lin1",
    .activation = "ffn.activation",
    .down = "ffn.lin2",
    .mlp_dropout = "ffn.dropout",
    .mlp_norm = "output_layer_norm",
};

static Tensor build(Builder *b, const Config *c)
{
    Tensor x = pooler(b, bert_layers(b, c, &NAMES), (Pooler){ACTIVATION_RELU, .bias = true});
    return dropout(b, "dropout", x, OWN(const Bert, c)->head_dropout);
}

/* transformers takes BERT's word for some sizes, in place of DistilBERT's own. */
static const char *key_of(Fields f, const char *berts, const char *own)
{
    return json_member(f.object, berts) ? berts : own;
}

static void read_distilbert(Fields f, Config *c)
{
    Bert *bert = OWN(Bert, c);
    Encoder *e = &bert->encoder;
    const char *hidden = key_of(f, "hidden_size", "dim");
    c->hidden = field_count(f, hidden, 768, 1, MAX_WIDTH);
    c->layers = field_count(f, key_of(f, "num_hidden_layers", "n_layers"), 6, 1, MAX_LAYERS);
    c->max_positions = bert->position_rows = field_count(f, "max_position_embeddings", 512, 2, MAX_TOKENS);
    c->learned_positions = true;
    c->padding = read_padding(f, c->vocabulary, 0);
    e->attention = read_encoder_heads(f, c, hidden, key_of(f, "num_attention_heads", "n_heads"));
    e->attention.dropout = read_dropout(f, "attention_dropout", 0.1);
    e->intermediate = field_count(f, "hidden_dim", 3072, 1, MAX_WIDTH);
    e->activation = read_activation(f, "activation", "gelu");
    e->norm.epsilon = 1e-12f;
    e->dropout = read_dropout(f, "dropout", 0.1);
    bert->head_dropout = read_dropout(f, "seq_classif_dropout", 0.2);
    if (field_flag(f, "sinusoidal_pos_embds", false))
        fields_refuse(f, "\"sinusoidal_pos_embds\" is not supported; set it to false, and the model keeps "
                         "the positions that its weights hold");
}

static const Preset PRESETS[] = {
    {"distilbert-base", "distilbert/distilbert-base-uncased",
     "'dim': 768, 'hidden_dim': 3072, 'n_layers': 6, 'n_heads': 12, 'vocab_size': 30522"},
    {NULL},
};

/* The head of pretraining, and a layer that an adapter replaces. */
static const char *const UNUSED[] = {"vocab_*", "pre_classifier.*", NULL};

static const TokenizerDefault TOKENIZER_DEFAULTS[] = {BERT_TOKENS("DistilBert"), {NULL}};

const Family DISTILBERT = {
    "distilbert",
    "DistilBertForSequenceClassification",
    .read = read_distilbert,
    .build = build,
    .computes_alike = bert_computes_alike,
    .presets = PRESETS,
    .prefix = "distilbert.",
    .embeddings = "distilbert.embeddings.word_embeddings",
    .head = "classifier",
    .pooler = "pre_classifier",
    .head_with_pooler = "classifier", /* PEFT goes by how a name ends */
    .spellings = BERT_SPELLINGS,
    .unused = UNUSED,
    .tokenizer_class = "DistilBertTokenizer",
    .tokenizer_defaults = TOKENIZER_DEFAULTS,
};
