/* What the backward pass makes and keeps, and whole graphs' gradients against finite differences. */
#include <math.h>
#include <stdlib.h>

#include "engine/graph.h"
#include "engine/passes/passes.h"
#include "kernels/check/problem.h"
#include "tests/support/near.h"
#include "tests/support/random_graph.h"
#include "tests/support/support.h"

#define GRAPHS 40
#define STEP 1e-6

/* fp32 errors of about 1e-6 an op, grown through some dozens of them. */
#define FP32_TOLERANCE 1e-4

/* The loss of the uploaded batch in double precision, with `parameter` moved along `direction`. */
static double reference_loss(const Toy *toy, const Run *run, Tensor parameter, Matrix direction,
                             double distance)
{
    Matrix *of = host_zeroed(toy->graph->tensors.count, sizeof *of);
    for (Tensor t = 1; t < toy->graph->tensors.count; t++) {
        const TensorInfo *info = graph_tensor(toy->graph, t);
        bool given = info->persistent && t != toy->loss;
        of[t] = given ? toy_download(toy, t)
                      : matrix_zeros(info->shape.dtype, info->shape.rows, info->shape.cols);
        if (info->shape.extent != EXTENT_FIXED)
            of[t].rows = run->counts[info->shape.extent];
    }
    matrix_add_scaled(of[parameter], distance, direction);

    Problem p = {0};
    for (int n = 0; p.op != OP_HEAD_LOSS; n++) {
        const Node *node = toy->at.program->nodes.items[n];
        p = (Problem){node->op, node->attrs, node->slot_count};
        for (int slot = 0; slot < node->slot_count; slot++)
            p.values[slot] = of[node->operands[slot].tensor];
        reference_forward(&p);
    }
    double loss = *of[toy->loss].data;
    for (Tensor t = 1; t < toy->graph->tensors.count; t++)
        matrix_free(of[t]);
    free(of);
    return loss;
}

static Run run_batch(Toy *toy, uint64_t seed, int32_t tokens, bool accumulate)
{
    Run run = toy_batch(toy, seed, tokens);
    run.accumulate = accumulate;
    executor_run(toy->executor, toy->at.program, &run);
    return run;
}

/* Some gradients are zero in truth, such as a key bias's, so errors are measured against the whole. */
static double gradient_norm(const Toy *toy)
{
    double sum = 0;
    for (Tensor t = 1; t < toy->graph->tensors.count; t++) {
        if (graph_tensor(toy->graph, t)->kind != KIND_GRADIENTS)
            continue;
        Matrix gradient = toy_download(toy, t);
        sum += matrix_dot(gradient, gradient);
        matrix_free(gradient);
    }
    return sqrt(sum);
}

/* Runs the toy, checks each trained parameter's gradient along a random direction, and frees the toy. */
static void assert_gradients_and_free(Toy *toy)
{
    toy_start(toy, PLAN_REUSE);
    Run run = run_batch(toy, 1, 21, false);
    double allowed = FP32_TOLERANCE * gradient_norm(toy);
    assert_true(allowed > 0);
    for (Tensor t = 1; t < toy->graph->tensors.count; t++) {
        if (graph_tensor(toy->graph, t)->gradient == NO_TENSOR)
            continue;
        Matrix gradient = toy_download(toy, graph_tensor(toy->graph, t)->gradient),
               direction = matrix_copy(gradient);
        matrix_randomise(direction, t, 0, 1);
        double rise =
            reference_loss(toy, &run, t, direction, STEP) - reference_loss(toy, &run, t, direction, -STEP);
        assert_near(matrix_dot(gradient, direction), rise / (2 * STEP), allowed);
        matrix_free(gradient);
        matrix_free(direction);
    }
    toy_free(toy);
}

static Tensor table(Toy *toy, ToyTraining training)
{
    return toy_parameter(toy, "table", TOY_WORDS, TOY_WIDTH, training);
}

/* Ends the forward pass with a head that shares the table, and differentiates. */
static void finish(Toy *toy, Tensor x)
{
    toy_loss(toy, x, toy_find(toy, "table.weight"));
    append_backward(toy->graph, toy->at.program);
}

/* Whether anything reads the tensor after the loss. */
static bool is_kept(const Toy *toy, const char *name)
{
    assert_int_not_equal(toy_find(toy, name), NO_TENSOR);
    Lifetime *lifetimes = find_lifetimes(toy->graph, toy->at.program);
    bool kept = lifetimes[toy_find(toy, name)].last > lifetimes[toy->loss].first;
    free(lifetimes);
    return kept;
}

static int count_nodes(const Toy *toy, Op op, bool backward)
{
    int count = 0;
    for (int n = 0; n < toy->at.program->nodes.count; n++)
        count += toy->at.program->nodes.items[n]->op == op &&
                 toy->at.program->nodes.items[n]->backward == backward;
    return count;
}

TEST(a_tensor_with_several_readers_gets_the_sum_of_their_gradients)
{
    Toy toy = toy_create(DTYPE_F32);
    Tensor x = toy_embed(&toy, "x", table(&toy, TOY_TRAINED));
    Tensor left = toy_linear(&toy, "left", x, TOY_WIDTH, TOY_TRAINED);
    Tensor right = toy_norm(&toy, "right", x, TOY_TRAINED);
    Tensor twice = APPEND(&toy.at, OP_ADD, "twice", NULL, x, NEW_TENSOR, x);
    Tensor both = APPEND(&toy.at, OP_ADD, "both", NULL, left, NEW_TENSOR, right);
    finish(&toy, APPEND(&toy.at, OP_ADD, "all", NULL, both, NEW_TENSOR, twice));
    assert_int_equal(count_nodes(&toy, OP_ADD, false), 3 + 3); /* x has four readers */
    assert_int_equal(count_nodes(&toy, OP_ADD, true), 0);
    assert_gradients_and_free(&toy);
}

TEST(a_tied_weight_gets_the_sum_of_its_uses)
{
    Toy toy = toy_create(DTYPE_F32);
    Tensor x = toy_embed(&toy, "x", table(&toy, TOY_TRAINED));
    Tensor weight = toy_parameter(&toy, "tied", TOY_WIDTH, TOY_WIDTH, TOY_TRAINED);
    finish(&toy, toy_project(&toy, "second", toy_project(&toy, "first", x, weight), weight));
    assert_gradients_and_free(&toy);
}

TEST(nothing_is_made_or_kept_that_no_trained_parameter_needs)
{
    Toy toy = toy_create(DTYPE_F32);
    Tensor x = toy_embed(&toy, "x", table(&toy, TOY_FROZEN));
    x = toy_linear(&toy, "below", x, TOY_WIDTH, TOY_FROZEN);
    x = toy_linear(&toy, "trained", x, TOY_WIDTH, TOY_TRAINED);
    toy_linear(&toy, "unused", x, TOY_WIDTH, TOY_FROZEN);
    finish(&toy, toy_linear(&toy, "above", x, TOY_WIDTH, TOY_FROZEN));

    assert_int_equal(count_nodes(&toy, OP_GATHER, true), 0);
    assert_int_equal(count_nodes(&toy, OP_LINEAR, true), 2);
    assert_int_equal(toy_find(&toy, "x.gradient"), NO_TENSOR);
    assert_int_equal(toy_find(&toy, "below.gradient"), NO_TENSOR);
    assert_true(is_kept(&toy, "below"));
    assert_false(is_kept(&toy, "x") || is_kept(&toy, "trained") || is_kept(&toy, "above"));
    assert_gradients_and_free(&toy);
}

TEST(a_frozen_model_has_no_backward_pass)
{
    Toy toy = toy_create(DTYPE_F32);
    finish(&toy, toy_norm(&toy, "norm", toy_embed(&toy, "x", table(&toy, TOY_FROZEN)), TOY_FROZEN));
    assert_int_equal(toy.at.program->nodes.count, 3);
    assert_int_equal(toy_find(&toy, "norm.gradient"), NO_TENSOR);
    toy_free(&toy);
}

TEST(cheap_results_are_computed_again_once_and_not_kept)
{
    Toy toy = toy_create(DTYPE_F32);
    Tensor norm = toy_norm(&toy, "norm", toy_embed(&toy, "x", table(&toy, TOY_TRAINED)), TOY_TRAINED);
    Tensor beside = toy_linear(&toy, "beside", norm, TOY_WIDTH, TOY_TRAINED);
    Tensor up = toy_linear(&toy, "up", norm, 2 * TOY_WIDTH, TOY_TRAINED);
    Attrs gated = {.activation = {ACTIVATION_SILU, .gated = true}};
    Tensor down = toy_linear(&toy, "down", APPEND(&toy.at, OP_ACTIVATION, "gate", &gated, up, NEW_TENSOR),
                             TOY_WIDTH, TOY_TRAINED);
    finish(&toy, APPEND(&toy.at, OP_ADD, "sum", NULL, down, NEW_TENSOR, beside));

    assert_true(is_kept(&toy, "x") && is_kept(&toy, "up"));
    assert_false(is_kept(&toy, "norm") || is_kept(&toy, "gate"));
    assert_int_equal(count_nodes(&toy, OP_NORM, false), 2);
    assert_int_equal(count_nodes(&toy, OP_ACTIVATION, false), 2);
    assert_int_equal(count_nodes(&toy, OP_LINEAR, false), 3);
    assert_gradients_and_free(&toy);
}

/* The tensor, the loss or a gradient, after two batches that accumulate and after each alone. */
static void assert_accumulates(Toy *toy, Tensor tensor)
{
    run_batch(toy, 1, TOY_TOKENS, false);
    Matrix first = toy_download(toy, tensor);
    run_batch(toy, 2, 13, true);
    Matrix error = toy_download(toy, tensor);
    run_batch(toy, 2, 13, false);
    Matrix second = toy_download(toy, tensor);
    assert_true(matrix_largest(first) > 0 && matrix_largest(second) > 0);
    matrix_add_scaled(error, -1, first);
    matrix_add_scaled(error, -1, second);
    assert_near(sqrt(matrix_dot(error, error)), 0, FP32_TOLERANCE * matrix_largest(first));
    matrix_free(first);
    matrix_free(second);
    matrix_free(error);
}

TEST(the_accumulation_flag_chooses_between_adding_and_overwriting)
{
    Toy toy = toy_create(DTYPE_F32);
    Tensor x = toy_norm(&toy, "norm", toy_embed(&toy, "x", table(&toy, TOY_TRAINED)), TOY_TRAINED);
    finish(&toy, toy_linear(&toy, "linear", x, TOY_WIDTH, TOY_TRAINED));
    toy_start(&toy, PLAN_REUSE);
    assert_accumulates(&toy, toy.loss);
    assert_accumulates(&toy, toy_find(&toy, "table.weight.gradient"));
    assert_accumulates(&toy, toy_find(&toy, "norm.weight.gradient"));
    assert_accumulates(&toy, toy_find(&toy, "linear.weight.gradient"));

    run_batch(&toy, 3, 0, false);
    assert_near(gradient_norm(&toy), 0, 0);
    toy_free(&toy);
}

TEST(random_graphs_match_finite_differences)
{
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        Toy toy = random_graph(seed, DTYPE_F32, WITHOUT_COPIES);
        assert_gradients_and_free(&toy);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tensor_with_several_readers_gets_the_sum_of_their_gradients),
        cmocka_unit_test(a_tied_weight_gets_the_sum_of_its_uses),
        cmocka_unit_test(nothing_is_made_or_kept_that_no_trained_parameter_needs),
        cmocka_unit_test(a_frozen_model_has_no_backward_pass),
        cmocka_unit_test(cheap_results_are_computed_again_once_and_not_kept),
        cmocka_unit_test(the_accumulation_flag_chooses_between_adding_and_overwriting),
        cmocka_unit_test(random_graphs_match_finite_differences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
