/* RoBERTa: BERT with positions that start after the padding id, and a head of two layers. */
#include "models/families/bert_layers.h"

static Tensor build(Builder *b, const Config *c)
{
    static const BertNames names = BERT_NAMES("roberta.");
    float rate = OWN(const Bert, c)->head_dropout;
    Tensor x = dropout(b, "classifier.dense.dropout", bert_layers(b, c, &names), rate);
    return dropout(b, "classifier.dropout", pooler(b, x, (Pooler){ACTIVATION_TANH, .bias = true}), rate);
}

static void read_roberta(Fields f, Config *c)
{
    read_bert_keys(f, c, 1);
    const json_t *id = json_object_get(f.object, "pad_token_id");
    if (!c->padding.pads || json_integer_value(id) < 0 || c->padding.padding > c->max_positions - 3) {
        fields_refuse(f, "\"pad_token_id\" must be a token's id, with at least two of the "
                         "\"max_position_embeddings\" after it, since positions start there");
        return;
    }
    c->positions_follow_padding = true;
    c->max_positions -= c->padding.padding + 1;
}

static bool computes_alike(const Config *a, const Config *b)
{
    return bert_computes_alike(a, b) && a->padding.padding == b->padding.padding;
}

/* clang-format off */
#define SIZES(hidden, intermediate, layers, heads) \
    "'hidden_size': " #hidden ", 'intermediate_size': " #intermediate ", 'num_hidden_layers': " #layers \
    ", 'num_attention_heads': " #heads ", 'vocab_size': 50265, 'max_position_embeddings': 514" \
    ", 'type_vocab_size': 1, 'layer_norm_eps': 1e-5"
static const Preset PRESETS[] = {
    {"roberta-base", "FacebookAI/roberta-base", SIZES(768, 3072, 12, 12)},
    {"roberta-large", "FacebookAI/roberta-large", SIZES(1024, 4096, 24, 16)},
    {NULL},
};
/* clang-format on */

/* The head of pretraining, a pooler that no classifier reads, and a layer that an adapter replaces. */
static const char *const UNUSED[] = {"lm_head.*", "pooler.*", "classifier.dense.*", NULL};

static const TokenizerDefault TOKENIZER_DEFAULTS[] = {
    {"Roberta", "bos_token", "<s>"},     {"Roberta", "eos_token", "</s>"},
    {"Roberta", "cls_token", "<s>"},     {"Roberta", "sep_token", "</s>"},
    {"Roberta", "unk_token", "<unk>"},   {"Roberta", "pad_token", "<pad>"},
    {"Roberta", "mask_token", "<mask>"}, {NULL},
};

const Family ROBERTA = {
    "roberta",
    "RobertaForSequenceClassification",
    .read = read_roberta,
    .build = build,
    .computes_alike = computes_alike,
    .presets = PRESETS,
    .prefix = "roberta.",
    .embeddings = "roberta.embeddings.word_embeddings",
    .head = "classifier.out_proj",
    .pooler = "classifier.dense",
    .head_with_pooler = "classifier",
    .spellings = BERT_SPELLINGS,
    .unused = UNUSED,
    .tokenizer_class = "RobertaTokenizer",
    .tokenizer_defaults = TOKENIZER_DEFAULTS,
};
