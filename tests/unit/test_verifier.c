/* Each test plants one fault in a plan or a program, which the verifier must name. */
#include "engine/passes/passes.h"
#include "engine/plan.h"
#include "tests/support/support.h"
#include "tests/support/toy.h"

static Tensor embed(Toy *toy, const char *name)
{
    return toy_embed(toy, name, toy_parameter(toy, name, TOY_WORDS, TOY_WIDTH, TOY_TRAINED));
}

static Tensor sum(Toy *toy, Tensor x, Tensor y, Tensor other)
{
    return APPEND(&toy->at, OP_ADD, "sum", NULL, x, y, other);
}

static int64_t *offset(const Toy *toy, const char *name)
{
    assert_int_not_equal(toy_find(toy, name), NO_TENSOR);
    return &toy->plan.offsets[0][toy_find(toy, name)];
}

/* sum = c + a, where c = linear(b) and b = norm(a), with no byte shared. */
static Toy planned_chain(void)
{
    Toy toy = toy_create(DTYPE_F32);
    Tensor a = embed(&toy, "a");
    Tensor b = toy_norm(&toy, "b", a, TOY_FROZEN);
    sum(&toy, toy_linear(&toy, "c", b, TOY_WIDTH, TOY_FROZEN), NEW_TENSOR, a);
    graph_add_program(toy.graph, "second", toy.at.program);
    assert_ok(toy_plan(&toy, PLAN_NO_REUSE));
    return toy;
}

/* The verdict on the chain with `name` moved to `shift` bytes after `onto`. */
static Status moved(const char *name, const char *onto, int64_t shift)
{
    Toy toy = planned_chain();
    *offset(&toy, name) = *offset(&toy, onto) + shift;
    Status status = verify_plan(&toy.plan);
    toy_free(&toy);
    return status;
}

static int64_t alignment(void)
{
    Toy toy = toy_create(DTYPE_F32);
    int64_t bytes = toy.device->target.alignment;
    toy_free(&toy);
    return bytes;
}

TEST(safe_sharing_passes)
{
    assert_ok(moved("sum", "b", 0));
    assert_ok(moved("sum", "c", 0));
}

TEST(overlaps_are_caught)
{
    assert_fails(moved("c", "b", 0), "at 'c'", "'c' overlaps b");
    assert_fails(moved("sum", "a", 0), "'sum' overlaps a");
    assert_fails(moved("sum", "c", -alignment()), "'sum' overlaps c");
    assert_fails(moved("c", "a", 0), "at 'sum'", "'a' is read, but");
    assert_fails(moved("b", "a", 0), "at 'sum'", "'a' is read, but");
}

TEST(misplaced_tensors_are_caught)
{
    assert_fails(moved("sum", "b", 4), "'sum' is misplaced");
    assert_fails(moved("sum", "b", GIB), "'sum' is misplaced");
    assert_fails(moved("a", "ids", 0), "'a' is misplaced");
    assert_fails(moved("b.weight", "a.weight", 0), "'b.weight' is misplaced");
}

TEST(a_persistent_tensor_that_moves_is_caught)
{
    Toy toy = planned_chain();
    toy.plan.region_bytes[REGION_WEIGHTS] += toy.plan.alignment;
    *offset(&toy, "c.weight") += toy.plan.alignment;
    assert_fails(verify_plan(&toy.plan), "'second'", "'c.weight' moves between programs");
    toy_free(&toy);
}

TEST(early_reuse_across_streams_is_caught)
{
    Toy toy = toy_create(DTYPE_F32);
    toy_copy(&toy, "copy", embed(&toy, "source"), NEW_TENSOR, 0);
    embed(&toy, "during");
    toy_wait(&toy, 0);
    embed(&toy, "after");
    assert_ok(toy_plan(&toy, PLAN_REUSE));
    *offset(&toy, "after") = *offset(&toy, "source");
    assert_ok(verify_plan(&toy.plan));

    *offset(&toy, "during") = *offset(&toy, "source");
    assert_fails(verify_plan(&toy.plan), "'during' races on the side stream with source");
    *offset(&toy, "during") = *offset(&toy, "copy");
    assert_fails(verify_plan(&toy.plan), "'during' races on the side stream with copy");
    toy_free(&toy);
}

/* The verdict on the program that `build` appends to an embedding, x. */
static Status verdict(void (*build)(Toy *toy, Tensor x))
{
    Toy toy = toy_create(DTYPE_F32);
    build(&toy, embed(&toy, "x"));
    Status status = toy_plan(&toy, PLAN_REUSE);
    toy_free(&toy);
    return status;
}

static void read_source_in_flight(Toy *toy, Tensor x)
{
    toy_copy(toy, "copy", x, NEW_TENSOR, 0);
    sum(toy, x, NEW_TENSOR, x);
    toy_wait(toy, 0);
}

static void read_copy_in_flight(Toy *toy, Tensor x)
{
    sum(toy, x, NEW_TENSOR, toy_copy(toy, "copy", x, NEW_TENSOR, 0));
    toy_wait(toy, 0);
}

static void update_weight_in_flight(Toy *toy, Tensor x)
{
    (void)x;
    toy_copy(toy, "copy", toy_find(toy, "x.weight"), NEW_TENSOR, 0);
    toy_update(toy, toy->at.program);
    toy_wait(toy, 0);
}

TEST(races_are_caught)
{
    assert_ok(verdict(read_source_in_flight));
    assert_fails(verdict(read_copy_in_flight), "at 'sum'", "'copy' races");
    assert_fails(verdict(update_weight_in_flight), "at 'update'", "'x.weight' races");
}

static void never_wait(Toy *toy, Tensor x)
{
    toy_copy(toy, "copy", x, NEW_TENSOR, 0);
}

static void wait_for_another(Toy *toy, Tensor x)
{
    never_wait(toy, x);
    toy_wait(toy, 1);
}

TEST(unmatched_waits_are_caught)
{
    assert_fails(verdict(never_wait), "at 'copy'", "never waited for");
    assert_fails(verdict(wait_for_another), "waits for nothing");
}

static void train(Toy *toy, Tensor x)
{
    toy_loss(toy, x, toy_find(toy, "x.weight"));
    append_backward(toy->graph, toy->at.program);
    toy_update(toy, toy->at.program);
}

static void read_after_update(Toy *toy, Tensor x)
{
    train(toy, x);
    toy_embed(toy, "late", toy_find(toy, "x.weight"));
}

static void slice_off_the_granule(Toy *toy, Tensor x)
{
    train(toy, x);
    Node *update = toy->at.program->nodes.items[toy->at.program->nodes.count - 1];
    update->operands[UPDATE_SLICES].first = 8;
    update->operands[UPDATE_SLICES].count = 8;
}

static void read_unwritten(Toy *toy, Tensor x)
{
    Shape shape = graph_tensor(toy->graph, x)->shape;
    sum(toy, x, NEW_TENSOR, graph_add_transient(toy->graph, "blank", shape, KIND_ACTIVATIONS, NO_LAYER));
}

TEST(bad_reads_are_caught)
{
    assert_ok(verdict(train));
    assert_fails(verdict(read_after_update), "at 'late'", "'x.weight' is read after its update");
    assert_fails(verdict(slice_off_the_granule), "'x.weight' has a bad slice");
    assert_fails(verdict(read_unwritten), "'blank' is read, but was never written");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(safe_sharing_passes),
        cmocka_unit_test(overlaps_are_caught),
        cmocka_unit_test(misplaced_tensors_are_caught),
        cmocka_unit_test(a_persistent_tensor_that_moves_is_caught),
        cmocka_unit_test(early_reuse_across_streams_is_caught),
        cmocka_unit_test(races_are_caught),
        cmocka_unit_test(unmatched_waits_are_caught),
        cmocka_unit_test(bad_reads_are_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
