/* A tokenizer's folder: the settings beside tokenizer.json, and what is refused. JSON here has ' for ". */
#include <stdlib.h>
#include <string.h>

#include "data/tokenizer/tokenizer.h"
#include "tests/support/support.h"

#define MODEL "'model': {'vocab': {'a': 0, 'b': 1, 'ab': 2, '<s>': 3, '<e>': 4}, 'merges': ['a b']}"
#define WITH_PART(part) "{" MODEL ", " part "}"
#define WITH_REGEX(regex) WITH_PART("'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': '" regex "'}}")
#define WITH_TEMPLATE(items, ids)                                                                            \
    WITH_PART("'post_processor': {'type': 'TemplateProcessing', 'single': [" items "], "                     \
              "'special_tokens': {'<s>': {'ids': " ids "}}}")
#define BOS_AND_TEXT "{'SpecialToken': {'id': '<s>'}}, {'Sequence': {'id': 'A'}}"

static void write_file(const char *name, const char *contents)
{
    char *text = text_copy(contents);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    scratch_file(path_join("model", name).text, text);
    free(text);
}

/* Empties the folder, and writes its first file. */
static void start_folder(const char *name, const char *contents)
{
    assert_ok(path_remove(scratch_path("model").text));
    write_file(name, contents);
}

static Tokenizer *open_folder(void)
{
    Tokenizer *tokenizer = NULL;
    assert_ok(tokenizer_open(scratch_path("model").text, &tokenizer));
    return tokenizer;
}

static void assert_refused(const char *file, const char *reason)
{
    Tokenizer *tokenizer = NULL;
    assert_fails(tokenizer_open(scratch_path("model").text, &tokenizer), file, reason);
    assert_null(tokenizer);
}

static void assert_encodes(Tokenizer *tokenizer, const char *text, const char *expected)
{
    TokenIds ids = {0};
    assert_ok(tokenizer_encode(tokenizer, text, strlen(text), &ids));
    char listed[100] = "";
    for (int64_t i = 0; i < ids.count; i++)
        text_append(listed, sizeof listed, "%s%d", i > 0 ? " " : "", ids.items[i]);
    assert_string_equal(listed, expected);
    free(ids.items);
}

TEST(the_eos_comes_from_the_config_or_the_map_in_any_spelling)
{
    static const struct {
        const char *config, *map;
        int32_t eos;
    } cases[] = {
        {"{'eos_token': '<e>', 'bos_token': null, 'model_max_length': 1e30}", "{}", 4},
        {"{'eos_token': {'__type': 'AddedToken', 'content': '<e>'}, 'bos_token': {'content': '<s>'}}", "{}",
         4},
        {"{'eos_token': null}", "{}", NO_TOKEN},
        {"{'model_max_length': 1000000000000000019884624838656}", "{}", 5},
        {"{}", "{'eos_token': {'content': '<e>'}}", 4},
        {"{'eos_token': '<gone>'}", "{'eos_token': '<e>'}", 4},
        {"{'eos_token': '<s>', 'added_tokens_decoder': {}}", "{'eos_token': '<e>'}", 3},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        start_folder("tokenizer.json", WITH_PART("'added_tokens': [{'content': '<|endoftext|>'}]"));
        write_file("tokenizer_config.json", cases[i].config);
        write_file("special_tokens_map.json", cases[i].map);
        Tokenizer *tokenizer = open_folder();
        assert_int_equal(tokenizer_eos(tokenizer), cases[i].eos);
        tokenizer_close(tokenizer);
    }
}

TEST(the_config_adds_tokens_and_makes_others_special)
{
    start_folder("tokenizer.json", "{" MODEL "}");
    write_file("tokenizer_config.json", "{'added_tokens_decoder': {'6': {'content': '<y>'}, '5': {'content': "
                                        "'<x>'}}, 'eos_token': '<e>', 'additional_special_tokens': ['<s>']}");
    Tokenizer *tokenizer = open_folder();
    assert_int_equal(tokenizer_size(tokenizer), 7);
    assert_encodes(tokenizer, "<s>ab<x><y><e>", "3 2 5 6 4");
    char *text = tokenizer_decode(tokenizer, (int32_t[]){3, 2, 5, 4}, 4, true);
    assert_string_equal(text, "ab <x>");
    free(text);
    tokenizer_close(tokenizer);
}

TEST(tokens_that_only_the_side_files_name_get_the_next_ids)
{
    start_folder("tokenizer.json", "{" MODEL "}");
    write_file("added_tokens.json", "{'<y>': 6, '<x>': 5}");
    write_file("tokenizer_config.json", "{'additional_special_tokens': ['<z>', '<y>'], 'pad_token': '<p>'}");
    Tokenizer *tokenizer = open_folder();
    assert_encodes(tokenizer, "<x><y><p><z>", "5 6 7 8");
    assert_false(tokenizer_is_special(tokenizer, 5));
    assert_true(tokenizer_is_special(tokenizer, 6));
    tokenizer_close(tokenizer);
}

static int32_t bos_with(const char *description, const char *config)
{
    start_folder("tokenizer.json", description);
    write_file("tokenizer_config.json", config);
    Tokenizer *tokenizer = open_folder();
    int32_t bos = tokenizer_added_bos(tokenizer);
    tokenizer_close(tokenizer);
    return bos;
}

TEST(only_the_post_processor_decides_on_a_bos)
{
    assert_int_equal(bos_with("{" MODEL "}", "{'bos_token': '<s>', 'add_bos_token': true}"), NO_TOKEN);
    assert_int_equal(bos_with(WITH_TEMPLATE(BOS_AND_TEXT, "[3]"), "{'add_bos_token': false}"), 3);
}

TEST(unknown_and_damaged_parts_are_refused_by_name)
{
    static const char *const cases[][2] = {
        {"{'model': {'type': 'Unigram'}}", "model \"Unigram\" is not supported"},
        {"{'model': {'vocab': [['a', 0.5]]}}", "model \"Unigram\" is not supported"},
        {"{'model': {'vocab': {'a': 0}, 'max_input_chars_per_word': 100}}", "\"unk_token\" is missing"},
        {WITH_PART("'post_processor': {'type': 'BertProcessing', 'cls': ['a', 0]}"), "no id for \"sep\""},
        {"{'model': {'merges': [], 'end_of_word_suffix': '</w>'}}", "end_of_word_suffix"},
        {"{'model': {'merges': [], 'dropout': 0.1}}", "dropout"},
        {WITH_PART("'normalizer': {'type': 'Precompiled'}"), "normalizer \"Precompiled\""},
        {WITH_PART(
             "'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Digits'}, {'type': 'X'}]}"),
         "pre_tokenizer \"X\""},
        {WITH_PART("'post_processor': {'type': 'RobertaProcessing'}"), "no id for \"cls\""},
        {WITH_PART("'post_processor': {'type': 'OtherProcessing'}"), "post_processor \"OtherProcessing\""},
        {WITH_PART("'decoder': {'type': 'CTC'}"), "decoder \"CTC\""},
        {WITH_PART("'decoder': {'type': 'Metaspace', 'prepend_scheme': 'twice'}"),
         "prepend_scheme \"twice\""},
        {WITH_PART("'decoder': {'type': 'Metaspace', 'replacement': ''}"), "must be one character"},
        {WITH_PART("'decoder': 7"), "decoder has no \"type\""},
        {WITH_PART("'added_tokens': [{'content': 'x', 'lstrip': 'yes'}]"),
         "\"lstrip\" must be true or false"},
        {WITH_REGEX("[a-z&&[^b]]"), "not supported from `&&"},
        {WITH_REGEX("\\\\p{Han}"), "not supported from `\\p{Han}"},
        {WITH_REGEX("(a"), "does not compile"},
        {WITH_TEMPLATE(BOS_AND_TEXT, "[3, 4]"), "several tokens"},
        {WITH_TEMPLATE(BOS_AND_TEXT, "[5]"), "id 5, which no token has"},
        {WITH_TEMPLATE("", "[3]"), "no place for the text"},
        {"{}", "no \"model\""},
        {"{'model': {'vocab': {'a': -1}, 'merges': []}}", "id of the token \"a\""},
        {"{'model': {'vocab': {'a': 0, 'b': 0}, 'merges': []}}", "\"b\" has the id 0 of another"},
        {"{'model': {'vocab': {'a': 0}, 'merges': ['a']}}", "merge 1 is not a pair"},
        {"{'model': {'vocab': {'a': 0}, 'merges': [['a', 'a']]}}", "needs a token"},
        {"{\n'model': {'voc", "tokenizer.json:2: not valid JSON"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        start_folder("tokenizer.json", cases[i][0]);
        assert_refused("model/tokenizer.json", cases[i][1]);
    }
}

TEST(a_bad_setting_names_its_own_file)
{
    start_folder("tokenizer.json", "{" MODEL "}");
    write_file("tokenizer_config.json", "{'eos_token': '<gone>'}");
    assert_refused("tokenizer_config.json", "\"<gone>\" is not in tokenizer.json");
    write_file("special_tokens_map.json", "{'eos_token': 4}");
    assert_refused("special_tokens_map.json", "must be a string");
}

TEST(a_folder_without_a_tokenizer_json_says_how_to_get_one)
{
    start_folder("tokenizer.model", "");
    assert_refused("tokenizer.model but no tokenizer.json", "save_pretrained");
    start_folder("vocab.json", "{}");
    write_file("merges.txt", "");
    assert_refused("vocab.json but no tokenizer.json", "save_pretrained");
    start_folder("config.json", "{}");
    assert_refused("no tokenizer.json", "copy");
}

TEST(a_vocab_txt_follows_the_files_beside_it)
{
    start_folder("vocab.txt", "<u>\n[CLS]\n[SEP]\ne\n\xc3\xa9\nf");
    assert_refused("model/vocab.txt", "no line [UNK]");
    write_file("tokenizer_config.json", "{'unk_token': '<u>', 'strip_accents': false}");
    write_file("added_tokens.json", "{'later': 7, 'sooner': 6}");
    Tokenizer *tokenizer = open_folder();
    assert_encodes(tokenizer, "E \xc3\x89 x Sooner later", "3 4 0 6 7");
    tokenizer_close(tokenizer);
    write_file("tokenizer_config.json", "{'tokenizer_class': 'BertJapaneseTokenizer'}");
    assert_refused("model", "Japanese");
    start_folder("vocab.txt", "[UNK]\n\xe9\n");
    assert_refused("vocab.txt:2", "not valid UTF-8");
}

TEST(a_missing_unk_token_fails_only_where_it_is_needed)
{
    start_folder("tokenizer.json", "{'model': {'vocab': {'a': 0}, 'merges': [], 'unk_token': '<unk>'}}");
    Tokenizer *tokenizer = open_folder();
    assert_encodes(tokenizer, "aa", "0 0");
    TokenIds ids = {0};
    assert_fails(tokenizer_encode(tokenizer, "aaz", 3, &ids), "no token for \"z\"");
    assert_int_equal(ids.count, 0);
    free(ids.items);
    tokenizer_close(tokenizer);
}

TEST(a_repeated_group_matches_a_long_text)
{
    start_folder("tokenizer.json", WITH_REGEX("(?:a|bb|b)+"));
    Tokenizer *tokenizer = open_folder();
    char *text = host_zeroed(MIB, 1);
    for (int64_t i = 0; i < MIB; i++)
        text[i] = "ab"[i % 2];
    TokenIds ids = {0};
    assert_ok(tokenizer_encode(tokenizer, text, MIB, &ids));
    assert_int_equal(ids.count, MIB / 2);
    free(ids.items);
    free(text);
    tokenizer_close(tokenizer);
}

/* Writes a tokenizer.json of `before`, `count` times `unit`, and `after`. */
static void start_repeating(const char *before, const char *unit, int count, const char *after)
{
    char text[16 * KIB] = "";
    text_append(text, sizeof text, "%s", before);
    for (int i = 0; i < count; i++)
        text_append(text, sizeof text, "%s", unit);
    text_append(text, sizeof text, "%s", after);
    start_folder("tokenizer.json", text);
}

#define DECODERS "{'type': 'Sequence', 'decoders': ["

TEST(each_limit_takes_its_value_and_refuses_the_next)
{
    static const struct {
        const char *before, *unit, *after, *reason;
        int most;
    } cases[] = {
        {"{'model': {'merges': [], 'vocab': {'", "a", "': 0}}}", "more than 4096 bytes", 4096},
        {"{" MODEL ", 'added_tokens': [{'content': '", "a", "'}]}", "more than 256 bytes", 256},
        {"{" MODEL ", 'pre_tokenizer': {'type': 'Split', 'pattern': {'String': '", "a", "'}}}",
         "more than 8192 bytes", 8192},
        {"{" MODEL ", 'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': 'a{", "1", "}'}}}",
         "not supported from `{1111", 3},
        {"{" MODEL ", 'decoder': " DECODERS "{'type': 'Fuse'}", ", {'type': 'Fuse'}", "]}}", "more than 64",
         63},
        {"{" MODEL ", 'decoder': {'type': 'Replace', 'pattern': {'String': 'a'}, 'content': '", "b", "'}}",
         "16 times as long", 16},
        {"{" MODEL ", 'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [", "{'type': 'ByteLevel'}, ",
         "{'type': 'Digits'}]}}", "more than 2 ByteLevel", 2},
        {"{" MODEL ", 'post_processor': {'type': 'TemplateProcessing', 'special_tokens': {'<s>': {'ids': "
         "[3]}}, 'single': [{'Sequence': {'id': 'A'}}",
         ", {'SpecialToken': {'id': '<s>'}}", "]}}", "more than 64 items", 63},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        start_repeating(cases[i].before, cases[i].unit, cases[i].most, cases[i].after);
        tokenizer_close(open_folder());
        start_repeating(cases[i].before, cases[i].unit, cases[i].most + 1, cases[i].after);
        assert_refused("tokenizer.json", cases[i].reason);
    }
    start_repeating("{" MODEL ", 'decoder': ", DECODERS, 9, "]}]}]}]}]}]}]}]}]}}");
    assert_refused("tokenizer.json", "nested more than 8 deep");
    start_folder("tokenizer.json", "{'model': {'vocab': {'a': 4194304}, 'merges': []}}");
    assert_refused("tokenizer.json", "from 0 to 4194303");
}

TEST(a_part_that_would_take_more_than_linear_time_or_memory_fails)
{
    static const char *const cases[][2] = {
        {WITH_REGEX("(a+)+[bc]"), "backtracks too much"},
        {WITH_REGEX("a+[bc]|a"), "backtracks too much"},
        {WITH_PART(
             "'normalizer': {'type': 'Replace', 'pattern': {'String': 'a'}, 'content': 'bbbbbbbbbbbbbbbbb'}"),
         "16 times as long"},
    };
    char *text = memset(host_zeroed(64 * KIB, 1), 'a', 64 * KIB);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        start_folder("tokenizer.json", cases[i][0]);
        Tokenizer *tokenizer = open_folder();
        TokenIds ids = {0};
        assert_fails(tokenizer_encode(tokenizer, text, 64 * KIB, &ids), "tokenizer.json", cases[i][1]);
        free(ids.items);
        tokenizer_close(tokenizer);
    }
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_eos_comes_from_the_config_or_the_map_in_any_spelling),
        cmocka_unit_test(the_config_adds_tokens_and_makes_others_special),
        cmocka_unit_test(tokens_that_only_the_side_files_name_get_the_next_ids),
        cmocka_unit_test(only_the_post_processor_decides_on_a_bos),
        cmocka_unit_test(unknown_and_damaged_parts_are_refused_by_name),
        cmocka_unit_test(a_bad_setting_names_its_own_file),
        cmocka_unit_test(a_folder_without_a_tokenizer_json_says_how_to_get_one),
        cmocka_unit_test(a_vocab_txt_follows_the_files_beside_it),
        cmocka_unit_test(a_missing_unk_token_fails_only_where_it_is_needed),
        cmocka_unit_test(a_repeated_group_matches_a_long_text),
        cmocka_unit_test(each_limit_takes_its_value_and_refuses_the_next),
        cmocka_unit_test(a_part_that_would_take_more_than_linear_time_or_memory_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
