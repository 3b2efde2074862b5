/* Folding the residual stream's sums into its norms changes no byte of a step, and costs almost no memory. */
#include "engine/ledger.h"
#include "engine/passes/passes.h"
#include "tests/support/random_graph.h"
#include "tests/support/support.h"

#define GRAPHS 150
#define BLOCKS 6

static Toy folded(Toy toy)
{
    for (int i = 0; i < toy.graph->program_count; i++)
        fold_residuals(toy.graph, &toy.graph->programs[i]);
    return toy;
}

static int count_adds(const Toy *toy)
{
    int adds = 0;
    for (int n = 0; n < toy->at.program->nodes.count; n++)
        adds += toy->at.program->nodes.items[n]->op == OP_ADD;
    return adds;
}

/* Blocks of x + branch(norm(x)), as in a transformer. With no `width` the branch is the norm itself, so
 * that its backward node has one tensor as both y's gradient and the addend. */
static Toy residual_stream(Dtype dtype, int64_t width, ToyTraining training)
{
    Toy toy = toy_create(dtype);
    Tensor table = toy_parameter(&toy, "table", TOY_WORDS, TOY_WIDTH, training);
    Tensor x = toy_embed(&toy, "embed", table);
    for (int block = 0; block < BLOCKS; block++) {
        Tensor h = toy_norm(&toy, "norm", x, training);
        if (width)
            h = toy_linear(&toy, "down", toy_linear(&toy, "up", h, width, training), TOY_WIDTH, training);
        x = APPEND(&toy.at, OP_ADD, "sum", NULL, x, NEW_TENSOR, h);
    }
    toy_loss(&toy, toy_norm(&toy, "last", x, training), table);
    append_backward(toy.graph, toy.at.program);
    toy_update(&toy, graph_add_program(toy.graph, "final", toy.at.program));
    return toy;
}

/* Returns how many adds were folded. It frees both. */
static int assert_same_step(Toy plain, Toy fused)
{
    int folds = count_adds(&plain) - count_adds(&fused);
    toy_start(&plain, PLAN_REUSE);
    toy_start(&fused, PLAN_REUSE);
    assert_int_equal(toy_step_digest(&fused, NULL), toy_step_digest(&plain, NULL));
    toy_free(&plain);
    toy_free(&fused);
    return folds;
}

TEST(every_sum_of_a_residual_stream_is_folded_and_no_byte_changes)
{
    for (Dtype dtype = DTYPE_F32; dtype <= DTYPE_F16; dtype++) {
        for (int64_t width = 0; width <= TOY_WIDTH; width += TOY_WIDTH) {
            Toy fused = folded(residual_stream(dtype, width, TOY_TRAINED));
            assert_int_equal(count_adds(&fused), 0);
            assert_int_equal(assert_same_step(residual_stream(dtype, width, TOY_TRAINED), fused), 2 * BLOCKS);
        }
    }
}

TEST(folding_a_random_graph_changes_no_byte)
{
    int folds = 0;
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        Dtype dtype = seed % 2 ? DTYPE_BF16 : DTYPE_F32;
        folds += assert_same_step(random_graph(seed, dtype, WITH_COPIES),
                                  folded(random_graph(seed, dtype, WITH_COPIES)));
    }
    assert_true(folds > GRAPHS / 2);
}

static int64_t planned_bytes(Toy toy)
{
    assert_ok(toy_plan(&toy, PLAN_REUSE));
    int64_t bytes = ledger_of(&toy.plan).planned;
    toy_free(&toy);
    return bytes;
}

TEST(the_plan_grows_by_one_residual_tensor_at_most)
{
    int64_t residual = dtype_bytes(DTYPE_F32, TOY_TOKENS * TOY_WIDTH);
    for (ToyTraining training = TOY_FROZEN; training <= TOY_TRAINED; training++) {
        for (int64_t width = 0; width <= 4 * TOY_WIDTH; width += TOY_WIDTH) {
            int64_t plain = planned_bytes(residual_stream(DTYPE_F32, width, training));
            assert_in_range(planned_bytes(folded(residual_stream(DTYPE_F32, width, training))), 0,
                            plain + round_up(residual, SCRATCH_ALIGNMENT));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_sum_of_a_residual_stream_is_folded_and_no_byte_changes),
        cmocka_unit_test(folding_a_random_graph_changes_no_byte),
        cmocka_unit_test(the_plan_grows_by_one_residual_tensor_at_most),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
