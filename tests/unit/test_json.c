/* JSON files as Python writes them and as editors save them. */
#include <string.h>
#include <uchar.h>

#include "data/json.h"
#include "tests/support/support.h"

static Status read_bytes(const void *contents, size_t size, json_t **object)
{
    Path path = scratch_path("file.json");
    assert_ok(file_write(path.text, contents, size));
    return json_read_object(path.text, object);
}

static Status read_text(const char *text, json_t **object)
{
    return read_bytes(text, strlen(text), object);
}

TEST(pythons_numbers_load_and_others_stay_as_they_are)
{
    json_t *object = NULL;
    assert_ok(
        read_text("{\"huge\": 1000000000000000019884624838656, \"fits\": 9223372036854775807, \"nan\": NaN,"
                  "\"up\": Infinity, \"down\": -Infinity, \"past\": -1e999, \"real\": 2.5e-1,"
                  "\"yes\": true, \"text\": \"\\\" NaN 99999999999999999999\\\\\"}",
                  &object));
    assert_true(json_real_value(json_member(object, "huge")) == 1e30);
    assert_true(json_integer_value(json_member(object, "fits")) == INT64_MAX);
    assert_true(json_is_null(json_object_get(object, "nan")));
    assert_true(json_real_value(json_member(object, "up")) == 1e308);
    assert_true(json_real_value(json_member(object, "down")) == -1e308);
    assert_true(json_real_value(json_member(object, "past")) == -1e308);
    assert_true(json_real_value(json_member(object, "real")) == 0.25);
    assert_true(json_is_true(json_member(object, "yes")));
    assert_string_equal(json_string_value(json_member(object, "text")), "\" NaN 99999999999999999999\\");
    json_decref(object);
}

TEST(a_zero_byte_has_a_stand_in_only_in_keys)
{
    json_t *object = NULL;
    assert_ok(read_text("{\"a\\u0000\" : \"b\\u0000\", \"\\\\u0000\": 1}", &object));
    assert_int_equal(json_string_length(json_member(object, "a" JSON_NUL_IN_KEY)), 2);
    assert_non_null(json_member(object, "\\u0000"));
    json_decref(object);
}

static void assert_holds_the_sample(const void *contents, size_t size)
{
    json_t *object = NULL;
    assert_ok(read_bytes(contents, size, &object));
    assert_string_equal(json_string_value(json_member(object, "é")), "🥖");
    json_decref(object);
}

TEST(every_unicode_encoding_loads_by_its_mark)
{
    char narrow[] = "\ufeff{\"é\": \"🥖\"}";
    char16_t wide[] = u"\ufeff{\"é\": \"🥖\"}";
    char32_t wider[] = U"\ufeff{\"é\": \"🥖\"}";
    assert_holds_the_sample(narrow, strlen(narrow));
    for (int byte_order = 0; byte_order < 2; byte_order++) {
        assert_holds_the_sample(wide, sizeof wide - sizeof *wide);
        assert_holds_the_sample(wider, sizeof wider - sizeof *wider);
        for (int i = 0; i < COUNT_OF(wide); i++)
            wide[i] = __builtin_bswap16(wide[i]);
        for (int i = 0; i < COUNT_OF(wider); i++)
            wider[i] = __builtin_bswap32(wider[i]);
    }
}

TEST(a_fault_is_named_by_file_and_line)
{
    json_t *object = NULL;
    assert_fails(read_text("{\"a\": NaN,\n\"b\": 1,\n\"c\": }", &object), "file.json:3: not valid JSON");
    assert_fails(read_text("{\"a\": \"cut\\", &object), "file.json:1: not valid JSON");
    assert_fails(read_text("", &object), "file.json:1: not valid JSON");
    assert_fails(read_text("[1]", &object), "file.json:1: expected a JSON object");
    assert_fails(read_bytes("\xff\xfe{\0}\0\n", 7, &object), "file.json", "UTF-16LE");
    assert_fails(read_text("version https://git-lfs.github.com/spec/v1\n", &object), "git lfs pull");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pythons_numbers_load_and_others_stay_as_they_are),
        cmocka_unit_test(a_zero_byte_has_a_stand_in_only_in_keys),
        cmocka_unit_test(every_unicode_encoding_loads_by_its_mark),
        cmocka_unit_test(a_fault_is_named_by_file_and_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
