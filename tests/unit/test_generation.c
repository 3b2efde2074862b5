/* Generation through the KV cache, against transformers and against the path that has no cache. */
#include <stdlib.h>

#include "tests/support/datasets.h"
#include "tests/support/jobs.h"
#include "tests/support/near.h"
#include "tools/train/stages/evaluate.h"
#include "tools/train/generate.h"

static void generate(Job *job, Generation *g)
{
    g->prompt_count = g->ids.count;
    assert_ok(generation_plan(job, g));
    assert_ok(job_load(job));
    assert_ok(generation_run(job, g, NULL));
}

static void check_continuation(const char *family, bool adapted)
{
    json_t *expected;
    assert_ok(json_read_object(parity_path(family, "expected.json").text, &expected));
    const json_t *prompt = json_member(expected, "prompt");
    const json_t *wanted = json_member(json_member(expected, adapted ? "lora" : "full"), "continuation");
    Generation g = {0};
    for (size_t i = 0; i < json_array_size(prompt); i++)
        ARRAY_PUSH(&g.ids, (int32_t)json_integer_value(json_array_get(prompt, i)));
    Job *job =
        open_parity_job(COMMAND_GENERATE, family, adapted, NULL, "max-tokens=%zu", json_array_size(wanted));
    generate(job, &g);
    assert_int_equal(g.ids.count - g.prompt_count, json_array_size(wanted));
    for (int64_t i = g.prompt_count; i < g.ids.count; i++)
        assert_int_equal(g.ids.items[i], json_integer_value(json_array_get(wanted, i - g.prompt_count)));
    job_close(job);
    generation_free(&g);
    json_decref(expected);
}

TEST(greedy_tokens_are_those_of_transformers)
{
    for (const char *const *family = PARITY_FAMILIES; *family; family++) {
        check_continuation(*family, false);
        check_continuation(*family, true);
    }
}

/* The loss of the last token, from the logits that chose it. */
static double cached_loss(const Job *job, const TokenIds *ids)
{
    int32_t count = job->source.config.vocabulary;
    float *logits = host_zeroed(count, sizeof *logits);
    assert_ok(executor_download(job->executor, job->compiled->model.logits, 0, count, logits));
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

    Job *job = open_parity_job(COMMAND_EVAL, family, true, data.text, "batch-size=1 seq-len=1024");
    Dataset *dataset;
    Evaluation evaluation;
    assert_ok(job_plan(job, (GenerationSize){0}));
    DatasetOptions reading = job_dataset_options(job, (Labelling){LABELS_NONE});
    assert_ok(dataset_open(data.text, &reading, NULL, &dataset));
    assert_ok(job_load(job));
    assert_ok(job_evaluate(job, dataset, &evaluation));
    dataset_close(dataset);
    job_close(job);
    return evaluation.loss;
}

static Generation made_up_prompt(int length)
{
    Generation g = {0};
    for (int i = 0; i < length; i++)
        ARRAY_PUSH(&g.ids, (i * i + i / 7) % 67);
    return g;
}

TEST(a_prompt_of_several_chunks_is_read_as_one)
{
    static const char *const families[] = {"llama", "mistral", "qwen2", "qwen3"};
    static const struct {
        int prompt, new_tokens;
    } lengths[] = {{256, 1}, {257, 1}, {255, 4}, {600, 1}, {600, 3}};
    for (int f = 0; f < COUNT_OF(families); f++) {
        for (int i = 0; i < COUNT_OF(lengths); i++) {
            Generation g = made_up_prompt(lengths[i].prompt);
            Job *job = open_parity_job(COMMAND_GENERATE, families[f], true, NULL, "max-tokens=%d",
                                       lengths[i].new_tokens);
            generate(job, &g);
            double wanted = uncached_loss(families[f], &g.ids);
            assert_near(cached_loss(job, &g.ids), wanted, 1e-5 * wanted);
            job_close(job);
            generation_free(&g);
        }
    }
}

TEST(learned_positions_end_the_text)
{
    Generation g = made_up_prompt(60);
    Job *job = open_parity_job(COMMAND_GENERATE, "gpt2", false, NULL, "max-tokens=50");
    generate(job, &g);
    assert_int_equal(g.ids.count, job->source.config.max_positions + 1); /* the last is never read */
    job_close(job);

    g.prompt_count = g.ids.count;
    job = open_parity_job(COMMAND_GENERATE, "gpt2", false, NULL, "max-tokens=1");
    assert_fails(generation_plan(job, &g), "65 tokens", "64 positions");
    job_close(job);
    generation_free(&g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(greedy_tokens_are_those_of_transformers),
        cmocka_unit_test(a_prompt_of_several_chunks_is_read_as_one),
        cmocka_unit_test(learned_positions_end_the_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
