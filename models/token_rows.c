#include "models/token_rows.h"

#include <stdlib.h>

#include "models/slices.h"

/* The table whose rows these are. */
static TokenTable owner_of(const Model *model, TokenTable table)
{
    return model->config->tied ? TABLE_EMBEDDINGS : table;
}

static const TokenIds *tokens_of(const Model *model, TokenTable table)
{
    return &model->recipe.lora->tables[owner_of(model, table)].tokens;
}

Tensor declare_token_rows(Builder *b, TokenTable table)
{
    Model *model = b->model;
    const Config *c = model->config;
    const Lora *lora = model->recipe.lora;
    int64_t count = lora ? tokens_of(model, table)->count : 0;
    if (count == 0)
        return NO_TENSOR;
    Parameter facts = {.init = {INIT_NORMAL, c->init_deviation},
                       .role = ROLE_TOKENS,
                       .source = lora->rows == ROWS_READ ? FROM_ADAPTER : FROM_NOWHERE,
                       .adapter = true};
    Tensor rows = owner_of(model, table) == table
                      ? declare_parameter(b, table_rows_name(c, table), 2, count, c->hidden, facts)
                      : model->token_rows[TABLE_EMBEDDINGS];
    graph_tensor(model->graph, rows)->rate_factor = lora->tables[owner_of(model, table)].rate_factor;
    Shape shape = table == TABLE_HEAD ? fixed_shape(model->recipe.dtype, c->vocabulary, count)
                                      : fixed_shape(DTYPE_I32, c->vocabulary, 1);
    if (b->declaring)
        model->token_places[table] =
            graph_add_persistent(model->graph, name_format("%s.places", table_module(c, table)).text, shape,
                                 KIND_WEIGHTS, NO_LAYER);
    return model->token_rows[table] = rows;
}

/* `row` is a slice of one row. */
static void upload_row(const Model *model, Executor *executor, Tensor tensor, int64_t index, const Slice *row)
{
    const TensorInfo *info = graph_tensor(model->graph, tensor);
    dtype_from_floats(row->coded, info->shape.dtype, row->values, row->cols);
    executor_upload(executor, tensor, index * row->cols, row->cols, row->coded);
    if (info->master != NO_TENSOR)
        executor_upload(executor, info->master, index * row->cols, row->cols, row->values);
}

static Status move_rows(const Model *model, TokenTable table, Executor *executor, const WeightFiles *base)
{
    const TokenIds *tokens = tokens_of(model, table);
    const AdaptedTable *own = &model->recipe.lora->tables[table];
    const Parameter *frozen = model_table(model, table);
    int64_t width = model->config->hidden;
    float *room = host_zeroed(2 * width, sizeof *room);
    Status status = STATUS_OK;
    for (int64_t i = 0; status == STATUS_OK && i < tokens->count; i++) {
        Slice row = {tokens->items[i], 1, width, room, room + width};
        if (base && model->recipe.lora->rows != ROWS_READ) {
            row.first_row = own->starts.count ? own->starts.items[i] : row.first_row;
            status = slice_read(frozen, weights_find_source(model, frozen, base), &row);
            upload_row(model, executor, model->token_rows[table], i, &row);
        }
        memset(row.values, 0, width * sizeof *room);
        upload_row(model, executor, frozen->tensor, tokens->items[i], &row);
    }
    free(room);
    return status;
}

/* The embeddings get GATHER_PLACES, and the head its B. */
static void upload_places(const Model *model, TokenTable table, Executor *executor)
{
    const TokenIds *tokens = tokens_of(model, table);
    float one;
    dtype_from_floats(&one, model->recipe.dtype, &(float){1}, 1);
    for (int32_t i = 0; i < tokens->count; i++) {
        if (table == TABLE_HEAD)
            executor_upload(executor, model->token_places[table], tokens->items[i] * tokens->count + i, 1,
                            &one);
        else
            executor_upload(executor, model->token_places[table], tokens->items[i], 1, &(int32_t){i + 1});
    }
}

Status token_rows_load(const Model *model, Executor *executor, const WeightFiles *base)
{
    for (TokenTable table = 0; table < TABLE_COUNT; table++) {
        if (model->token_rows[table] == NO_TENSOR)
            continue;
        upload_places(model, table, executor);
        if (owner_of(model, table) == table)
            TRY(move_rows(model, table, executor, base));
    }
    return STATUS_OK;
}
