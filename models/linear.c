/* The layers that can be quantised or take an adapter: those that multiply by a matrix, and the embeddings.
 */
#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "models/layers.h"
#include "models/token_rows.h"

#define LINEAR_MAX_SLOTS (LINEAR_PARTS + LINEAR_MAX_PARTS * PART_SLOTS)

/* How the parts of one node are declared. */
typedef struct {
    Parameter weight; /* but for what each Projection says */
    Init bias;
    bool usual_target; /* of an adapter */
    bool quantisable;
} Style;

static Style backbone_style(const Builder *b)
{
    Init init = {INIT_NORMAL, b->model->config->init_deviation};
    return (Style){{.init = init}, .usual_target = true, .quantisable = true};
}

/* Under LoRA such a module moves into the adapter, which starts with the base's if it has none of its own. */
static Style whole_style(const Builder *b, const char *module, bool is_new)
{
    const Lora *lora = b->model->recipe.lora;
    Style style = {backbone_style(b).weight};
    style.weight.role = ROLE_HEAD;
    style.weight.adapter = lora != NULL;
    style.weight.source = is_new                                    ? FROM_NOWHERE
                          : lora && lora_whole_weight(lora, module) ? FROM_ADAPTER
                                                                    : FROM_BASE;
    return style;
}

static Name name_of(const Builder *b, Projection of, const char *suffix, Style style)
{
    return name_format("%s%s", style.weight.adapter ? ADAPTER_PREFIX : "", scoped(b, of.name, suffix).text);
}

static Tensor weight_of(Builder *b, Projection of, int64_t in, Style style)
{
    Parameter facts = style.weight;
    facts.init.scale *= of.init_scale > 0 ? of.init_scale : 1.0f;
    facts.transposed = of.transposed;
    Tensor weight =
        declare_parameter(b, name_of(b, of, ".weight", style), facts.kernel ? 4 : 2, of.width, in, facts);
    if (style.quantisable && b->model->recipe.quantised != DTYPE_NONE)
        graph_tensor(b->at.graph, weight)->shape.dtype = b->model->recipe.quantised;
    return weight;
}

static Tensor bias_of(Builder *b, Projection of, Style style)
{
    Parameter facts = style.weight;
    facts.init = style.bias;
    facts.kernel = 0;
    return declare_parameter(b, name_of(b, of, ".bias", style), 1, 1, of.width, facts);
}

static Module module_of(const Builder *b, Projection of, Style style)
{
    Name in_files = scoped(b, of.name, "");
    return (Module){name_respelled(b->model->config->family, in_files.text), in_files, style.usual_target,
                    style.weight.kernel > 0};
}

static Tensor adapter_matrix(Builder *b, const Module *module, const char *half, int64_t rows, int64_t cols,
                             Init init, int32_t kernel)
{
    Parameter facts = {
        .init = init, .role = ROLE_LORA, .source = FROM_ADAPTER, .adapter = true, .kernel = kernel};
    return declare_parameter(b, lora_tensor_name(b->model->recipe.lora, module, half), kernel ? 4 : 2, rows,
                             cols, facts);
}

/* Gives each of a linear op's `parts` the adapter that the recipe has for it; returns whether any got one. As
 * in PEFT, a convolution's A has its kernel, and B one of a single pixel. */
static bool adapt(Builder *b, const Projection *parts, int count, Style style, Tensor *slots,
                  LinearAttrs *attrs)
{
    const Lora *lora = b->model->recipe.lora;
    Module modules[LINEAR_MAX_PARTS];
    bool adapted = false;
    for (int p = 0; p < count; p++) {
        Tensor *part = slots + p * PART_SLOTS;
        modules[p] = module_of(b, parts[p], style);
        if (b->declaring)
            ARRAY_PUSH(&b->model->modules, modules[p]);
        if (!lora || !lora_adapts(lora, &modules[p]))
            continue;
        int64_t in = width_of(b, part[PART_WEIGHT]);
        part[PART_DOWN] = adapter_matrix(b, &modules[p], "A", lora->rank, in,
                                         (Init){INIT_UNIFORM, 1.0f / sqrtf((float)in)}, style.weight.kernel);
        attrs->sites[p] = site_of(b, parts[p].name);
        adapted = true;
    }
    if (!adapted)
        return false;
    for (int p = 0; p < count; p++) {
        Tensor *part = slots + p * PART_SLOTS;
        if (part[PART_DOWN] != NO_TENSOR)
            part[PART_UP] = adapter_matrix(b, &modules[p], "B", parts[p].width, lora->rank,
                                           (Init){INIT_CONSTANT, 0}, MIN(style.weight.kernel, 1));
    }
    attrs->lora_scale = lora_scale(lora);
    attrs->lora_dropout = style.weight.kernel ? 0 : training_rate(b, (float)lora->dropout);
    return true;
}

/* An OP_LINEAR or OP_CONVOLUTION, as yet without its parts. */
typedef struct {
    Op op;
    const char *name;
    Tensor x, y;
    Attrs attrs;
} Product;

/* Parameters lie in the order in which they are declared. With the weights, the biases and each half of the
 * adapters end to end, a back end can take the parts in one product. */
static Tensor multiply(Builder *b, Product product, const Projection *parts, int count, Style style)
{
    assert(count <= LINEAR_MAX_PARTS);
    Tensor slots[LINEAR_MAX_SLOTS] = {[X] = product.x, [Y] = product.y}, *of_parts = slots + LINEAR_PARTS;
    int64_t side = MAX(style.weight.kernel, 1), in = side * side * width_of(b, product.x);
    for (int p = 0; p < count; p++)
        of_parts[p * PART_SLOTS + PART_WEIGHT] = weight_of(b, parts[p], in, style);
    for (int p = 0; p < count; p++)
        if (parts[p].bias)
            of_parts[p * PART_SLOTS + PART_BIAS] = bias_of(b, parts[p], style);
    if (style.weight.role != ROLE_HEAD && adapt(b, parts, count, style, of_parts, &product.attrs.linear))
        slots[LINEAR_LOW] = NEW_TENSOR;
    slots[LINEAR_KEYS] = keys_for(b, product.x, product.attrs.linear.lora_dropout);
    Node *node = append_node(&b->at, product.op, scoped(b, product.name, "").text, &product.attrs, slots,
                             LINEAR_PARTS + count * PART_SLOTS);
    return node->operands[Y].tensor;
}

Tensor linear(Builder *b, const char *name, Tensor x, const Projection *parts, int count)
{
    Product product = {OP_LINEAR, name, x, NEW_TENSOR, {.linear = {.fp8 = b->model->recipe.fp8}}};
    return multiply(b, product, parts, count, backbone_style(b));
}

Tensor dense(Builder *b, const char *name, Tensor x, int32_t width)
{
    return LINEAR(b, name, x, {name, width, .bias = true});
}

/* A ResNet has no other layers to adapt, and starts them by Kaiming's rule. A ViT's is its embedding. */
Images convolution(Builder *b, Images x, Convolution how)
{
    Style style = backbone_style(b);
    style.weight.kernel = how.size;
    style.quantisable = x.pixels != b->model->inputs[INPUT_PIXELS];
    style.usual_target = b->model->config->batch_norm;
    if (b->model->config->batch_norm)
        style.weight.init.scale = sqrtf(2.0f / ((float)how.width * (float)(how.size * how.size)));
    Window window = {x.height, x.width, how.size, how.stride, how.padding};
    Product product = {OP_LINEAR, how.name, x.pixels, NEW_TENSOR};
    if (how.size > 1 || how.stride > 1 || how.padding > 0) {
        product.op = OP_CONVOLUTION;
        product.attrs = (Attrs){.convolution = {.window = window}};
    }
    return images_under(window, multiply(b, product, &(Projection){how.name, how.width, how.bias}, 1, style));
}

Tensor pooler(Builder *b, Tensor x)
{
    const Config *c = b->model->config;
    Projection part = {c->family->pooler, c->hidden, .bias = true};
    Style style = holds_pooler_whole(b->model) ? whole_style(b, part.name, c->new_pooler) : backbone_style(b);
    x = multiply(b, (Product){OP_LINEAR, part.name, x, NEW_TENSOR}, &part, 1, style);
    Attrs attrs = {.activation = {ACTIVATION_TANH}};
    return NODE(b, OP_ACTIVATION, "pooled", &attrs, x, NEW_TENSOR);
}

static Tensor loss_of(Model *model)
{
    if (model->loss == NO_TENSOR)
        model->loss = graph_add_persistent(model->graph, "loss", fixed_shape(DTYPE_F32, 1, 1),
                                           KIND_ACTIVATIONS, NO_LAYER);
    return model->loss;
}

static Tensor add_logits(Builder *b, Tensor x, int64_t width)
{
    Model *model = b->model;
    Shape shape = graph_shape(model->graph, DTYPE_F32, graph_tensor(model->graph, x)->shape.extent, width);
    return model->logits = graph_add_persistent(model->graph, "logits", shape, KIND_ACTIVATIONS, NO_LAYER);
}

void class_head(Builder *b, Tensor x)
{
    const Config *c = b->model->config;
    Projection head = {c->family->head, c->classes, .bias = true};
    Style style = whole_style(b, head.name, c->new_head);
    if (c->batch_norm) /* a ResNet leaves it as PyTorch starts it */
        style.weight.init = style.bias = (Init){INIT_UNIFORM, 1.0f / sqrtf((float)width_of(b, x))};
    bool training = b->pass == PASS_TRAIN;
    Product product = {OP_LINEAR,
                       head.name,
                       x,
                       training ? NEW_TENSOR : add_logits(b, x, c->classes),
                       {.linear = {.fp32_result = true}}};
    Tensor logits = multiply(b, product, &head, 1, style);

    Attrs attrs = {.smoothing = training ? b->model->recipe.label_smoothing : 0};
    Tensor loss = loss_of(b->model), ids = model_input(b, INPUT_TARGET_IDS),
           step = model_input(b, INPUT_STEP);
    (void)NODE(b, OP_CLASS_LOSS, "loss", &attrs, logits, loss, ids, step);
}

/* The base's, or the one that the adapter holds in its place. */
static Tensor declare_table(Builder *b, TokenTable table, const char *name)
{
    const Config *c = b->model->config;
    const Lora *lora = b->model->recipe.lora;
    const StoredTensor *whole = lora ? lora->tables[table].whole : NULL;
    Parameter facts = backbone_style(b).weight;
    if (whole) {
        facts.role = lora->tables[table].trained ? ROLE_HEAD : ROLE_BACKBONE;
        facts.source = FROM_ADAPTER;
        facts.adapter = true;
    }
    return declare_parameter(b, whole ? name_format("%s", whole->name) : scoped(b, name, ".weight"), 2,
                             c->vocabulary, c->hidden, facts);
}

static Tensor look_up_tokens(Builder *b, Name name, Tensor table, Tensor places)
{
    Attrs attrs = {.gather = b->model->config->padding};
    Tensor ids = model_input(b, INPUT_IDS);
    return NODE(b, OP_GATHER, name.text, &attrs, ids, NEW_TENSOR, table, places);
}

/* A linear op scales only its own adapters, so the embeddings' multiplies by a diagonal. */
static Tensor scale_matrix(Builder *b, const Lora *lora)
{
    Shape shape = fixed_shape(b->model->recipe.dtype, lora->rank, lora->rank);
    char *elements = host_zeroed(shape_bytes(shape), 1);
    for (int64_t i = 0; i < lora->rank; i++)
        dtype_from_floats(elements + dtype_bytes(shape.dtype, i * (lora->rank + 1)), shape.dtype,
                          &(float){lora_scale(lora)}, 1);
    Tensor matrix = graph_add_constant(b->at.graph, "lora.scale", shape, elements);
    free(elements);
    return matrix;
}

/* x + scale A[id] B^T. As in PEFT, A is the one that starts at zero, and there is no dropout. */
static Tensor adapt_embedding(Builder *b, const char *name, Tensor x)
{
    const Config *c = b->model->config;
    const Lora *lora = b->model->recipe.lora;
    Module module = {scoped(b, name, ""), scoped(b, name, ""), .embedding = true};
    if (b->declaring)
        ARRAY_PUSH(&b->model->modules, module);
    if (!lora || !lora_adapts(lora, &module))
        return x;
    Parameter facts = {.role = ROLE_LORA, .source = FROM_ADAPTER, .adapter = true, .transposed = true};
    Tensor down =
        declare_parameter(b, lora_tensor_name(lora, &module, "A"), 2, c->vocabulary, lora->rank, facts);
    Tensor up = adapter_matrix(b, &module, "B", c->hidden, lora->rank, (Init){INIT_NORMAL, 1}, 0);
    Tensor term = look_up_tokens(b, name_format("%s.lora_A", name), down, NO_TENSOR);
    const Tensor factors[] = {scale_matrix(b, lora), up};
    for (int i = 0; i < COUNT_OF(factors); i++)
        term = NODE(b, OP_LINEAR, name_format("%s.lora_%s", name, i ? "B" : "scale").text, NULL, term,
                    NEW_TENSOR, NO_TENSOR, NO_TENSOR, factors[i], NO_TENSOR, NO_TENSOR, NO_TENSOR);
    return add(b, name_format("%s.adapted", name).text, x, term);
}

Tensor token_embedding(Builder *b, const char *name)
{
    Model *model = b->model;
    model->embeddings = declare_table(b, TABLE_EMBEDDINGS, name);
    TensorInfo *info = graph_tensor(model->graph, model->embeddings);
    if (model->recipe.host_embeddings && info->gradient == NO_TENSOR)
        info->kind = KIND_HOST;
    Tensor x = look_up_tokens(b, name_format("%s", name), model->embeddings, NO_TENSOR);
    Tensor rows = declare_token_rows(b, TABLE_EMBEDDINGS);
    if (rows == NO_TENSOR)
        return adapt_embedding(b, name, x);
    rows = look_up_tokens(b, name_format("%s.rows", name), rows, model->token_places[TABLE_EMBEDDINGS]);
    return add(b, name_format("%s.with_rows", name).text, x, rows);
}

void language_head(Builder *b, const char *name, Tensor x)
{
    Model *model = b->model;
    const Config *c = model->config;
    Projection head = {name, c->vocabulary};
    Style style = {backbone_style(b).weight};
    model->head = c->tied ? model->embeddings : declare_table(b, TABLE_HEAD, name);
    Attrs attrs = {.linear = {.fp32_result = true}};
    Tensor part[PART_SLOTS] = {[PART_WEIGHT] = model->head};
    bool adapted = adapt(b, &head, 1, style, part, &attrs.linear);
    if (declare_token_rows(b, TABLE_HEAD) != NO_TENSOR) {
        part[PART_DOWN] = model->token_rows[TABLE_HEAD];
        part[PART_UP] = model->token_places[TABLE_HEAD];
        attrs.linear.lora_scale = 1;
        adapted = true;
    }
    Tensor rows = model_input(b, INPUT_TARGET_ROWS), keys = keys_for(b, x, attrs.linear.lora_dropout);

    if (b->pass == PASS_GENERATE) {
        Tensor last = target_tokens(b, "last_token", x), logits = add_logits(b, last, c->vocabulary);
        (void)NODE(b, OP_LINEAR, name, &attrs, last, logits, adapted ? NEW_TENSOR : NO_TENSOR, keys,
                   part[PART_WEIGHT], part[PART_BIAS], part[PART_DOWN], part[PART_UP]);
        return;
    }
    Tensor loss = loss_of(model), ids = model_input(b, INPUT_TARGET_IDS), step = model_input(b, INPUT_STEP);
    (void)NODE(b, OP_HEAD_LOSS, name, &attrs, x, loss, rows, ids, keys, step, part[PART_WEIGHT],
               part[PART_BIAS], part[PART_DOWN], part[PART_UP]);
}
