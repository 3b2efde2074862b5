/* Parquet files give the records of their JSON Lines twins. tests/fixtures/make_parquet.py writes both. */
#include "data/formats/reader.h"
#include "tests/unit/dataset_support.h"

static Status read_all(const char *name, json_t *records)
{
    Path path = path_join(fixture_path("parquet").text, name);
    AUTO(location_release) Location at = {path.text};
    AUTO(reader_close) RecordReader reader = {0};
    TRY(reader_open(&at, (ReadOptions){0}, &reader));
    for (json_auto_t *record = NULL;;) {
        TRY(reader_next(&reader, &record));
        if (!record)
            return STATUS_OK;
        json_array_append(records, record);
    }
}

static void assert_twins(const char *name, const char *twin)
{
    json_auto_t *read = json_array(), *wanted = json_array();
    assert_int_equal(read_all(name, read), STATUS_OK);
    assert_int_equal(read_all(twin, wanted), STATUS_OK);
    assert_true(json_array_size(wanted) > 0);
    AUTO_FREE char *ours = json_dumps(read, 0), *theirs = json_dumps(wanted, 0);
    assert_string_equal(ours, theirs);
}

static void reads_every_codec_page_version_and_encoding(void **state)
{
    (void)state;
    for (const char *const *name = NAMES("snappy", "zstd-v2", "gzip-plain", "deltas"); *name; name++)
        assert_twins(path_format("nested-%s.parquet", *name).text, "nested.jsonl");
}

static void spells_what_json_has_no_type_for(void **state)
{
    (void)state;
    assert_twins("types.parquet", "types.jsonl");
}

static void undoes_the_padding_of_structs(void **state)
{
    (void)state;
    assert_twins("chats.parquet", "chats.jsonl");
}

static void reads_a_page_too_large_for_memory(void **state)
{
    (void)state;
    json_auto_t *records = json_array();
    assert_int_equal(read_all("large-page.parquet", records), STATUS_OK);
    assert_int_equal(json_array_size(records), 17);
    for (size_t i = 0; i < json_array_size(records); i++) {
        const char *text = json_string_value(json_object_get(json_array_get(records, i), "text"));
        assert_int_equal(strspn(text, (char[]){(char)('a' + i), '\0'}), MIB);
    }
}

static void names_what_it_lacks_and_its_limits(void **state)
{
    (void)state;
    json_auto_t *records = json_array();
    assert_fails(read_all("lz4.parquet", records), "lz4.parquet", "LZ4", "write_table");
    assert_fails(read_all("long-text.parquet", records), "long-text.parquet:1", "8 MiB");
    assert_fails(read_all("endless.parquet", records), "endless.parquet", "2000 times");
    assert_fails(read_all("flipped-bit.parquet", records), "flipped-bit.parquet:1", "checksum");
    assert_int_equal(json_array_size(records), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_codec_page_version_and_encoding),
        cmocka_unit_test(spells_what_json_has_no_type_for),
        cmocka_unit_test(undoes_the_padding_of_structs),
        cmocka_unit_test(reads_a_page_too_large_for_memory),
        cmocka_unit_test(names_what_it_lacks_and_its_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
