#include "data/dataset/batches.h"
#include "tests/unit/dataset_support.h"

typedef struct {
    char text[1024];
} Text;

/* An example for each digit, of that many tokens. */
static void open_lengths(const char *digits)
{
    char records[4096] = "";
    for (; *digits; digits++) {
        text_append(records, sizeof records, "{\"input_ids\": [0");
        for (int id = 1; id < *digits - '0'; id++)
            text_append(records, sizeof records, ",%d", id);
        text_append(records, sizeof records, "]}\n");
    }
    assert_ok(open_text("d.jsonl", records));
}

/* The step's example numbers, each followed by a space, with `separator` after every batch. */
static Text describe_step(Batches *batches, const BatchOptions *split, int64_t step, const char *separator)
{
    Text described = {""};
    StepCounts counts, seen = {0};
    assert_ok(batches_step_counts(batches, step, &counts));
    for (int32_t i = 0; i < counts.micro_batches * split->ranks; i++) {
        Batch batch;
        assert_ok(batches_get(batches, step, i / split->ranks, i % split->ranks, &batch));
        assert_in_range(batch.tokens, 0, split->batch_size * split->seq_len);
        assert_in_range(batch.sequences, 0, batch_bound(split).sequences);
        for (int32_t s = 0; s < batch.sequences; s++)
            text_append(described.text, sizeof described.text, "%d ", batch.examples[batch.spans[2 * s]]);
        text_append(described.text, sizeof described.text, "%s", separator);
        seen.examples += batch.sequences;
        seen.tokens += batch.tokens;
        seen.targets += batch.targets;
    }
    assert_int_equal(counts.examples, seen.examples);
    assert_int_equal(counts.tokens, seen.tokens);
    assert_int_equal(counts.targets, seen.targets);
    return described;
}

/* The steps of the first epochs, with ";" after each. */
static Text describe_epochs(BatchOptions split, int64_t epochs, const char *separator)
{
    Text described = {""};
    Batches *batches = batches_open(dataset, &split);
    int64_t steps;
    assert_ok(batches_count_steps(batches, epochs, &steps));
    for (int64_t step = 0; step < steps; step++)
        text_append(described.text, sizeof described.text, "%s;",
                    describe_step(batches, &split, step, separator).text);
    batches_close(batches);
    return described;
}

#define assert_ints(array, ...)                                                                              \
    assert_memory_equal(array, ((int32_t[]){__VA_ARGS__}), sizeof((int32_t[]){__VA_ARGS__}))

TEST(a_batch_holds_examples_end_to_end_and_no_target_crosses_between_them)
{
    assert_ok(open_text("d.jsonl", "{\"prompt\": \"ab\", \"completion\": \"c\"}\n"
                                   "{\"input_ids\": [5, 6, 7], \"labels\": [5, 9, -100]}\n"));
    Batches *batches = batches_open(dataset, &(BatchOptions){2, 1, 1, .seq_len = 4});
    Batch batch;
    assert_ok(batches_get(batches, 0, 0, 0, &batch));
    assert_int_equal(batch.tokens, 7);
    assert_int_equal(batch.sequences, 2);
    assert_int_equal(batch.targets, 3);
    assert_ints(batch.ids, 97, 98, 99, 256, 5, 6, 7);
    assert_ints(batch.positions, 0, 1, 2, 3, 0, 1, 2);
    assert_ints(batch.examples, 0, 0, 0, 0, 1, 1, 1);
    assert_ints(batch.spans, 0, 4, 4, 7);
    assert_ints(batch.target_rows, 1, 2, 4);
    assert_ints(batch.target_ids, 99, 256, 9);
    batches_close(batches);
}

TEST(the_short_last_step_is_taken_and_a_rank_may_get_nothing)
{
    open_lengths("23456");
    assert_string_equal(describe_epochs((BatchOptions){2, 2, 1, .seq_len = 8}, 2, "|").text,
                        "0 1 |2 3 |;4 |;0 1 |2 3 |;4 |;");
    assert_string_equal(describe_epochs((BatchOptions){1, 2, 2, .seq_len = 8}, 1, "|").text,
                        "0 |1 |2 |3 |;4 ||;");
    open_lengths("22");
    assert_string_equal(describe_epochs((BatchOptions){1, 1, 3, .seq_len = 8}, 1, "|").text, "0 |1 ||;");
}

TEST(a_short_step_is_dealt_evenly_to_the_fewest_ranks)
{
    open_lengths("22222");
    assert_string_equal(describe_epochs((BatchOptions){4, 1, 3, .seq_len = 8}, 1, "|").text,
                        "0 1 2 |3 4 ||;");
    open_lengths("222222222");
    assert_string_equal(describe_epochs((BatchOptions){3, 2, 2, .seq_len = 8}, 1, "|").text,
                        "0 1 2 |3 4 5 |6 7 8 ||;");
    assert_string_equal(describe_epochs((BatchOptions){4, 1, 3, .seq_len = 8}, 1, "|").text,
                        "0 1 2 |3 4 5 |6 7 8 |;");
}

TEST(packing_is_next_fit_and_keeps_to_its_epoch)
{
    open_lengths("5362822222");
    assert_string_equal(describe_epochs((BatchOptions){1, 2, 1, .seq_len = 8, .pack = true}, 2, "|").text,
                        "0 1 |2 3 |;4 |5 6 7 8 |;9 |;0 1 |2 3 |;4 |5 6 7 8 |;9 |;");
    open_lengths("562"); /* the third would fit the first row, but that is closed */
    assert_string_equal(describe_epochs((BatchOptions){1, 1, 1, .seq_len = 7, .pack = true}, 1, "").text,
                        "0 ;1 ;2 ;");
}

TEST(a_step_holds_the_same_examples_however_it_is_split)
{
    static const int32_t splits[][3] = {{2, 2, 1}, {1, 4, 1}, {2, 1, 2}, {1, 2, 2}, {1, 1, 4}};
    open_lengths("29384756223948572634");
    for (int pack = 0; pack < 2; pack++) {
        BatchOptions split = {4, 1, 1, .seq_len = 9, .pack = pack, .shuffle = true, .seed = 7};
        Text whole = describe_epochs(split, 3, "");
        for (int i = 0; i < COUNT_OF(splits); i++) {
            split.batch_size = splits[i][0];
            split.grad_accum = splits[i][1];
            split.ranks = splits[i][2];
            assert_string_equal(describe_epochs(split, 3, "").text, whole.text);
        }
    }
}

TEST(any_step_can_be_reached_directly)
{
    enum { STEPS = 20 };
    open_lengths("29384756223948572634");
    for (int pack = 0; pack < 2; pack++) {
        BatchOptions split = {2, 2, 1, .seq_len = 9, .pack = pack, .shuffle = true, .seed = 3};
        Batches *in_turn = batches_open(dataset, &split), *jumping = batches_open(dataset, &split);
        Text expected[STEPS];
        for (int step = 0; step < STEPS; step++)
            expected[step] = describe_step(in_turn, &split, step, "|");
        for (int i = 1; i <= STEPS; i++)
            assert_string_equal(describe_step(jumping, &split, i * 7 % STEPS, "|").text,
                                expected[i * 7 % STEPS].text);
        batches_close(in_turn);
        batches_close(jumping);
    }
}

TEST(each_epoch_and_seed_has_its_own_order)
{
    open_lengths("222222222222");
    BatchOptions split = {12, 1, 1, .seq_len = 2, .shuffle = true};
    Batches *batches = batches_open(dataset, &split);
    Text first = describe_step(batches, &split, 0, ";");
    assert_string_not_equal(first.text, describe_step(batches, &split, 1, ";").text);
    assert_string_equal(first.text, describe_epochs(split, 1, "").text);
    split.seed = 1;
    assert_string_not_equal(first.text, describe_epochs(split, 1, "").text);
    batches_close(batches);
}

TEST(the_order_is_a_permutation_of_any_count)
{
    for (int64_t count = 1; count <= 130; count++) {
        bool seen[130] = {false};
        for (int64_t position = 0; position < count; position++) {
            int64_t number = shuffled_example(5, 2, position, count);
            assert_in_range(number, 0, count - 1);
            assert_false(seen[number]);
            seen[number] = true;
        }
    }
}

TEST(all_orders_of_a_tiny_dataset_are_about_equally_likely)
{
    for (int count = 2, orders = 2; count <= 4; orders *= ++count) {
        int times[4 * 4 * 4 * 4] = {0};
        for (int epoch = 0; epoch < 1000 * orders; epoch++) {
            int64_t code = 0;
            for (int position = 0; position < count; position++)
                code = 4 * code + shuffled_example(0, epoch, position, count);
            times[code]++;
        }
        for (int code = 0; code < COUNT_OF(times); code++)
            if (times[code] > 0)
                assert_in_range(times[code], 870, 1130); /* four standard deviations */
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DATASET_TEST(a_batch_holds_examples_end_to_end_and_no_target_crosses_between_them),
        DATASET_TEST(the_short_last_step_is_taken_and_a_rank_may_get_nothing),
        DATASET_TEST(a_short_step_is_dealt_evenly_to_the_fewest_ranks),
        DATASET_TEST(packing_is_next_fit_and_keeps_to_its_epoch),
        DATASET_TEST(a_step_holds_the_same_examples_however_it_is_split),
        DATASET_TEST(any_step_can_be_reached_directly),
        DATASET_TEST(each_epoch_and_seed_has_its_own_order),
        DATASET_TEST(the_order_is_a_permutation_of_any_count),
        DATASET_TEST(all_orders_of_a_tiny_dataset_are_about_equally_likely),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
