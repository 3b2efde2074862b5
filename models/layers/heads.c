/* The heads and their losses. */
#include <math.h>

#include "models/layers/shared.h"

/* Under LoRA such a module moves into the adapter, which starts with the base's if it has none of its own. */
static Style whole_style(const Builder *b, const char *module, bool is_new)
{
    const Lora *lora = b->model->recipe.lora;
    Style style = {backbone_style(b->model->config->init_deviation).weight};
    style.weight.role = ROLE_HEAD;
    style.weight.adapter = lora != NULL;
    style.weight.source = is_new                                    ? FROM_NOWHERE
                          : lora && lora_whole_weight(lora, module) ? FROM_ADAPTER
                                                                    : FROM_BASE;
    return style;
}

Tensor pooler(Builder *b, Tensor x, Pooler how)
{
    const Config *c = b->model->config;
    Projection part = {c->family->pooler, c->hidden, how.bias};
    Style style = holds_pooler_whole(b->model) ? whole_style(b, part.name, c->new_pooler)
                                               : backbone_style(c->init_deviation);
    x = append_matmul(b, (Matmul){OP_LINEAR, part.name, x, NEW_TENSOR}, &part, 1, style);
    return activation(b, "pooled", x, how.activation);
}

Tensor pooler_norm(Builder *b, const char *name, Tensor x, float epsilon, bool bias)
{
    const Config *c = b->model->config;
    Parameter facts =
        holds_pooler_whole(b->model) ? whole_style(b, name, c->new_pooler).weight : (Parameter){0};
    Tensor vectors[2] = {NO_TENSOR, NO_TENSOR};
    for (int i = 0; i < 1 + bias; i++) {
        Name whole = name_format("%s%s.%s", facts.adapter ? ADAPTER_PREFIX : "", name, i ? "bias" : "weight");
        facts.init = (Init){INIT_CONSTANT, i ? 0 : 1};
        vectors[i] = declare_parameter(b, whole, 1, 1, c->hidden, facts);
    }
    Attrs attrs = {.norm = {epsilon, .centred = true}};
    return NODE(b, OP_NORM, name, &attrs, x, NEW_TENSOR, vectors[0], vectors[1]);
}

static Tensor loss_of(Model *model, int totals)
{
    if (model->loss == NO_TENSOR)
        model->loss = graph_add_persistent(model->graph, "loss", fixed_shape(DTYPE_F32, 1, totals),
                                           KIND_ACTIVATIONS, NO_LAYER);
    return model->loss;
}

static Tensor add_logits(Builder *b, Tensor x, int64_t width)
{
    Model *model = b->model;
    Shape shape = graph_shape(model->graph, DTYPE_F32, graph_tensor(model->graph, x)->shape.extent, width);
    return model->logits = graph_add_persistent(model->graph, "logits", shape, KIND_ACTIVATIONS, NO_LAYER);
}

void class_head(Builder *b, Tensor features)
{
    const Config *c = b->model->config;
    Projection head = {c->family->head, c->classes, .bias = true};
    Style style = whole_style(b, head.name, c->new_head);
    if (c->family->head_starts_uniform)
        style.weight.init = style.bias = (Init){INIT_UNIFORM, 1.0f / sqrtf((float)width_of(b, features))};
    bool training = b->pass == PASS_TRAIN;
    Matmul matmul = {OP_LINEAR,
                     head.name,
                     features,
                     training ? NEW_TENSOR : add_logits(b, features, c->classes),
                     {.linear = {.fp32_result = true}}};
    Tensor logits = append_matmul(b, matmul, &head, 1, style);

    Attrs attrs = {.smoothing = training ? b->model->recipe.label_smoothing : 0};
    Tensor loss = loss_of(b->model, 1), ids = model_input(b, INPUT_TARGET_IDS),
           step = model_input(b, INPUT_STEP);
    (void)NODE(b, OP_CLASS_LOSS, "loss", &attrs, logits, loss, ids, step);
}

static void cap_logits(Builder *b, Tensor plain, Tensor capped, float cap)
{
    Tensor share =
        activation(b, LM_HEAD ".tanh", scale(b, LM_HEAD ".scaled", plain, 1 / cap), ACTIVATION_TANH);
    (void)NODE(b, OP_SCALE, LM_HEAD ".capped", &(Attrs){.scale = {cap}}, share, capped);
}

/* A language model's head, as an op's operands. */
typedef struct {
    LinearAttrs attrs;
    Tensor part[PART_SLOTS], rows, keys;
    bool adapted;
} Head;

static Head declare_head(Builder *b, Tensor features)
{
    Model *model = b->model;
    const Config *c = model->config;
    Projection projection = {LM_HEAD, c->vocabulary};
    Embedding table = {c->vocabulary, c->hidden, c->init_deviation};
    Style style = {backbone_style(c->init_deviation).weight};
    model->head = c->tied ? model->embeddings : declare_table(b, TABLE_HEAD, LM_HEAD, table);
    Head h = {{.fp32_result = true, .logit_cap = c->logit_cap}, {[PART_WEIGHT] = model->head}};
    h.adapted = add_lora(b, &projection, 1, style, h.part, &h.attrs);
    if (declare_token_rows(b, TABLE_HEAD, table) != NO_TENSOR) {
        h.part[PART_DOWN] = model->token_rows[TABLE_HEAD];
        h.part[PART_UP] = model->token_places[TABLE_HEAD];
        h.attrs.lora_scale = 1;
        h.adapted = true;
    }
    h.rows = model_input(b, INPUT_TARGET_ROWS);
    h.keys = keys_for(b, features, h.attrs.lora_dropout);
    return h;
}

#define PART_OPERANDS(h) (h).part[PART_WEIGHT], (h).part[PART_BIAS], (h).part[PART_DOWN], (h).part[PART_UP]

static void next_token_logits(Builder *b, Tensor features)
{
    const Config *c = b->model->config;
    Head h = declare_head(b, features);
    Tensor last = target_tokens(b, "last_token", features), logits = add_logits(b, last, c->vocabulary);
    Tensor plain =
        NODE(b, OP_LINEAR, LM_HEAD, &(Attrs){.linear = h.attrs}, last, c->logit_cap > 0 ? NEW_TENSOR : logits,
             h.adapted ? NEW_TENSOR : NO_TENSOR, h.keys, PART_OPERANDS(h));
    if (c->logit_cap > 0)
        cap_logits(b, plain, logits, c->logit_cap);
}

void language_head(Builder *b, Tensor features)
{
    if (b->pass == PASS_GENERATE) {
        next_token_logits(b, features);
        return;
    }
    Head h = declare_head(b, features);
    Tensor loss = loss_of(b->model, TOTAL_HITS + 1), ids = model_input(b, INPUT_TARGET_IDS),
           step = model_input(b, INPUT_STEP);
    (void)NODE(b, OP_HEAD_LOSS, LM_HEAD, &(Attrs){.linear = h.attrs}, features, loss, h.rows, ids, h.keys,
               step, PART_OPERANDS(h));
    add_balancing_loss(b, loss);
}

void preference_head(Builder *b, Tensor features)
{
    Model *model = b->model;
    Head h = declare_head(b, features);
    if (model->log_probabilities == NO_TENSOR)
        model->log_probabilities = graph_add_persistent(
            model->graph, "log_probabilities", graph_shape(model->graph, DTYPE_F32, EXTENT_SEQUENCES, 1),
            KIND_ACTIVATIONS, NO_LAYER);
    Tensor loss = loss_of(model, TOTAL_COUNT), ids = model_input(b, INPUT_TARGET_IDS),
           step = model_input(b, INPUT_STEP), spans = model_input(b, INPUT_SPANS),
           reference = model_input(b, INPUT_REFERENCE);
    Attrs attrs = {.preference = {h.attrs, model->recipe.dpo_beta}};
    (void)NODE(b, OP_PREFERENCE_LOSS, LM_HEAD, &attrs, features, loss, h.rows, ids, h.keys, step, spans,
               reference, model->log_probabilities, PART_OPERANDS(h));
    add_balancing_loss(b, loss);
}
