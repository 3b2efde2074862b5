/* What each kind of record trains on. With the tokenizer of bytes, "a" is 97 and EOS is 256. */
#include "tests/unit/dataset_support.h"

/* <s> is 0 and goes before a text, </s> is 1, "a" is 2 and "b" is 3. */
static const char BOS_TOKENIZER[] =
    "{\"added_tokens\": [{\"id\": 0, \"content\": \"<s>\", \"special\": true, \"normalized\": false},"
    "                    {\"id\": 1, \"content\": \"</s>\", \"special\": true, \"normalized\": false}],"
    " \"post_processor\": {\"type\": \"TemplateProcessing\","
    "   \"single\": [{\"SpecialToken\": {\"id\": \"<s>\", \"type_id\": 0}},"
    "                {\"Sequence\": {\"id\": \"A\", \"type_id\": 0}}],"
    "   \"special_tokens\": {\"<s>\": {\"id\": \"<s>\", \"ids\": [0], \"tokens\": [\"<s>\"]}}},"
    " \"model\": {\"type\": \"BPE\", \"merges\": [\"a b\"],"
    "   \"vocab\": {\"<s>\": 0, \"</s>\": 1, \"a\": 2, \"b\": 3, \"ab\": 4}}}";
static const char NAMES_EOS[] = "{\"eos_token\": \"</s>\"}";

static Status open_records(const char *text)
{
    return open_text("d.jsonl", text);
}

TEST(text_is_cut_into_windows_that_count_as_neither_cut_nor_dropped)
{
    options.seq_len = 3;
    assert_examples(open_records("{\"text\": \"abcd\"}\n{\"text\": \"efg\"}\n"),
                    "97 *98 *99 | 100 *256 | 101 *102 *103");
    DatasetCounts counts = dataset_counts(dataset);
    assert_int_equal(counts.tokens, 8);
    assert_int_equal(counts.targets, 5);
    assert_int_equal(counts.longest, 3);
    assert_int_equal(counts.cut + counts.dropped, 0);
    assert_string_equal(notes, "");
    assert_examples(open_text("d.txt", "abcd"), "97 *98 *99 | 100 *256");
}

TEST(only_the_completion_and_eos_are_trained)
{
    assert_examples(open_records("{\"prompt\": \"ab\", \"completion\": \"c\"}\n"
                                 "{\"prompt\": \"a\", \"completion\": \"\"}\n"
                                 "{\"prompt\": \"\", \"completion\": \"de\"}\n"),
                    "97 98 *99 *256 | 97 *256 | 100 *101 *256");
    assert_true(dataset_has_token(dataset, 256));
    assert_true(dataset_has_token(dataset, 'b'));
    assert_false(dataset_has_token(dataset, 'z'));
    assert_false(dataset_has_token(dataset, NO_TOKEN));
}

TEST(a_cut_answer_gets_no_eos_and_one_cut_to_nothing_is_dropped)
{
    options.seq_len = 4;
    assert_examples(open_records("{\"prompt\": \"ab\", \"completion\": \"cde\"}\n"
                                 "{\"prompt\": \"abcd\", \"completion\": \"efgh\"}\n"
                                 "{\"text\": \"\"}\n"),
                    "97 98 *99 *100");
    assert_int_equal(dataset_counts(dataset).targets, 2);
    assert_int_equal(dataset_counts(dataset).cut, 1);
    assert_int_equal(dataset_counts(dataset).dropped, 2);
    assert_int_equal(dataset_counts(dataset).lost_targets, 7);
    assert_int_equal(dataset_counts(dataset).needed_seq_len, 9);
    assert_false(dataset_has_token(dataset, 256));
    assert_string_equal(
        notes, "d.jsonl: cut 1 example at --seq-len 4 (first on line 1), losing 2 trained tokens; "
               "--seq-len 6 would keep them\n"
               "d.jsonl: dropped 1 example with no trained token within --seq-len 4 (first on line 2), "
               "losing 5 trained tokens; --seq-len 9 would keep them\n"
               "d.jsonl: in all, --seq-len 4 cuts off 7 trained tokens; --seq-len 9 would keep them\n"
               "d.jsonl: dropped 1 example with nothing to train on (first on line 3)\n");
}

TEST(it_fails_when_no_target_is_left)
{
    options.seq_len = 2;
    assert_fails(open_records("{\"prompt\": \"ab\", \"completion\": \"c\"}"),
                 "d.jsonl:1: no example has a trained token within --seq-len 2; --seq-len 4 would keep");
    assert_fails(open_records("{\"input_ids\": [1, 2], \"labels\": [1, -100]}"),
                 "d.jsonl:1: no record has anything to train on");
    options.seq_len = 1;
    assert_fails(open_records("{\"text\": \"ab\"}"), "--seq-len 1", "at least 2");
}

TEST(bos_comes_once_and_a_token_across_the_prompts_end_is_trained)
{
    use_tokenizer(BOS_TOKENIZER, NAMES_EOS);
    assert_examples(open_records("{\"text\": \"ab\"}\n{\"text\": \"<s>ab\"}"), "0 *4 *1 | 0 *4 *1");
    assert_examples(open_text("d.txt", "ab"), "0 *4 *1");
    assert_examples(open_text("d.txt", "<s>ab"), "0 *4 *1");
    assert_examples(open_records("{\"prompt\": \"a\", \"completion\": \"b\"}\n"
                                 "{\"prompt\": \"<s>a\", \"completion\": \"b\"}\n"
                                 "{\"prompt\": \"\", \"completion\": \"b\"}\n"),
                    "0 *4 *1 | 0 *4 *1 | 0 *3 *1");
    assert_examples(open_records("{\"prompt\": \"b\", \"completion\": \"a\"}"), "0 3 *2 *1");
    assert_examples(open_records("{\"question\": \"a\", \"answer\": \"b\"}"), "0 2 *3 *1");
}

TEST(eos_is_masked_by_position_even_where_it_is_also_the_padding)
{
    use_tokenizer(BOS_TOKENIZER, "{\"eos_token\": \"</s>\", \"pad_token\": \"</s>\"}");
    assert_examples(open_records("{\"prompt\": \"a</s>\", \"completion\": \"b\"}"), "0 2 1 *3 *1");
    assert_examples(open_records("{\"input_ids\": [2, 3, 1, 1, 1], \"attention_mask\": [1, 1, 1, 0, 0]}"),
                    "2 *3 *1");
}

TEST(eos_is_the_tokenizers_or_else_the_models)
{
    options.model_eos = 3;
    use_tokenizer(BOS_TOKENIZER, NAMES_EOS);
    assert_examples(open_text("d.txt", "a"), "0 *2 *1");
    use_tokenizer("{\"model\": {\"type\": \"BPE\", \"vocab\": {\"a\": 0, \"b\": 1}, \"merges\": []}}", "{}");
    assert_examples(open_text("d.txt", "ab"), "0 *1 *3");
    options.model_eos = NO_TOKEN;
    assert_examples(open_text("d.txt", "ab"), "0 *1");
    assert_non_null(strstr(notes, "will not learn to stop"));
}

TEST(ids_are_taken_as_given_with_no_tokenizer)
{
    tokenizer_close(tokenizer);
    tokenizer = NULL;
    options.seq_len = 4;
    assert_examples(open_records("{\"input_ids\": [1, 2, 3, 4, 5]}\n"
                                 "{\"input_ids\": [1, 2, 3, 4], \"labels\": [7, 2, -100, 9]}\n"
                                 "{\"input_ids\": [1.0, 2.0], \"labels\": null}\n"),
                    "1 *2 *3 *4 | 1 *2 3 4>9 | 1 *2");
    assert_int_equal(dataset_counts(dataset).cut, 1);
    assert_true(dataset_has_token(dataset, 9));
    assert_false(dataset_has_token(dataset, 7));
    assert_fails(open_records("{\"text\": \"a\"}"), "this model has no tokenizer");
}

TEST(padding_is_left_out)
{
    assert_examples(open_records("{\"input_ids\": [0, 5, 6, 0], \"attention_mask\": [0, 1, 1, 0]}\n"
                                 "{\"input_ids\": [7, 8, 0], \"attention_mask\": [true, true, false]}\n"),
                    "5 *6 | 7 *8");
    assert_string_equal(notes, "d.jsonl:1: leaving out the padding that \"attention_mask\" marks with 0\n");
    assert_fails(open_records("{\"input_ids\": [5, 6, 7], \"attention_mask\": [1, 0, 1]}"),
                 "d.jsonl:1: attention_mask[1] is 0 inside the example");
    assert_fails(open_records("{\"input_ids\": [5, 6], \"attention_mask\": [1, \"0\"]}"),
                 "attention_mask[1] is neither 0 nor 1");
}

TEST(bad_ids_are_named)
{
    assert_fails(open_records("{\"input_ids\": [1, 2]}\n{\"input_ids\": [1, 257]}"),
                 "d.jsonl:2: input_ids[1] is 257, outside the model's vocabulary of 0 to 256");
    assert_fails(open_records("{\"input_ids\": [1, 4294967297]}"), "input_ids[1] is 4294967297");
    assert_fails(open_records("{\"input_ids\": [1, 2], \"labels\": [1, -1]}"), "labels[1] is -1", "-100");
    assert_fails(open_records("{\"input_ids\": [1, 2], \"labels\": [2]}"),
                 "\"labels\" has length 1, but \"input_ids\" has length 2");
    assert_fails(open_records("{\"input_ids\": [1, 2.5]}"), "input_ids[1] is not a whole number");
    assert_fails(open_records("{\"input_ids\": [[1, 2]]}"), "input_ids[0] is not a whole number",
                 "flat list");
    assert_fails(open_records("{\"input_ids\": \"1 2\"}"), "\"input_ids\" is not a list");
    options.vocab_size = 256;
    assert_fails(open_records("{\"text\": \"a\"}"), "d.jsonl:1: the tokenizer gives id 256",
                 "vocab_size is 256");
    assert_fails(open_records("{\"prompt\": \"a\", \"completion\": \"b\"}"), "the tokenizer gives id 256");
}

TEST(keys_match_in_any_spelling_but_only_once)
{
    assert_examples(open_records("{\"Prompt\": \"a\", \"COMPLETION \": \"b\"}\n{\"inputIds\": [1, 2]}"),
                    "97 *98 *256 | 1 *2");
    assert_fails(open_records("{\"text\": \"a\", \"Text\": \"b\"}"),
                 "d.jsonl:1: this record has \"text\" twice");
    assert_fails(open_records("{\"text\": \"a\", \"text\": \"b\"}"), "d.jsonl:1:", "duplicate", "keep one");
}

TEST(unused_keys_and_precedence_are_each_noted_once)
{
    assert_examples(open_records("{\"text\": \"a\", \"id\": 18446744073709551615}\n"
                                 "{\"text\": \"b\", \"id\": 2, \"prompt\": null}\n"
                                 "{\"text\": \"x\", \"prompt\": \"a\", \"completion\": \"b\"}\n"
                                 "{\"text\": \"x\", \"input_ids\": [1, 2]}\n"),
                    "97 *256 | 98 *256 | 97 *98 *256 | 1 *2");
    assert_string_equal(notes,
                        "d.jsonl:1: training on \"text\", and ignoring \"id\"\n"
                        "d.jsonl:3: training on \"prompt\" and \"completion\", and ignoring \"text\"\n");
}

TEST(other_kinds_of_record_are_refused_by_name)
{
    assert_fails(open_records("{\"messages\": [], \"text\": \"a\"}"),
                 "d.jsonl:1: this record is a conversation");
    assert_fails(open_records("{\"conversations\": []}"), "--chat-template");
    assert_fails(open_records("{\"prompt\": [{\"role\": \"user\"}], \"completion\": []}"), "--chat-template");
    assert_fails(open_records("{\"text\": \"a\", \"label\": 0}"), "class label");
    assert_fails(open_records("{\"input_ids\": [1, 2], \"labels\": 0}"), "class label");
    assert_fails(open_records("{\"prompt\": \"a\", \"chosen\": \"b\"}"),
                 "this one has \"prompt\", \"chosen\";");
    assert_fails(open_records("{\"text\": null}"), "this one has no key with a value");
    assert_fails(open_records("{\"prompt\": \"a\", \"completion\": 42}"), "\"completion\" is not a string");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DATASET_TEST(text_is_cut_into_windows_that_count_as_neither_cut_nor_dropped),
        DATASET_TEST(only_the_completion_and_eos_are_trained),
        DATASET_TEST(a_cut_answer_gets_no_eos_and_one_cut_to_nothing_is_dropped),
        DATASET_TEST(it_fails_when_no_target_is_left),
        DATASET_TEST(bos_comes_once_and_a_token_across_the_prompts_end_is_trained),
        DATASET_TEST(eos_is_masked_by_position_even_where_it_is_also_the_padding),
        DATASET_TEST(eos_is_the_tokenizers_or_else_the_models),
        DATASET_TEST(ids_are_taken_as_given_with_no_tokenizer),
        DATASET_TEST(padding_is_left_out),
        DATASET_TEST(bad_ids_are_named),
        DATASET_TEST(keys_match_in_any_spelling_but_only_once),
        DATASET_TEST(unused_keys_and_precedence_are_each_noted_once),
        DATASET_TEST(other_kinds_of_record_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
