/* The passes that save memory, on random graphs whose layers share weights and reach across each other. */
#include <math.h>

#include "engine/base/random.h"
#include "engine/passes/passes.h"
#include "optim/optimizer.h"
#include "tests/support/random_graph.h"
#include "tests/support/support.h"

#define GRAPHS 63

enum {
    RECOMPUTE = 1,
    HOST_ACTIVATIONS = 2,
    HOST_STATE = 4,
    IN_BACKWARD = 8,
    HOST_WEIGHTS = 16,
    ON_DISK = 32,
    ALL_EXACT = 63,
    CHUNKS = 64,
    FIRST_TWO_LAYERS = 128, /* are recomputed */
    THROUGH_PINNED = 256    /* as between a disk and a GPU */
};

static Toy with_passes(Toy toy, unsigned switches, const char *type)
{
    Program *program = toy.at.program;
    for (Tensor t = 1; switches & HOST_WEIGHTS && t < toy.graph->tensors.count; t++)
        if (graph_tensor(toy.graph, t)->rank >= 2)
            graph_tensor(toy.graph, t)->kind = KIND_HOST;
    append_backward(toy.graph, program);
    if (switches & RECOMPUTE)
        recompute_layers(toy.graph, program, switches & FIRST_TWO_LAYERS ? 2 : INT64_MAX);
    fold_residuals(toy.graph, program);
    if (switches & HOST_ACTIVATIONS)
        offload_activations(toy.graph, program, (LayerSet){0});
    split_into_chunks(toy.graph, program, (ChunkSize){switches & CHUNKS ? 7 : TOY_TOKENS});
    Optimizer optimizer = {optimizer_type(type),
                           {0.9, 0.999, 1e-8f, 0.01f},
                           .stochastic = true,
                           .in_backward = switches & IN_BACKWARD,
                           .offloaded = switches & HOST_STATE};
    add_updates(toy.graph, (Training){program, .scalars = toy.step}, &optimizer);
    stream_weights(toy.graph, program);
    stage_updates(toy.graph, program);
    if (switches & ON_DISK)
        move_to_disk(toy.graph, &(Target){.shares_host_memory = !(switches & THROUGH_PINNED)});
    return toy;
}

static Toy build_with(uint64_t seed, Dtype dtype, unsigned switches, const char *type)
{
    return with_passes(random_forward(seed, dtype), switches, type);
}

/* Three steps, whose batches end in the last chunk, in the first, and in the middle. */
static void train(Toy *toy)
{
    static const int32_t tokens[] = {TOY_TOKENS, 2, 13};
    toy_start(toy, PLAN_REUSE);
    for (int i = 0; i < COUNT_OF(tokens); i++) {
        Run run = toy_batch(toy, i, tokens[i]);
        executor_run(toy->executor, toy->at.program, &run);
    }
}

static uint64_t digest_with(uint64_t seed, unsigned switches)
{
    Toy toy = build_with(seed, seed % 2 ? DTYPE_BF16 : DTYPE_F32, switches, "adamw");
    train(&toy);
    uint64_t digest = 0;
    for (Tensor t = 1; t < toy.graph->tensors.count; t++) {
        if (!graph_tensor(toy.graph, t)->evolves)
            continue;
        Matrix m = toy_download(&toy, t);
        for (int64_t i = 0; i < m.rows * m.cols; i++) {
            assert_true(isfinite(m.data[i]));
            digest = random_fold(digest, float_bits((float)m.data[i]));
        }
        matrix_free(m);
    }
    toy_free(&toy);
    return digest;
}

TEST(recompute_offload_and_updates_in_backward_change_no_byte)
{
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        unsigned chunks = seed % 4 < 2 ? CHUNKS : 0, some = 1 + (unsigned)seed % ALL_EXACT;
        unsigned variant = (seed % 3 == 0 ? FIRST_TWO_LAYERS : 0) | (seed % 5 < 2 ? THROUGH_PINNED : 0);
        uint64_t plain = digest_with(seed, chunks);
        if (digest_with(seed, chunks | variant | some) != plain ||
            digest_with(seed, chunks | variant | ALL_EXACT) != plain)
            fail_msg("graph %d gives other bytes with switches %u, or with all", (int)seed, some);
    }
}

static int count_chunked(const Program *program)
{
    int count = 0;
    for (int n = 0; n < program->nodes.count; n++)
        count += program->nodes.items[n]->chunk.first > 0;
    return count;
}

/* Trains them first. */
static void assert_same_gradients(Toy *split, Toy *whole)
{
    train(whole);
    train(split);
    for (Tensor t = 1; t < whole->graph->tensors.count; t++) {
        Tensor gradient = graph_tensor(whole->graph, t)->gradient;
        if (gradient == NO_TENSOR)
            continue;
        Matrix wanted = toy_download(whole, gradient), got = toy_download(split, gradient);
        double largest = 1e-3;
        for (int64_t i = 0; i < wanted.rows * wanted.cols; i++)
            largest = fmax(largest, fabs(wanted.data[i]));
        for (int64_t i = 0; i < wanted.rows * wanted.cols; i++)
            assert_true(fabs(got.data[i] - wanted.data[i]) <= 1e-4 * largest);
        matrix_free(wanted);
        matrix_free(got);
    }
}

/* SGD, since Adam would hide a gradient that is wrong by a factor. */
TEST(chunks_change_only_the_rounding)
{
    int chunked = 0;
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        Toy whole = build_with(seed, DTYPE_F32, 0, "sgd"), split = build_with(seed, DTYPE_F32, CHUNKS, "sgd");
        chunked += count_chunked(split.at.program);
        assert_int_equal(count_chunked(whole.at.program), 0);
        assert_same_gradients(&split, &whole);
        toy_free(&whole);
        toy_free(&split);
    }
    assert_true(chunked > 10 * GRAPHS);
}

static Tensor expert_linear(Toy *toy, Tensor x, int32_t experts, Tensor choices, Tensor shares)
{
    enum { RANK = 2 };
    Tensor weight = toy_parameter(toy, "weight", experts * TOY_WIDTH, TOY_WIDTH, TOY_TRAINED);
    Tensor down = toy_parameter(toy, "down", experts * RANK, TOY_WIDTH, TOY_TRAINED);
    Tensor up = toy_parameter(toy, "up", experts * TOY_WIDTH, RANK, TOY_TRAINED);
    Attrs attrs = {.expert_linear = {{0.5f}, experts}};
    return APPEND(&toy->at, OP_EXPERT_LINEAR, "experts", &attrs, x, NEW_TENSOR, NEW_TENSOR, choices, shares,
                  weight, NO_TENSOR, down, up);
}

/* Unless `all_by_chunks`, the second linear is not, so the rows that it reads stay whole. */
static Toy mixture(int32_t experts, bool all_by_chunks)
{
    Toy toy = toy_create(DTYPE_F32);
    Tensor table = toy_parameter(&toy, "table", TOY_WORDS, TOY_WIDTH, TOY_TRAINED);
    Tensor x = toy_embed(&toy, "embed", table);
    toy.at.layer = 0, toy.at.by_chunks = true;
    Tensor logits = toy_linear(&toy, "router", x, experts, TOY_TRAINED);
    const Node *route = append_node(&toy.at, OP_ROUTE, "route", &(Attrs){.route = {3}},
                                    (Tensor[]){logits, NEW_TENSOR, NEW_TENSOR}, 3);
    Tensor choices = route->operands[ROUTE_CHOICES].tensor;
    x = expert_linear(&toy, x, experts, choices, NO_TENSOR);
    x = APPEND(&toy.at, OP_ACTIVATION, "activation", &(Attrs){.activation = {ACTIVATION_SILU}}, x,
               NEW_TENSOR);
    toy.at.by_chunks = all_by_chunks;
    x = expert_linear(&toy, x, experts, choices, route->operands[Y].tensor);
    toy.at.layer = NO_LAYER, toy.at.by_chunks = false;
    toy_loss(&toy, x, table);
    return toy;
}

TEST(chunks_take_every_row_of_their_tokens)
{
    for (int i = 0; i < 4; i++) {
        Toy whole = with_passes(mixture(4, true), 0, "sgd");
        Toy split = with_passes(mixture(4, i % 2), i < 2 ? CHUNKS : CHUNKS | RECOMPUTE, "sgd");
        assert_true(count_chunked(split.at.program) > 0);
        assert_same_gradients(&split, &whole);
        toy_free(&whole);
        toy_free(&split);
    }
}

TEST(more_experts_get_longer_chunks)
{
    Toy few = with_passes(mixture(4, true), CHUNKS, "sgd"),
        many = with_passes(mixture(20, true), CHUNKS, "sgd");
    assert_int_equal(graph_tensor(few.graph, toy_find(&few, "experts.chunk0"))->shape.rows, 3 * 7);
    assert_int_equal(graph_tensor(many.graph, toy_find(&many, "experts.chunk0"))->shape.rows, 3 * 14);
    toy_free(&few);
    toy_free(&many);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recompute_offload_and_updates_in_backward_change_no_byte),
        cmocka_unit_test(chunks_change_only_the_rounding),
        cmocka_unit_test(chunks_take_every_row_of_their_tokens),
        cmocka_unit_test(more_experts_get_longer_chunks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
