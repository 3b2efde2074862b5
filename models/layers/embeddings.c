/* Embeddings, and what an adapter does to those of tokens.
 *
 * The rows of the embeddings and of the head that an adapter replaces are a small parameter of their own. The
 * frozen table gets zeros in their place, so adding a row replaces it. The embeddings add a second lookup.
 * The head takes them as LoRA's A, with a fixed B that has a single one in each column. So tables may be
 * sharded or offloaded, and a step writes nothing into them. */
#include <stdlib.h>

#include "models/layers/shared.h"

static void offload_if_asked(Builder *b, Tensor table)
{
    TensorInfo *info = graph_tensor(b->at.graph, table);
    if (b->model->recipe.host_embeddings && info->gradient == NO_TENSOR)
        info->kind = KIND_HOST;
}

Tensor embedding(Builder *b, const char *name, Input ids, Embedding how)
{
    Tensor table = declare_parameter(b, scoped(b, name, how.bare ? "" : ".weight"), how.bare ? 3 : 2,
                                     how.rows, how.width, backbone_style(how.deviation).weight);
    if (how.offloads)
        offload_if_asked(b, table);
    return NODE(b, OP_GATHER, name, &(Attrs){.gather = how.padding}, model_input(b, ids), NEW_TENSOR, table);
}

Tensor declare_table(Builder *b, TokenTable table, const char *name, Embedding how)
{
    const Lora *lora = b->model->recipe.lora;
    const StoredTensor *whole = lora ? lora->tables[table].whole : NULL;
    Parameter facts = backbone_style(how.deviation).weight;
    if (whole) {
        facts.role = lora->tables[table].trained ? ROLE_HEAD : ROLE_BACKBONE;
        facts.source = FROM_ADAPTER;
        facts.adapter = true;
    }
    return declare_parameter(b, whole ? name_format("%s", whole->name) : scoped(b, name, ".weight"), 2,
                             how.rows, how.width, facts);
}

Tensor declare_token_rows(Builder *b, TokenTable table, Embedding how)
{
    Model *model = b->model;
    const Config *c = model->config;
    const Lora *lora = model->recipe.lora;
    TokenTable owner = table_owning_rows(c, table);
    int64_t count = lora ? lora->tables[owner].tokens.count : 0;
    if (count == 0)
        return NO_TENSOR;
    Parameter facts = {.init = {INIT_NORMAL, how.deviation},
                       .role = ROLE_TOKENS,
                       .source = lora->rows == ROWS_READ ? FROM_ADAPTER : FROM_NOWHERE,
                       .adapter = true,
                       .reserved = lora->rows == ROWS_RESERVED};
    Tensor rows = owner == table ? declare_parameter(b, table_rows_name(c, table), 2, count, how.width, facts)
                                 : model->token_rows[TABLE_EMBEDDINGS];
    graph_tensor(model->graph, rows)->rate_factor = lora->tables[owner].rate_factor;
    Shape shape = table == TABLE_HEAD ? fixed_shape(model->recipe.dtype, how.rows, count)
                                      : fixed_shape(DTYPE_I32, how.rows, 1);
    if (b->declaring)
        model->token_places[table] =
            graph_add_persistent(model->graph, name_format("%s.places", table_module(c, table)).text, shape,
                                 KIND_WEIGHTS, NO_LAYER);
    return model->token_rows[table] = rows;
}

static Tensor look_up_tokens(Builder *b, Name name, Tensor table, Tensor places, Embedding how)
{
    Attrs attrs = {.gather = how.padding};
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
static Tensor adapt_embedding(Builder *b, const char *name, Tensor x, Embedding how)
{
    const Lora *lora = b->model->recipe.lora;
    Module module = {scoped(b, name, ""), scoped(b, name, ""), .embedding = true};
    if (b->declaring)
        ARRAY_PUSH(&b->model->modules, module);
    if (!lora || !lora_adapts(lora, &module))
        return x;
    Parameter facts = {.role = ROLE_LORA, .source = FROM_ADAPTER, .adapter = true, .transposed = true};
    Tensor down = declare_parameter(b, lora_tensor_name(lora, &module, "A"), 2, how.rows, lora->rank, facts);
    Tensor up = lora_matrix(b, &module, "B", how.width, lora->rank, (Init){INIT_NORMAL, 1}, 0);
    Tensor term = look_up_tokens(b, name_format("%s.lora_A", name), down, NO_TENSOR, how);
    const Tensor factors[] = {scale_matrix(b, lora), up};
    for (int i = 0; i < COUNT_OF(factors); i++)
        term = NODE(b, OP_LINEAR, name_format("%s.lora_%s", name, i ? "B" : "scale").text, NULL, term,
                    NEW_TENSOR, NO_TENSOR, NO_TENSOR, factors[i], NO_TENSOR, NO_TENSOR, NO_TENSOR);
    return add(b, name_format("%s.adapted", name).text, x, term);
}

Tensor token_embedding(Builder *b, const char *name, Embedding how)
{
    Model *model = b->model;
    model->embeddings = declare_table(b, TABLE_EMBEDDINGS, name, how);
    if (!model->config->tied)
        offload_if_asked(b, model->embeddings);
    Tensor x = look_up_tokens(b, name_format("%s", name), model->embeddings, NO_TENSOR, how);
    Tensor rows = declare_token_rows(b, TABLE_EMBEDDINGS, how);
    if (rows == NO_TENSOR)
        return adapt_embedding(b, name, x, how);
    rows = look_up_tokens(b, name_format("%s.rows", name), rows, model->token_places[TABLE_EMBEDDINGS], how);
    return add(b, name_format("%s.with_rows", name).text, x, rows);
}
