/* The ledger of a graph small enough to plan by hand. */
#include "engine/ledger.h"
#include "tests/support/support.h"

enum {
    ALIGNMENT = 256,
    NARROW = 8 * 16 * 4, /* bytes of fp32 [8 tokens, 16] */
    WIDE = 8 * 32 * 4,
    ELEMENTS = 32 * 16, /* of each linear's weight */
    GAIN = 16 * 2,      /* bytes of the norm's weight */
    WORKSPACE = 1000,
    ALIGNED_WORKSPACE = 1024,
};

static int64_t no_workspace(const Target *target, const Call *call)
{
    (void)target, (void)call;
    return 0;
}

static int64_t linear_workspace(const Target *target, const Call *call)
{
    (void)target;
    return call->op == OP_LINEAR ? WORKSPACE : 0;
}

static Tensor weight(Graph *graph, int64_t rows, int64_t cols)
{
    return graph_add_persistent(graph, "weight", fixed_shape(DTYPE_BF16, rows, cols), KIND_WEIGHTS, 0);
}

static Tensor linear(const Cursor *at, Tensor x, Tensor w)
{
    Tensor slots[LINEAR_PARTS + PART_SLOTS] = {x, NEW_TENSOR, [LINEAR_PARTS] = w};
    return append_node(at, OP_LINEAR, "linear", NULL, slots, COUNT_OF(slots))->operands[Y].tensor;
}

static Status supports(const Target *target, const Call *call)
{
    (void)target, (void)call;
    return STATUS_OK;
}

/* x + down(activation(up(norm(x)))), where x persists and `up` has training state. The arena is fullest at
 * each linear: x, one narrow tensor, one wide one and the workspace. */
static Ledger block_ledger(int64_t (*workspace_bytes)(const Target *, const Call *), Reuse reuse,
                           int programs)
{
    Graph *graph = graph_create(8, 1, 1);
    Cursor at = {graph, graph_add_program(graph, "block", NULL), 0};
    Tensor x = graph_add_persistent(graph, "x", graph_shape(graph, DTYPE_F32, EXTENT_TOKENS, 16),
                                    KIND_ACTIVATIONS, 0);
    Tensor gain = weight(graph, 1, 16), up = weight(graph, 32, 16), down = weight(graph, 16, 32);
    graph_add_companion(graph, up, "master", DTYPE_F32, KIND_MASTER);
    graph_add_companion(graph, up, "gradient", DTYPE_BF16, KIND_GRADIENTS);
    graph_add_companion(graph, up, "mean", DTYPE_F32, KIND_OPTIMIZER);
    graph_add_companion(graph, up, "variance", DTYPE_F32, KIND_OPTIMIZER);

    Tensor h = linear(&at, APPEND(&at, OP_NORM, "norm", NULL, x, NEW_TENSOR, gain, NO_TENSOR), up);
    h = linear(&at, APPEND(&at, OP_ACTIVATION, "activation", NULL, h, NEW_TENSOR), down);
    append_node(&at, OP_ADD, "sum", NULL, (Tensor[]){h, NEW_TENSOR, x}, ADD_OTHER + 1);
    while (graph->program_count < programs)
        graph_add_program(graph, "again", at.program);

    Plan plan;
    assert_ok(plan_create(
        graph, &(Target){ALIGNMENT, .supports = supports, .workspace_bytes = workspace_bytes}, reuse, &plan));
    Ledger ledger = ledger_of(&plan);
    plan_free(&plan);
    graph_free(graph);
    return ledger;
}

TEST(each_kind_has_its_exact_bytes)
{
    Ledger ledger = block_ledger(linear_workspace, PLAN_REUSE, 1);
    assert_int_equal(ledger.bytes[KIND_WEIGHTS], GAIN + 2 * 2 * ELEMENTS);
    assert_int_equal(ledger.bytes[KIND_MASTER], 4 * ELEMENTS);
    assert_int_equal(ledger.bytes[KIND_GRADIENTS], 2 * ELEMENTS);
    assert_int_equal(ledger.bytes[KIND_OPTIMIZER], 8 * ELEMENTS);
    assert_int_equal(ledger.bytes[KIND_ACTIVATIONS], 2 * NARROW + WIDE);
    assert_int_equal(ledger.bytes[KIND_WORKSPACE], WORKSPACE);
    assert_int_equal(ledger.padding, (ALIGNMENT - GAIN) + (ALIGNED_WORKSPACE - WORKSPACE));
    assert_int_equal(ledger.planned, ALIGNMENT + 18 * ELEMENTS + 2 * NARROW + WIDE + ALIGNED_WORKSPACE);
}

TEST(a_result_in_place_counts_once)
{
    Ledger ledger = block_ledger(no_workspace, PLAN_REUSE, 1);
    assert_int_equal(ledger.bytes[KIND_ACTIVATIONS], 2 * NARROW + WIDE);
    assert_int_equal(ledger.padding, ALIGNMENT - GAIN);
}

TEST(without_reuse_every_tensor_has_its_own_bytes)
{
    Ledger ledger = block_ledger(linear_workspace, PLAN_NO_REUSE, 1);
    assert_int_equal(ledger.planned,
                     ALIGNMENT + 18 * ELEMENTS + 4 * NARROW + 2 * WIDE + 2 * ALIGNED_WORKSPACE);
}

TEST(programs_share_the_arena)
{
    Ledger one = block_ledger(linear_workspace, PLAN_REUSE, 1),
           three = block_ledger(linear_workspace, PLAN_REUSE, 3);
    assert_memory_equal(&one, &three, sizeof one);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_has_its_exact_bytes),
        cmocka_unit_test(a_result_in_place_counts_once),
        cmocka_unit_test(without_reuse_every_tensor_has_its_own_bytes),
        cmocka_unit_test(programs_share_the_arena),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
