#include "models/model.h"

#include <stdlib.h>

#include "models/layers.h"

Model model_create(Graph *graph, const Config *config, Recipe recipe)
{
    return (Model){.graph = graph, .config = config, .recipe = recipe};
}

void model_free(Model *model)
{
    free(model->modules.items);
    free(model->parameters.items);
    *model = (Model){0};
}

Program *model_add_program(Model *model, const char *name, Pass pass)
{
    Program *program = graph_add_program(model->graph, name, NULL);
    Builder b = {.at = {model->graph, program, NO_LAYER}, .model = model, .pass = pass};
    b.declaring = model->parameters.count == 0;
    model->config->family->build(&b, model->config);
    return program;
}

const Parameter *model_table(const Model *model, TokenTable table)
{
    for (int64_t i = 0; i < model->parameters.count; i++)
        if (model->parameters.items[i].tensor == (table == TABLE_HEAD ? model->head : model->embeddings))
            return &model->parameters.items[i];
    return NULL;
}

Status model_check_adapter(const Model *model)
{
    const Lora *lora = model->recipe.lora;
    if (lora && model->recipe.train)
        TRY(tables_check_trainable(lora));
    return lora ? lora_check(lora, model->modules) : STATUS_OK;
}

/* The modules that an adapter holds whole, by PEFT's rule that a name ends with one of these. */
static json_t *whole_modules(const Model *model)
{
    const Family *family = model->config->family;
    bool has_table = model->recipe.lora->tables[TABLE_EMBEDDINGS].trained;
    return json_pack("[s, s*, s*]", family->head, holds_pooler_whole(model) ? family->pooler : NULL,
                     has_table ? table_module(model->config, TABLE_EMBEDDINGS) : NULL);
}

json_t *model_adapter_config(const Model *model, const char *base, const char *revision)
{
    static const char *const task_types[] = {
        [TASK_LANGUAGE] = "CAUSAL_LM", [TASK_TEXT_CLASSES] = "SEQ_CLS", [TASK_IMAGE_CLASSES] = NULL};
    bool transposed = false;
    for (int64_t i = 0; i < model->parameters.count; i++)
        transposed |= model->parameters.items[i].transposed && !model->parameters.items[i].adapter;
    json_t *config = lora_config_json(model->recipe.lora, model->modules,
                                      task_types[config_task(model->config)], transposed, base, revision);
    json_t *rows = table_rows_json(model->recipe.lora, model->config);
    if (rows)
        json_object_set_new(config, "trainable_token_indices", rows);
    if (config_classifies(model->config))
        json_object_set_new(config, "modules_to_save", whole_modules(model));
    return config;
}

int64_t model_parameter_count(const Model *model)
{
    int64_t count = 0;
    for (int64_t i = 0; i < model->parameters.count; i++)
        if (model->parameters.items[i].role == ROLE_BACKBONE || model->parameters.items[i].role == ROLE_HEAD)
            count += shape_elements(graph_tensor(model->graph, model->parameters.items[i].tensor)->shape);
    return count;
}

int64_t model_trainable_count(const Model *model)
{
    int64_t count = 0;
    for (int64_t i = 0; i < model->parameters.count; i++) {
        const TensorInfo *info = graph_tensor(model->graph, model->parameters.items[i].tensor);
        bool reserved =
            model->parameters.items[i].role == ROLE_TOKENS && model->recipe.lora->rows == ROWS_RESERVED;
        count += info->gradient != NO_TENSOR && !reserved ? shape_elements(info->shape) : 0;
    }
    return count;
}
