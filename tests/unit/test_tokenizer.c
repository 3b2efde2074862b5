/* Encoding and decoding, against what the `tokenizers` package gave for each pipeline. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "data/json.h"
#include "data/tokenizer/tokenizer.h"
#include "tests/support/support.h"

static Path pipeline_path(const char *pipeline)
{
    return fixture_path(path_join("tokenizers", pipeline).text);
}

static Tokenizer *open_pipeline(const char *pipeline)
{
    Tokenizer *tokenizer = NULL;
    assert_ok(tokenizer_open(pipeline_path(pipeline).text, &tokenizer));
    return tokenizer;
}

static void assert_decodes(const Tokenizer *tokenizer, TokenIds ids, bool skip_special, const char *expected)
{
    char *text = tokenizer_decode(tokenizer, ids.items, ids.count, skip_special);
    assert_string_equal(text, expected);
    free(text);
}

/* From `first` on, the row holds ids, their text, and their text without special tokens. */
static void check_decoding(const Tokenizer *tokenizer, const json_t *row, size_t first)
{
    const json_t *list = json_array_get(row, first);
    TokenIds ids = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        ARRAY_PUSH(&ids, (int32_t)json_integer_value(json_array_get(list, i)));
    assert_decodes(tokenizer, ids, false, json_string_value(json_array_get(row, first + 1)));
    assert_decodes(tokenizer, ids, true, json_string_value(json_array_get(row, first + 2)));
    free(ids.items);
}

static TokenIds encode(Tokenizer *tokenizer, const json_t *text)
{
    TokenIds ids = {0};
    if (json_is_string(text))
        assert_ok(tokenizer_encode(tokenizer, json_string_value(text), json_string_length(text), &ids));
    return ids;
}

/* Releases `ids`, which came from `text`. */
static void check_ids(TokenIds ids, const json_t *text, const json_t *expected)
{
    bool same = ids.count == (int64_t)json_array_size(expected);
    for (int64_t i = 0; same && i < ids.count; i++)
        same = ids.items[i] == json_integer_value(json_array_get(expected, i));
    free(ids.items);
    if (!same)
        fail_msg("other ids for \"%s\"", json_string_value(text));
}

/* The row holds a text, a second one or null, a limit, ids and types. */
static void check_framing(Tokenizer *tokenizer, const json_t *row)
{
    const json_t *text = json_array_get(row, 0), *pair = json_array_get(row, 1);
    TokenIds first = encode(tokenizer, text), second = encode(tokenizer, pair), ids = {0}, types = {0};
    int64_t whole = tokenizer_frame(tokenizer, &first, json_is_null(pair) ? NULL : &second,
                                    (int32_t)json_integer_value(json_array_get(row, 2)), &ids, &types);
    assert_int_equal(whole, first.count + second.count + (json_is_null(pair) ? 2 : 3));
    check_ids(ids, text, json_array_get(row, 3));
    check_ids(types, text, json_array_get(row, 4));
    free(first.items);
    free(second.items);
}

/* The row holds a text, offsets in it, and their places. */
static void check_placing(Tokenizer *tokenizer, const json_t *row)
{
    const json_t *text = json_array_get(row, 0), *expected = json_array_get(row, 2);
    int64_t offsets[64], places[COUNT_OF(offsets)], count = (int64_t)json_array_size(expected);
    assert_in_range(count, 1, COUNT_OF(offsets));
    for (int64_t i = 0; i < count; i++)
        offsets[i] = json_integer_value(json_array_get(json_array_get(row, 1), i));
    TokenIds plain = encode(tokenizer, text), ids = {0};
    ARRAY_PUSH(&ids, NO_TOKEN); /* places count what was there before */
    assert_ok(tokenizer_encode_placing(tokenizer, json_string_value(text), json_string_length(text), offsets,
                                       count, &ids, places));
    assert_int_equal(ids.count, 1 + plain.count);
    assert_memory_equal(ids.items + 1, plain.items, plain.count * sizeof *ids.items);
    for (int64_t i = 0; i < count; i++)
        if (places[i] != 1 + json_integer_value(json_array_get(expected, i)))
            fail_msg("another place for byte %d of \"%s\"", (int)offsets[i], json_string_value(text));
    free(plain.items);
    free(ids.items);
}

/* Closes the tokenizer. */
static void check_pipeline(Tokenizer *tokenizer, const char *pipeline)
{
    json_t *expected = NULL;
    assert_ok(json_read_object(path_join(pipeline_path(pipeline).text, "expected.json").text, &expected));
    const json_t *bos = json_array_get(json_member(expected, "bos"), 0);
    assert_int_equal(tokenizer_added_bos(tokenizer), bos ? json_integer_value(bos) : NO_TOKEN);
    assert_int_equal(tokenizer_size(tokenizer), json_integer_value(json_member(expected, "size")));

    const json_t *texts = json_member(expected, "texts"), *any_ids = json_member(expected, "any_ids");
    assert_true(json_array_size(texts) > 0 && json_array_size(any_ids) > 0);
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const json_t *row = json_array_get(texts, i);
        check_ids(encode(tokenizer, json_array_get(row, 0)), json_array_get(row, 0), json_array_get(row, 1));
        check_decoding(tokenizer, row, 1);
    }
    for (size_t i = 0; i < json_array_size(any_ids); i++)
        check_decoding(tokenizer, json_array_get(any_ids, i), 0);
    for (size_t i = 0; i < json_array_size(json_member(expected, "framings")); i++)
        check_framing(tokenizer, json_array_get(json_member(expected, "framings"), i));
    assert_true(json_array_size(json_member(expected, "placings")) > 0);
    for (size_t i = 0; i < json_array_size(json_member(expected, "placings")); i++)
        check_placing(tokenizer, json_array_get(json_member(expected, "placings"), i));
    json_decref(expected);
    tokenizer_close(tokenizer);
}

static void matches_tokenizers(void **pipeline)
{
    check_pipeline(open_pipeline(*pipeline), *pipeline);
}

/* The pipeline's vocabulary as a vocab.txt, with `config` as its tokenizer_config.json. */
static Tokenizer *open_as_list(const char *pipeline, const char *line_end, const char *config)
{
    json_t *description = NULL, *id;
    assert_ok(json_read_object(path_join(pipeline_path(pipeline).text, "tokenizer.json").text, &description));
    char lines[4096] = "";
    const char *token;
    json_object_foreach (json_member(json_member(description, "model"), "vocab"), token, id) {
        text_append(lines, sizeof lines, "%s%s", token, line_end);
    }
    json_decref(description);
    scratch_file("list/vocab.txt", lines);
    scratch_file("list/tokenizer_config.json", config);
    Tokenizer *tokenizer = NULL;
    assert_ok(tokenizer_open(scratch_path("list").text, &tokenizer));
    return tokenizer;
}

TEST(a_vocab_txt_gives_the_same_as_its_tokenizer_json)
{
    check_pipeline(open_as_list("bert", "\n", "{\"strip_accents\": null}"), "bert");
    check_pipeline(
        open_as_list("bert-cased", "\r\n", "{\"do_lower_case\": false, \"tokenize_chinese_chars\": false}"),
        "bert-cased");
}

TEST(a_text_that_spells_its_bos_gets_only_that_one)
{
    Tokenizer *tokenizer = open_pipeline("llama3");
    TokenIds ids = {0};
    assert_ok(tokenizer_encode(tokenizer, "<s>", 3, &ids));
    assert_int_equal(ids.count, 1);
    assert_int_equal(ids.items[0], tokenizer_added_bos(tokenizer));
    free(ids.items);
    tokenizer_close(tokenizer);
}

TEST(an_offset_inside_a_composed_character_is_placed_at_it)
{
    static const char text[] = "\n\u0301e\u0301\u1112\u1161\u11ab面";
    static const int64_t offsets[] = {0, 1, 3, 4, 6, 9, 12, 15, 18, 99};
    static const char *const rests[] = {"\n\u0301é한面", "\u0301é한面", "é한面", "é한面", "한面",
                                        "한面",          "한面",        "面",    "",      ""};
    Tokenizer *tokenizer = open_pipeline("qwen2");
    TokenIds ids = {0};
    int64_t places[COUNT_OF(offsets)];
    assert_ok(
        tokenizer_encode_placing(tokenizer, text, strlen(text), offsets, COUNT_OF(offsets), &ids, places));
    for (int i = 0; i < COUNT_OF(offsets); i++)
        assert_decodes(tokenizer, (TokenIds){ids.items + places[i], ids.count - places[i]}, false, rests[i]);
    free(ids.items);
    tokenizer_close(tokenizer);
}

/* `found` is what lies where the token is, and null for none. */
static void check_found(Tokenizer *tokenizer, const char *text, const char *found, bool special)
{
    size_t start = 0, end = 0;
    int32_t id = tokenizer_find_added(tokenizer, text, strlen(text), &start, &end);
    assert_int_equal(tokenizer_is_special(tokenizer, id), special);
    assert_int_equal(id == NO_TOKEN, !found);
    if (found) {
        assert_ptr_equal(text + start, strstr(text, found));
        assert_int_equal(end - start, strlen(found));
        assert_decodes(tokenizer, (TokenIds){&id, 1}, false, found);
    }
}

TEST(added_tokens_are_found_without_their_spaces)
{
    Tokenizer *tokenizer = open_pipeline("llama2");
    check_found(tokenizer, "é  <left> </s>", "<left>", true);
    check_found(tokenizer, "<right> \n", "<right>", false);
    check_found(tokenizer, "ryes <a>b", "<a>b", false);
    check_found(tokenizer, "a spelt <s>", "spelt", false);
    check_found(tokenizer, "<s", NULL, false);
    check_found(tokenizer, "", NULL, false);
    tokenizer_close(tokenizer);
}

TEST(invalid_utf8_fails_and_appends_nothing)
{
    static const char *const texts[] = {"caf\xe9 noir",        "caf\xc3", "caf\xc0\x80", "caf\xed\xa0\x80",
                                        "caf\xf4\x90\x80\x80", "caf\x80"};
    Tokenizer *tokenizer = open_pipeline("qwen2");
    TokenIds ids = {0};
    assert_ok(tokenizer_encode(tokenizer, "a", 1, &ids));
    for (int i = 0; i < COUNT_OF(texts); i++)
        assert_fails(tokenizer_encode(tokenizer, texts[i], strlen(texts[i]), &ids), "UTF-8 at byte 4");
    assert_int_equal(ids.count, 1);
    free(ids.items);
    tokenizer_close(tokenizer);
}

/* The processor time to encode `unit`, repeated to about `size` bytes. */
static double seconds_to_encode(Tokenizer *tokenizer, const char *unit, size_t size)
{
    size_t unit_size = strlen(unit);
    size -= size % unit_size;
    char *text = host_zeroed(size, 1);
    for (size_t i = 0; i < size; i++)
        text[i] = unit[i % unit_size];
    TokenIds ids = {0};
    clock_t start = clock();
    assert_ok(tokenizer_encode(tokenizer, text, size, &ids));
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    assert_true(ids.count > 0);
    free(ids.items);
    free(text);
    return seconds;
}

/* 32 times the text would take 1,024 times as long if any stage were quadratic. */
TEST(long_texts_and_huge_words_take_near_linear_time)
{
    static const char *const pipelines[] = {"smollm2", "qwen2", "llama2"};
    static const char *const units[] = {"a", " ", "\n ", "7", "the café ", "\u0301\u0323", " <left>", "<a"};
    for (int i = 0; i < COUNT_OF(pipelines); i++) {
        Tokenizer *tokenizer = open_pipeline(pipelines[i]);
        for (int j = 0; j < COUNT_OF(units); j++) {
            double brief = seconds_to_encode(tokenizer, units[j], 16 * KIB);
            assert_true(seconds_to_encode(tokenizer, units[j], 512 * KIB) < 200 * brief + 0.1);
        }
        tokenizer_close(tokenizer);
    }
}

static void check_plain_bytes(Tokenizer *tokenizer)
{
    static const char text[] = " a\0\x7f\u00ad\u00a0é🥖\n";
    TokenIds ids = {0};
    assert_ok(tokenizer_encode(tokenizer, text, sizeof text - 1, &ids));
    assert_int_equal(ids.count, sizeof text - 1);
    for (int64_t i = 0; i < ids.count; i++)
        assert_int_equal(ids.items[i], (uint8_t)text[i]);
    ARRAY_PUSH(&ids, tokenizer_eos(tokenizer));
    assert_decodes(tokenizer, ids, true, " a\ufffd\x7f\u00ad\u00a0é🥖\n");
    assert_int_equal(tokenizer_eos(tokenizer), 256);
    assert_int_equal(tokenizer_size(tokenizer), BYTE_TOKENIZER_SIZE);
    assert_int_equal(tokenizer_added_bos(tokenizer), NO_TOKEN);
    free(ids.items);
    tokenizer_close(tokenizer);
}

TEST(plain_bytes_are_the_same_in_memory_and_from_their_files)
{
    check_plain_bytes(tokenizer_for_bytes());
    Tokenizer *reopened = NULL;
    assert_ok(tokenizer_write_for_bytes(scratch_path("bytes").text));
    assert_ok(tokenizer_open(scratch_path("bytes").text, &reopened));
    check_plain_bytes(reopened);
}

TEST(decoding_mends_broken_sequences_and_skips_unknown_ids)
{
    int32_t ids[] = {0xf0, 0x9f, 0xa5, 'a', 0xed, 0xa0, 'b', -100, 257, INT32_MAX, 0xe2, 0x82};
    Tokenizer *tokenizer = tokenizer_for_bytes();
    assert_decodes(tokenizer, (TokenIds){ids, COUNT_OF(ids)}, false, "\ufffda\ufffd\ufffdb\ufffd");
    assert_decodes(tokenizer, (TokenIds){0}, false, "");
    tokenizer_close(tokenizer);
}

#define PIPELINE_TEST(pipeline)                                                                              \
    {                                                                                                        \
        .name = (pipeline), .test_func = matches_tokenizers, .initial_state = (pipeline)                     \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        PIPELINE_TEST("bert"),
        PIPELINE_TEST("bert-cased"),
        PIPELINE_TEST("gpt2"),
        PIPELINE_TEST("prefix-space"),
        PIPELINE_TEST("smollm2"),
        PIPELINE_TEST("llama3"),
        PIPELINE_TEST("qwen2"),
        PIPELINE_TEST("llama2"),
        PIPELINE_TEST("mistral"),
        PIPELINE_TEST("metaspace-always"),
        PIPELINE_TEST("metaspace-never"),
        PIPELINE_TEST("gemma"),
        PIPELINE_TEST("splits"),
        cmocka_unit_test(a_vocab_txt_gives_the_same_as_its_tokenizer_json),
        cmocka_unit_test(a_text_that_spells_its_bos_gets_only_that_one),
        cmocka_unit_test(an_offset_inside_a_composed_character_is_placed_at_it),
        cmocka_unit_test(added_tokens_are_found_without_their_spaces),
        cmocka_unit_test(invalid_utf8_fails_and_appends_nothing),
        cmocka_unit_test(long_texts_and_huge_words_take_near_linear_time),
        cmocka_unit_test(plain_bytes_are_the_same_in_memory_and_from_their_files),
        cmocka_unit_test(decoding_mends_broken_sequences_and_skips_unknown_ids),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
