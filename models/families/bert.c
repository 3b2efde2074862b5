/* BERT, for texts and for pairs of them. */
#include "models/families/bert_layers.h"

static Tensor build(Builder *b, const Config *c)
{
    static const BertNames names = BERT_NAMES("bert.");
    Tensor x = pooler(b, bert_layers(b, c, &names), (Pooler){ACTIVATION_TANH, .bias = true});
    return dropout(b, "dropout", x, OWN(const Bert, c)->head_dropout);
}

static void read_bert(Fields f, Config *c)
{
    read_bert_keys(f, c, 0);
}

static const Preset PRESETS[] = {
    {"bert-base", "google-bert/bert-base-uncased",
     "'hidden_size': 768, 'intermediate_size': 3072, 'num_hidden_layers': 12, 'num_attention_heads': 12, "
     "'vocab_size': 30522"},
    {NULL},
};

/* The heads of pretraining, and a pooler that an adapter replaces. */
static const char *const UNUSED[] = {"cls.*", "pooler.*", NULL};

static const TokenizerDefault TOKENIZER_DEFAULTS[] = {BERT_TOKENS("Bert"), {NULL}};

const Family BERT = {
    "bert",
    "BertForSequenceClassification",
    .read = read_bert,
    .build = build,
    .computes_alike = bert_computes_alike,
    .presets = PRESETS,
    .prefix = "bert.",
    .embeddings = "bert.embeddings.word_embeddings",
    .head = "classifier",
    .pooler = "bert.pooler.dense",
    .spellings = BERT_SPELLINGS,
    .unused = UNUSED,
    .tokenizer_class = "BertTokenizer",
    .tokenizer_defaults = TOKENIZER_DEFAULTS,
};
