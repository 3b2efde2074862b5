/* A step's gradient does not depend on how its examples are split or packed. Gradients are compared, since
 * Adam would hide a constant factor. */
#include <stdlib.h>

#include "tests/support/runs.h"

#define TOLERANCE 1e-5 /* of each tensor's largest element */

static const int TARGETS[] = {1, 3, 50, 200};

/* A file of the examples from `first` to before `end`. */
static Path write_examples(int first, int end)
{
    char text[4096] = "";
    for (int example = first; example < end; example++) {
        text_append(text, sizeof text, "{\"input_ids\": [1");
        for (int i = 0; i < TARGETS[example]; i++)
            text_append(text, sizeof text, ", %d", (i * i + 7 * i + 13 * example) % 61 + 3);
        text_append(text, sizeof text, "]}\n");
    }
    return scratch_file(path_format("examples-%d-%d.jsonl", first, end).text, text);
}

/* One epoch at a learning rate of 0, so that every step meets the same weights. */
static Setup *train_on(Path data, bool adapted, const char *common, const char *split)
{
    Setup *setup = open_parity_run(FOR_TRAIN, "qwen3", adapted, data.text,
                                   "lr=0 seq-len=256 shuffle=false %s %s", common, split);
    compile_and_train(setup, (TrainObserver){0});
    return setup;
}

/* The worst difference between two runs' last gradients. It closes `setup`. */
static double difference_from(const Setup *reference, Setup *setup)
{
    const Model *wanted_model = &reference->compiled->model, *model = &setup->compiled->model;
    double worst = 0;
    for (int64_t i = 0; i < model->parameters.count; i++) {
        const TensorInfo *info = graph_tensor(model->graph, model->parameters.items[i].tensor);
        if (info->gradient == NO_TENSOR)
            continue;
        float *got = download_gradient(setup, info);
        float *wanted = download_gradient(
            reference, graph_tensor(wanted_model->graph, wanted_model->parameters.items[i].tensor));
        double difference = relative_difference(got, wanted, shape_elements(info->shape));
        free(got);
        free(wanted);
        assert_true(difference >= 0);
        worst = MAX(worst, difference);
    }
    setup_close(setup);
    return worst;
}

static void check_splits(bool adapted, const char *common)
{
    static const char *const splits[] = {
        "batch-size=2 grad-accum=2",           "batch-size=1 grad-accum=4", "batch-size=3 grad-accum=5",
        "pack=true batch-size=1 grad-accum=2", "pack=true batch-size=2",    "batch-size=4 threads=2",
    };
    Path data = write_examples(0, 4);
    Setup *whole = train_on(data, adapted, common, "batch-size=4");
    for (int i = 0; i < COUNT_OF(splits); i++) {
        double difference = difference_from(whole, train_on(data, adapted, common, splits[i]));
        if (difference > TOLERANCE)
            fail_msg("%s: the gradient is off by %.3g", splits[i], difference);
    }
    const char *other = common[0] ? "batch-size=4 seed=1" : "batch-size=2";
    assert_true(difference_from(whole, train_on(data, adapted, common, other)) > 100 * TOLERANCE);
    setup_close(whole);
}

TEST(every_split_gives_one_gradient)
{
    check_splits(false, "");
    check_splits(true, "");
}

TEST(every_split_draws_the_same_dropout)
{
    check_splits(false, "dropout=0.2");
    check_splits(true, "lora-dropout=0.2");
}

TEST(the_short_last_step_has_its_true_weight)
{
    Setup *alone = train_on(write_examples(3, 4), false, "", "batch-size=1");
    Path data = write_examples(0, 4);
    assert_true(difference_from(alone, train_on(data, false, "", "batch-size=3")) <= TOLERANCE);
    assert_true(difference_from(alone, train_on(data, false, "", "batch-size=1 grad-accum=3")) <= TOLERANCE);
    setup_close(alone);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_split_gives_one_gradient),
        cmocka_unit_test(every_split_draws_the_same_dropout),
        cmocka_unit_test(the_short_last_step_has_its_true_weight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
