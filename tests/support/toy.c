#include "tests/support/toy.h"

#include <stdlib.h>

#include "engine/base/random.h"
#include "kernels/cpu/device.h"
#include "tests/support/support.h"

static Tensor add_input(Graph *graph, const char *name, Dtype dtype, Extent extent, int64_t cols)
{
    return graph_add_persistent(graph, name, graph_shape(graph, dtype, extent, cols), KIND_ACTIVATIONS,
                                NO_LAYER);
}

Toy toy_create(Dtype dtype)
{
    Graph *graph = graph_create(TOY_TOKENS, TOY_SEQUENCES, TOY_TOKENS);
    Toy toy = {graph, {graph, graph_add_program(graph, "step", NULL), NO_LAYER}, dtype};
    toy.ids = add_input(graph, "ids", DTYPE_I32, EXTENT_TOKENS, 1);
    toy.positions = add_input(graph, "positions", DTYPE_I32, EXTENT_TOKENS, 1);
    toy.keys = add_input(graph, "keys", DTYPE_U64, EXTENT_TOKENS, 1);
    toy.spans = add_input(graph, "spans", DTYPE_I32, EXTENT_SEQUENCES, 2);
    toy.target_rows = add_input(graph, "target_rows", DTYPE_I32, EXTENT_TARGETS, 1);
    toy.target_ids = add_input(graph, "target_ids", DTYPE_I32, EXTENT_TARGETS, 1);
    toy.step = add_input(graph, "step", DTYPE_BYTE, EXTENT_FIXED, sizeof(StepScalars));
    toy.loss = add_input(graph, "loss", DTYPE_F32, EXTENT_FIXED, 1);
    toy.device = cpu_device_open(1, cpu_best_simd());
    return toy;
}

void toy_free(Toy *toy)
{
    executor_close(toy->executor);
    plan_free(&toy->plan);
    graph_free(toy->graph);
    toy->device->table->close(toy->device);
}

Tensor toy_parameter(Toy *toy, const char *name, int64_t rows, int64_t cols, ToyTraining training)
{
    char *full_name = text_format("%s.weight", name);
    Tensor weight = graph_add_persistent(toy->graph, full_name, fixed_shape(toy->dtype, rows, cols),
                                         KIND_WEIGHTS, NO_LAYER);
    free(full_name);
    if (training == TOY_TRAINED) {
        Tensor gradient = graph_add_companion(toy->graph, weight, "gradient", DTYPE_F32, KIND_GRADIENTS);
        graph_tensor(toy->graph, weight)->gradient = gradient;
    }
    return weight;
}

Tensor toy_embed(Toy *toy, const char *name, Tensor table)
{
    return APPEND(&toy->at, OP_GATHER, name, NULL, toy->ids, NEW_TENSOR, table);
}

Tensor toy_norm(Toy *toy, const char *name, Tensor x, ToyTraining training)
{
    Tensor weight = toy_parameter(toy, name, 1, graph_tensor(toy->graph, x)->shape.cols, training);
    return APPEND(&toy->at, OP_NORM, name, &(Attrs){.norm = {1e-5f}}, x, NEW_TENSOR, weight, NO_TENSOR);
}

Tensor toy_project(Toy *toy, const char *name, Tensor x, Tensor weight)
{
    Tensor slots[LINEAR_PARTS + PART_SLOTS] = {x, NEW_TENSOR, [LINEAR_PARTS + PART_WEIGHT] = weight};
    return append_node(&toy->at, OP_LINEAR, name, NULL, slots, COUNT_OF(slots))->operands[Y].tensor;
}

Tensor toy_linear(Toy *toy, const char *name, Tensor x, int64_t out, ToyTraining training)
{
    int64_t in = graph_tensor(toy->graph, x)->shape.cols;
    return toy_project(toy, name, x, toy_parameter(toy, name, out, in, training));
}

void toy_loss(Toy *toy, Tensor x, Tensor table)
{
    Tensor slots[HEAD_LOSS_PART + PART_SLOTS] = {
        x, toy->loss, toy->target_rows, toy->target_ids, NO_TENSOR, toy->step, table};
    append_node(&toy->at, OP_HEAD_LOSS, "head", NULL, slots, COUNT_OF(slots));
}

Tensor toy_copy(Toy *toy, const char *name, Tensor x, Tensor y, Ticket ticket)
{
    return APPEND(&toy->at, OP_COPY, name, &(Attrs){.ticket = ticket}, x, y);
}

void toy_wait(Toy *toy, Ticket ticket)
{
    append_bare_node(&toy->at, OP_WAIT, "wait", &(Attrs){.ticket = ticket}, 0);
}

/* Appends a node whose operands from `first_slice` on are slices: each a whole tensor as one row. */
static void append_sliced(const Cursor *at, Op op, const Attrs *attrs, const Tensor *slots, int count,
                          int first_slice)
{
    Node *node = append_node(at, op, op_info(op)->name, attrs, slots, count);
    for (int slot = first_slice; slot < count; slot++)
        node->operands[slot].count = shape_elements(graph_tensor(at->graph, slots[slot])->shape);
}

void toy_update(Toy *toy, Program *program)
{
    Graph *graph = toy->graph;
    Cursor at = {graph, program, NO_LAYER};
    Tensor total =
        graph_add_transient(graph, "total", fixed_shape(DTYPE_F32, 1, 1), KIND_ACTIVATIONS, NO_LAYER);
    ARRAY(Tensor) norm = {0}, update = {0};
    ARRAY_PUSH(&norm, total);
    ARRAY_PUSH(&update, toy->step);
    ARRAY_PUSH(&update, total);
    ARRAY_PUSH(&update, NO_TENSOR); /* origins */
    for (Tensor weight = 1; weight < total; weight++) {
        Tensor gradient = graph_tensor(graph, weight)->gradient;
        if (gradient == NO_TENSOR)
            continue;
        Tensor slice[UPDATE_SLOTS] = {[UPDATE_WEIGHT] = weight, [UPDATE_GRADIENT] = gradient};
        slice[UPDATE_MEAN] = graph_add_companion(graph, weight, "mean", DTYPE_F32, KIND_OPTIMIZER);
        slice[UPDATE_VARIANCE] = graph_add_companion(graph, weight, "variance", DTYPE_F32, KIND_OPTIMIZER);
        ARRAY_PUSH(&norm, gradient);
        for (int slot = 0; slot < UPDATE_SLOTS; slot++)
            ARRAY_PUSH(&update, slice[slot]);
    }
    Attrs attrs = {.update = {0.9, 0.999, 1e-8f, 0.01f, 1}};
    append_sliced(&at, OP_SQUARED_NORM, NULL, norm.items, (int)norm.count, SQUARED_NORM_SLICES);
    append_sliced(&at, OP_UPDATE, &attrs, update.items, (int)update.count, UPDATE_SLICES);
    free(norm.items);
    free(update.items);
}

Tensor toy_find(const Toy *toy, const char *name)
{
    for (Tensor t = 1; t < toy->graph->tensors.count; t++)
        if (text_equal(graph_tensor(toy->graph, t)->name, name))
            return t;
    return NO_TENSOR;
}

Status toy_plan(Toy *toy, Reuse reuse)
{
    return plan_create(toy->graph, &toy->device->target, reuse, &toy->plan);
}

static void fill_parameter(Toy *toy, Tensor parameter)
{
    Shape shape = graph_tensor(toy->graph, parameter)->shape;
    Matrix values = matrix_zeros(shape.dtype, shape.rows, shape.cols);
    void *bytes = host_zeroed(shape_bytes(shape), 1);
    matrix_randomise(values, random_fold(0, parameter), 0,
                     shape.rows == 1 ? 1.5 : sqrt(3.0 / (double)shape.cols));
    matrix_store(values, bytes);
    executor_upload(toy->executor, parameter, 0, shape_elements(shape), bytes);
    matrix_free(values);
    free(bytes);
}

void toy_start(Toy *toy, Reuse reuse)
{
    assert_ok(toy_plan(toy, reuse));
    assert_ok(executor_open(&toy->plan, toy->device, ".", &toy->executor));
    for (Tensor t = 1; t < toy->graph->tensors.count; t++)
        if (graph_tensor(toy->graph, t)->kind == KIND_WEIGHTS)
            fill_parameter(toy, t);
}

Run toy_batch(Toy *toy, uint64_t seed, int32_t tokens)
{
    enum { LENGTH = TOY_TOKENS / TOY_SEQUENCES };
    int32_t ids[TOY_TOKENS], positions[TOY_TOKENS], rows[TOY_TOKENS], next_ids[TOY_TOKENS];
    int32_t spans[TOY_SEQUENCES][2], sequences = (int32_t)divide_up(tokens, LENGTH), targets = 0;
    uint64_t keys[TOY_TOKENS];
    for (int32_t i = 0; i < tokens; i++) {
        keys[i] = random_fold(seed, i) >> 11 << 11; /* a double holds it */
        ids[i] = (int32_t)(random_bits(keys[i], 0) % TOY_WORDS);
        positions[i] = i % LENGTH;
        if (i % 3 != 1) {
            rows[targets] = i;
            next_ids[targets++] = (int32_t)(random_bits(keys[i], 1) % TOY_WORDS);
        }
    }
    for (int32_t s = 0; s < sequences; s++) {
        spans[s][0] = s * LENGTH;
        spans[s][1] = MIN(tokens, (s + 1) * LENGTH);
    }
    StepScalars step = {.loss_weight = 0.1f, .learning_rate = 0.01f, .step = 1, .loss_scale = 1};
    executor_upload(toy->executor, toy->ids, 0, tokens, ids);
    executor_upload(toy->executor, toy->positions, 0, tokens, positions);
    executor_upload(toy->executor, toy->keys, 0, tokens, keys);
    executor_upload(toy->executor, toy->spans, 0, 2 * sequences, spans);
    executor_upload(toy->executor, toy->target_rows, 0, targets, rows);
    executor_upload(toy->executor, toy->target_ids, 0, targets, next_ids);
    executor_upload(toy->executor, toy->step, 0, sizeof step, &step);
    return (Run){{[EXTENT_TOKENS] = tokens, [EXTENT_SEQUENCES] = sequences, [EXTENT_TARGETS] = targets}};
}

Matrix toy_download(const Toy *toy, Tensor tensor)
{
    Shape shape = graph_tensor(toy->graph, tensor)->shape;
    Matrix values = matrix_zeros(shape.dtype, shape.rows, shape.cols);
    void *bytes = host_zeroed(shape_bytes(shape), 1);
    assert_ok(executor_download(toy->executor, tensor, 0, shape_elements(shape), bytes));
    matrix_load(values, bytes);
    free(bytes);
    return values;
}

static uint64_t persistent_digest(const Toy *toy)
{
    uint64_t digest = 0;
    for (Tensor t = 1; t < toy->graph->tensors.count; t++) {
        if (!graph_tensor(toy->graph, t)->persistent)
            continue;
        Matrix m = toy_download(toy, t);
        for (int64_t i = 0; i < m.rows * m.cols; i++) {
            assert_true(isfinite(m.data[i]));
            digest = random_fold(digest, float_bits((float)m.data[i]));
        }
        matrix_free(m);
    }
    return digest;
}

uint64_t toy_step_digest(Toy *toy, void (*after_node)(void *toy, const Program *program, int node))
{
    static const int32_t tokens[] = {TOY_TOKENS, 0, 13};
    for (int i = 0; i < COUNT_OF(tokens); i++) {
        Run run = toy_batch(toy, i, tokens[i]);
        run.accumulate = i > 0;
        run.after_node = after_node;
        run.context = toy;
        executor_run(toy->executor, &toy->graph->programs[i == COUNT_OF(tokens) - 1], &run);
    }
    return persistent_digest(toy);
}
