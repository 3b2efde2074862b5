#include "models/builder.h"

#include <assert.h>

#include "engine/base/random.h"

Name scoped(const Builder *b, const char *name, const char *suffix)
{
    return name_in_model(b->model->config, name_format("%s%s%s", b->scope.text, name, suffix).text);
}

void enter_scope(Builder *b, int layer, const char *scope)
{
    b->at.layer = layer;
    b->scope = name_format("%s", scope);
}

void enter_layer(Builder *b, const char *stack, int layer)
{
    enter_scope(b, layer, layer == NO_LAYER ? "" : name_format("%s.%d.", stack, layer).text);
}

static bool is_of_tokens(const Builder *b, Tensor x)
{
    return graph_tensor(b->at.graph, x)->shape.extent == EXTENT_TOKENS;
}

void begin_token_chunks(Builder *b, Tensor x)
{
    b->at.by_chunks = is_of_tokens(b, x);
}

Tensor end_token_chunks(Builder *b, Tensor result)
{
    b->at.by_chunks = false;
    return result;
}

int64_t width_of(const Builder *b, Tensor x)
{
    return graph_tensor(b->at.graph, x)->shape.cols;
}

Tensor model_input(Builder *b, Input which)
{
    static const struct {
        const char *name;
        Dtype dtype;
        Extent extent;
        int cols;
    } inputs[] = {
        [INPUT_IDS] = {"input.ids", DTYPE_I32, EXTENT_TOKENS, 1},
        [INPUT_POSITIONS] = {"input.positions", DTYPE_I32, EXTENT_TOKENS, 1},
        [INPUT_KEYS] = {"input.random_keys", DTYPE_U64, EXTENT_TOKENS, 1},
        [INPUT_SPANS] = {"input.spans", DTYPE_I32, EXTENT_SEQUENCES, 2},
        [INPUT_CACHED_SPANS] = {"input.cached_spans", DTYPE_I32, EXTENT_SEQUENCES, CACHED_SPAN_COLS},
        [INPUT_TARGET_ROWS] = {"input.target_rows", DTYPE_I32, EXTENT_TARGETS, 1},
        [INPUT_TARGET_IDS] = {"input.target_ids", DTYPE_I32, EXTENT_TARGETS, 1},
        [INPUT_STEP] = {"input.step", DTYPE_BYTE, EXTENT_FIXED, sizeof(StepScalars)},
        [INPUT_TYPES] = {"input.types", DTYPE_I32, EXTENT_TOKENS, 1},
        [INPUT_TARGET_KEYS] = {"input.target_keys", DTYPE_U64, EXTENT_TARGETS, 1},
        [INPUT_PIXELS] = {"input.pixels", .extent = EXTENT_SEQUENCES},
        [INPUT_REFERENCE] = {"input.reference", DTYPE_F32, EXTENT_SEQUENCES, 1},
    };
    Tensor *tensor = &b->model->inputs[which];
    if (*tensor == NO_TENSOR) {
        Shape shape = graph_shape(b->at.graph, inputs[which].dtype, inputs[which].extent, inputs[which].cols);
        if (which == INPUT_PIXELS) {
            const Config *c = b->model->config;
            shape = (Shape){b->model->recipe.dtype, shape.extent,
                            shape.rows * c->image.height * c->image.width, c->image.channels};
        }
        *tensor = graph_add_persistent(b->at.graph, inputs[which].name, shape, KIND_ACTIVATIONS, NO_LAYER);
    }
    return *tensor;
}

Tensor declare_cache(Builder *b, Name name, Dtype dtype, int64_t rows, int64_t cols)
{
    Graph *graph = b->at.graph;
    Shape shape = fixed_shape(dtype, graph->capacity[EXTENT_SEQUENCES] * rows, cols);
    return graph_add_persistent(graph, name.text, shape, KIND_ACTIVATIONS, b->at.layer);
}

static bool is_trained(Recipe recipe, Role role)
{
    if (role == ROLE_BACKBONE)
        return recipe.train && !recipe.lora && !recipe.freeze_backbone;
    return recipe.train && role != ROLE_STATISTIC;
}

bool trains_backbone(const Builder *b)
{
    return b->pass == PASS_TRAIN && is_trained(b->model->recipe, ROLE_BACKBONE);
}

Tensor declare_parameter(Builder *b, Name name, int rank, int64_t rows, int64_t cols, Parameter facts)
{
    Model *model = b->model;
    Graph *graph = model->graph;
    if (!b->declaring) {
        Tensor known = model->parameters.items[b->next_parameter++].tensor;
        assert(text_equal(graph_tensor(graph, known)->name, name.text));
        return known;
    }
    Recipe recipe = model->recipe;
    Shape shape = fixed_shape(facts.role == ROLE_STATISTIC ? DTYPE_F32 : recipe.dtype, rows, cols);
    facts.tensor = graph_add_persistent(graph, name.text, shape, KIND_WEIGHTS, b->at.layer);
    graph_tensor(graph, facts.tensor)->rank = rank;
    graph_tensor(graph, facts.tensor)->matrices = facts.depthwise ? rows
                                                  : rank == 3     ? MAX(facts.experts, 1)
                                                                  : 1;
    if (is_trained(recipe, facts.role)) {
        Tensor gradient =
            graph_add_companion(graph, facts.tensor, "gradient", recipe.gradients, KIND_GRADIENTS);
        graph_tensor(graph, facts.tensor)->gradient = gradient;
    }
    ARRAY_PUSH(&model->parameters, facts);
    return facts.tensor;
}

Tensor declare_vector(Builder *b, const char *name, const char *suffix, int64_t width, float value)
{
    return declare_parameter(b, scoped(b, name, suffix), 1, 1, width,
                             (Parameter){.init = {INIT_CONSTANT, value}});
}

uint64_t site_of(const Builder *b, const char *name)
{
    return random_fold_text(0, scoped(b, name, "").text);
}

float training_rate(const Builder *b, float rate)
{
    return b->pass == PASS_TRAIN ? rate : 0.0f;
}

float dropout_rate(const Builder *b, float rate)
{
    const Config *c = b->model->config;
    return training_rate(b, c->overrides_dropout ? c->dropout : rate);
}

Tensor keys_for(Builder *b, Tensor x, float rate)
{
    return rate > 0 ? model_input(b, is_of_tokens(b, x) ? INPUT_KEYS : INPUT_TARGET_KEYS) : NO_TENSOR;
}
