/* Generation through the KV cache, against transformers and against the path that has no cache. */
#include <stdlib.h>

#include "tests/support/datasets.h"
#include "tests/support/near.h"
#include "tests/support/runs.h"
#include "tools/train/generate.h"
#include "tools/train/stages/evaluate.h"

static void finish(Generation *g, Reply *r)
{
    reply_start(g, r, 0);
    assert_ok(generation_finish(g, r, NULL));
}

static Generation load_for(Setup *setup, int64_t longest_prompt, int64_t slots)
{
    Generation g = {setup};
    assert_ok(generation_compile(&g, longest_prompt, slots));
    assert_ok(setup_load(setup));
    return g;
}

static void generate(Setup *setup, Reply *r)
{
    AUTO(generation_free) Generation g = load_for(setup, r->ids.count, 1);
    finish(&g, r);
}

static void check_continuation(const char *family, bool adapted)
{
    json_t *expected;
    assert_ok(json_read_object(parity_path(family, "expected.json").text, &expected));
    const json_t *prompt = json_member(expected, "prompt");
    const json_t *wanted = json_member(json_member(expected, adapted ? "lora" : "full"), "continuation");
    Reply r = {0};
    for (size_t i = 0; i < json_array_size(prompt); i++)
        ARRAY_PUSH(&r.ids, (int32_t)json_integer_value(json_array_get(prompt, i)));
    Setup *setup =
        open_parity_run(FOR_GENERATE, family, adapted, NULL, "max-tokens=%zu", json_array_size(wanted));
    generate(setup, &r);
    assert_int_equal(r.ids.count - r.prompt_count, json_array_size(wanted));
    for (int64_t i = r.prompt_count; i < r.ids.count; i++)
        assert_int_equal(r.ids.items[i], json_integer_value(json_array_get(wanted, i - r.prompt_count)));
    setup_close(setup);
    reply_free(&r);
    json_decref(expected);
}

TEST(greedy_tokens_are_those_of_transformers)
{
    for (const char *const *family = parity_families(); *family; family++) {
        check_continuation(*family, false);
        check_continuation(*family, true);
    }
}

/* The loss of the last token, from the logits that chose it. */
static double cached_loss(const Setup *setup, const TokenIds *ids)
{
    int32_t count = setup->settings.source.config.vocabulary;
    float *logits = host_zeroed(count, sizeof *logits);
    assert_ok(executor_download(setup->loaded->executor, setup->compiled->model.logits, 0, count, logits));
    double sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += exp((double)logits[i] - logits[ids->items[ids->count - 1]]);
    free(logits);
    return log(sum);
}

static double uncached_loss(const char *family, const TokenIds *ids)
{
    json_t *inputs = json_array(), *labels = json_array();
    for (int64_t i = 0; i < ids->count; i++) {
        json_array_append_new(inputs, json_integer(ids->items[i]));
        json_array_append_new(labels, json_integer(i + 1 == ids->count ? ids->items[i] : -100));
    }
    json_t *record = json_pack("{s:o, s:o}", "input_ids", inputs, "labels", labels);
    Path data = scratch_path("row.jsonl");
    assert_int_equal(json_dump_file(record, data.text, 0), 0);
    json_decref(record);

    Setup *setup = open_parity_run(FOR_EVAL, family, true, data.text, "batch-size=1 seq-len=1024");
    Evaluation evaluation = {0};
    assert_ok(setup_compile(setup));
    assert_ok(setup_load(setup));
    assert_ok(evaluate(setup->loaded, &setup->data.main, NULL, &evaluation));
    double loss = evaluation.loss;
    evaluation_free(&evaluation);
    setup_close(setup);
    return loss;
}

static Reply made_up_prompt(int length)
{
    Reply r = {0};
    for (int i = 0; i < length; i++)
        ARRAY_PUSH(&r.ids, (i * i + i / 7) % 67);
    return r;
}

TEST(a_prompt_of_several_chunks_is_read_as_one)
{
    static const char *const families[] = {"llama", "mistral", "qwen2", "qwen3", "qwen3_5", "lfm2"};
    static const struct {
        int prompt, new_tokens;
    } lengths[] = {{256, 1}, {257, 1}, {255, 4}, {600, 1}, {600, 3}};
    for (int f = 0; f < COUNT_OF(families); f++) {
        for (int i = 0; i < COUNT_OF(lengths); i++) {
            Reply r = made_up_prompt(lengths[i].prompt);
            Setup *setup = open_parity_run(FOR_GENERATE, families[f], true, NULL, "max-tokens=%d",
                                           lengths[i].new_tokens);
            generate(setup, &r);
            double wanted = uncached_loss(families[f], &r.ids);
            assert_near(cached_loss(setup, &r.ids), wanted, 1e-5 * wanted);
            setup_close(setup);
            reply_free(&r);
        }
    }
}

typedef struct {
    int prompt;
    bool reuses;
} Text;

/* One cache goes through a text of 300 tokens, and then through all of these. */
static void check_texts(const char *family, int new_tokens, const Text *texts, int count)
{
    Setup *setup = open_parity_run(FOR_GENERATE, family, true, NULL, "max-tokens=%d", new_tokens);
    Reply r = made_up_prompt(300);
    AUTO(generation_free) Generation g = load_for(setup, r.ids.count, 1);
    finish(&g, &r);
    for (int i = 0; i < count; i++) {
        free(r.ids.items);
        r.ids = made_up_prompt(texts[i].prompt).ids;
        finish(&g, &r);
        assert_int_equal(r.reused > 0, texts[i].reuses);
        double wanted = uncached_loss(family, &r.ids);
        assert_near(cached_loss(setup, &r.ids), wanted, 1e-5 * wanted);
    }
    setup_close(setup);
    reply_free(&r);
}

/* The model's short factors serve up to 17 tokens. */
TEST(long_rope_reads_the_text_again_when_its_factors_change)
{
    static const Text texts[] = {{2, false}, {13, true}, {15, true}, {17, false}, {300, true}, {13, false}};
    check_texts("phi3", 4, texts, COUNT_OF(texts));
}

TEST(a_state_is_reused_only_by_a_text_that_goes_on_from_it)
{
    static const Text texts[] = {{1, false}, {2, true}, {13, true}, {13, false}, {300, true}, {299, false}};
    check_texts("qwen3_5", 1, texts, COUNT_OF(texts));
    check_texts("lfm2", 1, texts, COUNT_OF(texts));
}

/* The prompts differ in their first tokens. The second is read over several steps where the model allows, and
 * Phi's pass its short length on the way. */
static Reply batch_prompt(const Setup *setup, int number)
{
    static const int lengths[] = {14, 600, 1, 5, 30, 2, 16};
    const Config *config = &setup->settings.source.config;
    Reply r = made_up_prompt(MIN(lengths[number], config->learned_positions ? 40 : 600));
    r.ids.items[0] = number;
    return r;
}

/* Each slot takes the next prompt as soon as it is free. Slot 0 starts a step early, so that steps hold
 * prompts beside next tokens. */
static void answer_in_slots(Setup *setup, int slots, TokenIds *texts, int count)
{
    AUTO(generation_free) Generation g = load_for(setup, 600, slots);
    Reply *replies = host_zeroed(slots, sizeof *replies);
    for (int started = 0, finished = 0; finished < count;) {
        for (int slot = 0; slot < (g.steps ? slots : 1) && started < count; slot++) {
            if (replies[slot].is_running)
                continue;
            replies[slot].ids = batch_prompt(setup, started).ids;
            reply_start(&g, &replies[slot], started++);
        }
        assert_ok(generation_step(&g, replies));
        for (Reply *r = replies; r < replies + slots; r++) {
            if (r->is_running || !r->ids.items)
                continue;
            texts[r->number] = r->ids;
            r->ids = (TokenIds){0};
            finished++;
        }
    }
    for (int slot = 0; slot < slots; slot++)
        reply_free(&replies[slot]);
    free(replies);
    setup_close(setup);
}

static void check_batch(const char *family, int temperature)
{
    enum { COUNT = 7 };
    TokenIds texts[2][COUNT];
    for (int batched = 0; batched < 2; batched++)
        answer_in_slots(
            open_parity_run(FOR_GENERATE, family, true, NULL, "max-tokens=6 temperature=%d", temperature),
            batched ? 5 : 1, texts[batched], COUNT);
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal(texts[1][i].count, texts[0][i].count);
        assert_memory_equal(texts[1][i].items, texts[0][i].items, texts[0][i].count * sizeof(int32_t));
        free(texts[0][i].items);
        free(texts[1][i].items);
    }
}

TEST(batched_greedy_answers_equal_single_ones)
{
    for (const char *const *family = parity_families(); *family; family++)
        check_batch(*family, 0);
}

TEST(sampled_answers_do_not_depend_on_the_batch)
{
    check_batch("llama", 2);
}

TEST(learned_positions_end_the_text)
{
    Reply r = made_up_prompt(60);
    Setup *setup = open_parity_run(FOR_GENERATE, "gpt2", false, NULL, "max-tokens=50");
    generate(setup, &r);
    assert_int_equal(r.ids.count,
                     setup->settings.source.config.max_positions + 1); /* the last is never read */
    setup_close(setup);

    setup = open_parity_run(FOR_GENERATE, "gpt2", false, NULL, "max-tokens=1");
    assert_fails(prompt_check_length(&(Generation){setup}, r.ids.count), "65 tokens", "64 positions");
    setup_close(setup);
    reply_free(&r);
}

/* An argument chooses tests by a glob. */
int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(greedy_tokens_are_those_of_transformers),
        cmocka_unit_test(a_prompt_of_several_chunks_is_read_as_one),
        cmocka_unit_test(long_rope_reads_the_text_again_when_its_factors_change),
        cmocka_unit_test(a_state_is_reused_only_by_a_text_that_goes_on_from_it),
        cmocka_unit_test(batched_greedy_answers_equal_single_ones),
        cmocka_unit_test(sampled_answers_do_not_depend_on_the_batch),
        cmocka_unit_test(learned_positions_end_the_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
