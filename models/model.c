#include "models/model.h"

#include <stdlib.h>

#include "models/builder.h"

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
    Tensor features = model->config->family->build(&b, model->config);
    enter_layer(&b, NULL, NO_LAYER);
    model->recipe.head(&b, features);
    free(b.router_logits.items);
    return program;
}

const Parameter *model_table(const Model *model, TokenTable table)
{
    for (int64_t i = 0; i < model->parameters.count; i++)
        if (model->parameters.items[i].tensor == (table == TABLE_HEAD ? model->head : model->embeddings))
            return &model->parameters.items[i];
    return NULL;
}

int64_t model_parameter_count(const Model *model)
{
    int64_t count = 0;
    for (int64_t i = 0; i < model->parameters.count; i++)
        if (model->parameters.items[i].role == ROLE_BACKBONE || model->parameters.items[i].role == ROLE_HEAD)
            count += shape_elements(graph_tensor(model->graph, model->parameters.items[i].tensor)->shape);
    return count;
}

int64_t model_active_count(const Model *model)
{
    return model_parameter_count(model) - model->idle_parameters;
}

int64_t model_trainable_count(const Model *model)
{
    int64_t count = 0;
    for (int64_t i = 0; i < model->parameters.count; i++) {
        const TensorInfo *info = graph_tensor(model->graph, model->parameters.items[i].tensor);
        count += info->gradient != NO_TENSOR && !model->parameters.items[i].reserved
                     ? shape_elements(info->shape)
                     : 0;
    }
    return count;
}
