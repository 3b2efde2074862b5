/* A head in pieces of the vocabulary, against the same head whole. */
#include "engine/base/random.h"
#include "engine/passes/passes.h"
#include "optim/optimizer.h"
#include "tests/support/near.h"
#include "tests/support/toy.h"

enum { PIECES = 5, WORDS = (PIECES - 1) * SLICE_GRANULE + 37, RANK = 3, PAIRED_SEQUENCES = 2 };

enum { TRAINED = 1, TIED = 2, ADAPTED = 4, CAPPED = 8, ALONE = 16 /* nothing before the head is trained */ };

typedef struct {
    Op op; /* OP_LINEAR generates */
    unsigned flags;
    bool evaluates, in_backward, bf16;
} Variant;

static Tensor add_result(const Toy *toy, const char *name, Extent extent, int64_t cols)
{
    return graph_add_persistent(toy->graph, name, graph_shape(toy->graph, DTYPE_F32, extent, cols),
                                KIND_ACTIVATIONS, NO_LAYER);
}

static void append_head(Toy *toy, Variant v, Tensor x, Tensor head)
{
    Tensor down = NO_TENSOR, up = NO_TENSOR, keys = NO_TENSOR;
    Attrs attrs = {
        .preference = {{1.5f, .fp32_result = true, .logit_cap = v.flags & CAPPED ? 2.0f : 0}, 0.1f}};
    if (v.flags & ADAPTED) {
        down = toy_parameter(toy, "down", RANK, TOY_WIDTH, TOY_TRAINED);
        up = toy_parameter(toy, "up", WORDS, RANK, TOY_TRAINED);
        keys = toy->keys;
        attrs.linear.lora_dropout = 0.25f;
    }
    if (v.op == OP_LINEAR) {
        (void)APPEND(&toy->at, v.op, "head", &attrs, x, add_result(toy, "result", EXTENT_TOKENS, WORDS),
                     down ? NEW_TENSOR : NO_TENSOR, keys, head, NO_TENSOR, down, up);
    } else if (v.op == OP_HEAD_LOSS) {
        (void)APPEND(&toy->at, v.op, "head", &attrs, x,
                     add_result(toy, "result", EXTENT_FIXED, TOTAL_HITS + 1), toy->target_rows,
                     toy->target_ids, keys, toy->step, head, NO_TENSOR, down, up);
    } else {
        Tensor totals = add_result(toy, "result", EXTENT_FIXED, TOTAL_COUNT);
        Tensor reference = add_result(toy, "reference", EXTENT_SEQUENCES, 1);
        (void)APPEND(&toy->at, v.op, "head", &attrs, x, totals, toy->target_rows, toy->target_ids, keys,
                     toy->step, toy->spans, reference, add_result(toy, "sums", EXTENT_SEQUENCES, 1), head,
                     NO_TENSOR, down, up);
    }
}

static Toy build(Variant v, bool split)
{
    Toy toy = toy_create(v.bf16 ? DTYPE_BF16 : DTYPE_F32);
    Tensor head = toy_parameter(&toy, "head", WORDS, TOY_WIDTH, v.flags & TRAINED ? TOY_TRAINED : TOY_FROZEN);
    Tensor table = v.flags & TIED ? head : toy_parameter(&toy, "table", WORDS, TOY_WIDTH, TOY_FROZEN);
    Tensor x = toy_embed(&toy, "embed", table);
    append_head(&toy, v, toy_linear(&toy, "mix", x, TOY_WIDTH, v.flags & ALONE ? TOY_FROZEN : TOY_TRAINED),
                head);
    if (!v.evaluates)
        append_backward(toy.graph, toy.at.program);
    if (split)
        split_head(toy.graph, toy.at.program, head, 1);
    Optimizer optimizer = {optimizer_type("sgd"), .in_backward = true};
    if (v.in_backward)
        add_updates(toy.graph, (Training){toy.at.program, .scalars = toy.step}, &optimizer);
    return toy;
}

/* One pair of sequences, or with no tokens none. The targets spread over all the pieces. */
static Run feed(Toy *toy, uint64_t seed, bool empty)
{
    Run run = toy_batch(toy, seed, empty ? 0 : PAIRED_SEQUENCES * TOY_TOKENS / TOY_SEQUENCES);
    int32_t ids[TOY_TOKENS];
    for (int t = 0; t < TOY_TOKENS; t++)
        ids[t] = t < 3 ? (int32_t[]){SLICE_GRANULE - 1, SLICE_GRANULE, WORDS - 1}[t]
                       : (int32_t)(random_bits(seed, t) % WORDS);
    executor_upload(toy->executor, toy->target_ids, 0, TOY_TOKENS, ids);
    StepScalars step = {.loss_weight = 0.1f, .learning_rate = 1, .step = 1, .loss_scale = 8};
    executor_upload(toy->executor, toy->step, 0, sizeof step, &step);
    return run;
}

/* A step of one micro-batch, which the next must overwrite, and then one of three. */
static void run_steps(Toy *toy, bool accumulates)
{
    toy_start(toy, PLAN_REUSE);
    for (int i = 0; i < 4; i++) {
        Run run = feed(toy, i, i == 1);
        run.accumulate = accumulates && i > 1;
        executor_run(toy->executor, toy->at.program, &run);
    }
}

/* Every persistent tensor of floats: the results, the gradients and the weights. */
static void assert_same_tensors(const Toy *split, const Toy *whole, double share)
{
    for (Tensor t = 1; t < whole->graph->tensors.count; t++) {
        const TensorInfo *info = graph_tensor(whole->graph, t);
        if (!info->persistent || (info->shape.dtype != DTYPE_F32 && info->shape.dtype != DTYPE_BF16))
            continue;
        Matrix wanted = toy_download(whole, t), got = toy_download(split, toy_find(split, info->name));
        double largest = matrix_largest(wanted);
        assert_true(largest > 0 || !text_equal(info->name, "result"));
        for (int64_t i = 0; i < wanted.rows * wanted.cols; i++)
            assert_near(got.data[i], wanted.data[i], share * largest);
        matrix_free(wanted);
        matrix_free(got);
    }
}

static void assert_sweeps(const Toy *split, int sweeps)
{
    int reads = 0;
    const Program *program = split->at.program;
    for (int n = 0; n < program->nodes.count; n++) {
        const Node *node = program->nodes.items[n];
        int part = op_info(node->op)->first_part;
        if (!part || node->operands[part].tensor != toy_find(split, "head.weight"))
            continue;
        assert_true(node->operands[part].as_rows);
        assert_int_equal(node->operands[part].first, reads++ % PIECES * SLICE_GRANULE * TOY_WIDTH);
    }
    assert_int_equal(reads, sweeps * PIECES);
}

static void assert_same_as_whole(Variant v)
{
    Toy whole = build(v, false), split = build(v, true);
    assert_sweeps(&split, v.evaluates ? 1 : 2);
    run_steps(&whole, !v.in_backward);
    run_steps(&split, !v.in_backward);
    assert_same_tensors(&split, &whole, v.bf16 ? 0x1p-7 : 1e-5);
    toy_free(&whole);
    toy_free(&split);
}

static const Op LOSSES[] = {OP_HEAD_LOSS, OP_PREFERENCE_LOSS};

TEST(training_gives_the_same_totals_and_gradients)
{
    static const unsigned flags[] = {0, TRAINED, TRAINED | TIED | CAPPED, ADAPTED | CAPPED, ADAPTED | ALONE};
    for (int i = 0; i < 2 * COUNT_OF(flags); i++) {
        assert_same_as_whole((Variant){LOSSES[i % 2], flags[i / 2]});
        assert_same_as_whole((Variant){LOSSES[i % 2], flags[i / 2], .bf16 = true});
        assert_same_as_whole((Variant){LOSSES[i % 2], flags[i / 2], .in_backward = true});
    }
}

TEST(evaluation_and_generation_take_one_sweep)
{
    for (int i = 0; i < 2; i++) {
        assert_same_as_whole((Variant){LOSSES[i], ADAPTED | CAPPED, .evaluates = true});
        assert_same_as_whole((Variant){OP_LINEAR, i ? ADAPTED : 0, .evaluates = true});
    }
}

/* Every other target is the word that generation would choose. */
TEST(a_hit_is_the_best_word_of_all_the_pieces)
{
    Toy generates = build((Variant){OP_LINEAR, .evaluates = true}, false);
    Toy split = build((Variant){OP_HEAD_LOSS, .evaluates = true}, true);
    toy_start(&generates, PLAN_REUSE);
    toy_start(&split, PLAN_REUSE);
    Run run = feed(&generates, 0, false);
    executor_run(generates.executor, generates.at.program, &run);
    Matrix logits = toy_download(&generates, toy_find(&generates, "result"));
    Matrix rows = toy_download(&generates, generates.target_rows);
    feed(&split, 0, false);
    int hits = 0;
    for (int64_t t = 0; t < run.counts[EXTENT_TARGETS]; t++) {
        const double *row = cell(logits, (int64_t)rows.data[t], 0);
        int32_t best = 0;
        for (int32_t word = 1; word < WORDS; word++)
            best = row[word] > row[best] ? word : best;
        int32_t rival = best < SLICE_GRANULE ? SLICE_GRANULE : 0; /* the best of another piece */
        for (int32_t word = rival, end = rival + SLICE_GRANULE; word < end; word++)
            rival = row[word] > row[rival] ? word : rival;
        executor_upload(split.executor, split.target_ids, t, 1, t % 2 ? &rival : &best);
        hits += t % 2 == 0;
    }
    executor_run(split.executor, split.at.program, &run);
    Matrix totals = toy_download(&split, toy_find(&split, "result"));
    assert_near(totals.data[TOTAL_HITS], 0.1 * hits, 1e-6);
    matrix_free(totals);
    matrix_free(rows);
    matrix_free(logits);
    toy_free(&generates);
    toy_free(&split);
}

static Cost cost_of(Variant v, bool split)
{
    Toy toy = build(v, split);
    Cost total = {0};
    for (int n = 0; n < toy.at.program->nodes.count; n++) {
        const Node *node = toy.at.program->nodes.items[n];
        View views[2 * OP_MAX_SLOTS + 1];
        Call call = describe_call(toy.graph, node, toy.graph->capacity, views);
        Cost cost = call_cost(toy.graph, node, &call, NULL);
        total.flops += cost.flops;
        total.model_flops += cost.model_flops;
    }
    toy_free(&toy);
    return total;
}

TEST(the_second_logits_are_not_model_flops)
{
    Variant v = {OP_HEAD_LOSS, TRAINED};
    Cost whole = cost_of(v, false), split = cost_of(v, true);
    assert_near(split.model_flops, whole.model_flops, 0);
    assert_near(split.flops, whole.flops + 2 * TOY_TOKENS * TOY_WIDTH * WORDS, 0);
    v.flags = ADAPTED;
    assert_near(cost_of(v, true).model_flops, cost_of(v, false).model_flops, 0);
}

TEST(a_head_that_fits_stays_whole)
{
    Toy toy = build((Variant){OP_HEAD_LOSS}, false);
    int64_t nodes = toy.at.program->nodes.count;
    split_head(toy.graph, toy.at.program, toy_find(&toy, "head.weight"),
               dtype_bytes(toy.dtype, WORDS * TOY_WIDTH));
    assert_int_equal(toy.at.program->nodes.count, nodes);
    toy_free(&toy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(training_gives_the_same_totals_and_gradients),
        cmocka_unit_test(evaluation_and_generation_take_one_sweep),
        cmocka_unit_test(a_hit_is_the_best_word_of_all_the_pieces),
        cmocka_unit_test(the_second_logits_are_not_model_flops),
        cmocka_unit_test(a_head_that_fits_stays_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
