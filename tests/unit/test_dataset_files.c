/* Files as people save them, and the temporary files that their tokens go to. */
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zlib.h>

#include "data/formats/limits.h"
#include "tests/unit/dataset_support.h"

#define OPEN_LITERAL(name, literal) open_bytes(name, literal, sizeof(literal) - 1)

static const char A_AND_B[] = "97 *256 | 98 *256";

TEST(every_layout_of_json_gives_the_same_examples)
{
    static const char *const layouts[] = {
        "{\"text\": \"a\"}\n{\"text\": \"b\"}",
        "\xef\xbb\xbf{\"text\": \"a\"}\r\n\r\n \t\r\n{\"text\": \"b\"}\r\n\r\n",
        "{\"text\": \"a\"}\n\xef\xbb\xbf{\"text\": \"b\"}\n",
        "{\"text\": \"a\"}{\"text\": \"b\"}",
        "[{\"text\":\"a\"},{\"text\":\"b\"}]",
        "[\n  {\n    \"text\": \"a\"\n  },\n  {\n    \"text\": \"b\"\n  },\n]\n",
        "{\n  \"text\": \"a\",\n  \"more\": {\"}\": \"}\"}\n}\n{\n  \"text\": \"b\"\n}\n",
    };
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        assert_examples(open_text("d.JSON", layouts[i]), A_AND_B);
        assert_examples(open_text("d", layouts[i]), A_AND_B);
    }
}

TEST(every_encoding_and_line_end_gives_the_same_tokens)
{
    const char *expected = "97 *10 *195 *169 *240 *159 *152 *128 *256"; /* a, LF, U+00E9, U+1F600 */
    assert_examples(open_text("d.txt", "a\n\xc3\xa9\xf0\x9f\x98\x80"), expected);
    assert_examples(open_text("d.txt", "a\r\xc3\xa9\xf0\x9f\x98\x80"), expected);
    assert_examples(open_text("d.md", "\xef\xbb\xbf\x61\r\n\xc3\xa9\xf0\x9f\x98\x80"), expected);
    assert_examples(OPEN_LITERAL("d.txt", "\xff\xfe\x61\0\r\0\n\0\xe9\0\x3d\xd8\0\xde"), expected);
    assert_examples(OPEN_LITERAL("d.txt", "\xfe\xff\0a\0\n\0\xe9\xd8\x3d\xde\0"), expected);
    assert_examples(OPEN_LITERAL("d.txt", "\xff\xfe\0\0a\0\0\0\n\0\0\0\xe9\0\0\0\0\xf6\x01\0"), expected);
    assert_fails(OPEN_LITERAL("d.txt", "a\0\n\0\xe9\0\x3d\xd8\0\xde"), "d.txt:1: a zero byte", "--encoding");
    options.encoding = "utf-16le";
    assert_examples(OPEN_LITERAL("d.txt", "a\0\n\0\xe9\0\x3d\xd8\0\xde"), expected);
}

TEST(a_named_encoding_holds_where_there_is_no_mark)
{
    options.encoding = "windows-1252";
    assert_examples(open_text("d.txt", "a\x80"), "97 *226 *130 *172 *256");
    assert_examples(open_text("d.txt", BYTE_ORDER_MARK "a\xe2\x82\xac"), "97 *226 *130 *172 *256");
    assert_fails(open_text("d.txt", "a\n\x81"), "d.txt:2: not valid windows-1252");
    options.encoding = "windows-1258"; /* whose converter holds a letter back, in case an accent follows */
    assert_examples(open_text("d.txt", "ba"), "98 *97 *256");
    options.encoding = "klingon";
    assert_fails(open_text("d.txt", "a"), "\"klingon\"", "--encoding");
}

TEST(text_may_grow_past_a_block_when_it_is_converted)
{
    enum { EUROS = 200000 };
    char *text = memset(host_zeroed(EUROS + 1, 1), 0x80, EUROS);
    for (int i = 99; i < EUROS; i += 100)
        text[i] = ' ';
    options.encoding = "windows-1252";
    assert_ok(open_text("d.txt", text));
    assert_int_equal(dataset_counts(dataset).tokens, EUROS / 100 * (99 * 3 + 1) + 1);
    free(text);
}

TEST(characters_and_records_may_straddle_blocks)
{
    enum { RECORDS = 70000 }; /* of an odd size, so that a block ends after each of their bytes */
    static const char record[] = "{\"text\":\"\xf0\x9f\x98\x80\"}\r\n";
    size_t size = strlen(record);
    char *text = host_zeroed(RECORDS + 1, size);
    for (size_t i = 0; i < RECORDS * size; i++)
        text[i] = record[i % size];
    assert_ok(open_text("d.jsonl", text));
    assert_int_equal(dataset_counts(dataset).examples, RECORDS);
    assert_int_equal(dataset_counts(dataset).tokens, RECORDS * 5);
    text[RECORDS * size] = '?';
    assert_fails(open_text("d.jsonl", text), "d.jsonl:70001: expected a record");
    free(text);
}

TEST(a_pipe_is_judged_by_its_content)
{
    static const char records[] = "{\"text\": \"a\"}\n{\"text\": \"b\"}\n";
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], records, strlen(records)), strlen(records));
    close(ends[1]);
    assert_examples(open_path(path_format("/dev/fd/%d", ends[0]).text), A_AND_B);
    close(ends[0]);
}

static Path append_gzipped(const char *name, const char *text)
{
    Path path = scratch_path(name);
    gzFile file = gzopen(path.text, "ab");
    assert_int_equal(gzputs(file, text), strlen(text));
    assert_int_equal(gzclose(file), Z_OK);
    return path;
}

TEST(any_file_may_be_gzipped)
{
    assert_examples(open_path(append_gzipped("d.txt.gz", "{a").text), "123 *97 *256");
    assert_examples(open_path(append_gzipped("d.CSV.GZ", "text\na\nb\n").text), A_AND_B);
    append_gzipped("d.gz", "{\"text\": \"a\"}\n");
    Path joined = append_gzipped("d.gz", "{\"text\": \"b\"}\n");
    assert_examples(open_path(joined.text), A_AND_B);
    assert_int_equal(truncate(joined.text, file_bytes(joined.text) - 3), 0);
    assert_fails(open_path(joined.text), "d.gz: this gzip file is cut short");
    assert_fails(open_text("e.gz", "\x1f\x8b, but no more of gzip"), "e.gz: this gzip file is damaged");
}

TEST(a_guess_at_plain_text_is_noted)
{
    assert_examples(open_text("notes", "[a]"), "91 *97 *93 *256");
    assert_string_equal(notes, "notes: reading it as one plain text\n");
    assert_examples(open_text("d.txt", "{}"), "123 *125 *256");
    assert_non_null(strstr(notes, "name it .jsonl"));
}

TEST(broken_text_is_named_by_line)
{
    assert_fails(open_text("d.txt", "one\r\ncaf\xe9 two\n"), "d.txt:2: not valid UTF-8", "--encoding");
    assert_fails(open_text("d.jsonl", "{\"text\": \"a\"}\n\n{\"text\": \"\xe9\"}"),
                 "d.jsonl:3: not valid UTF-8");
    assert_fails(open_text("d.txt", "cut short \xf0\x9f"), "d.txt:1: not valid UTF-8");
    assert_fails(open_text("d.txt", "a\n\xf4\x90\x80\x80 b"), "d.txt:2: not valid UTF-8");
    assert_fails(open_text("d.txt", "a\n\xed\xa0\xbd b"), "d.txt:2: not valid UTF-8");
    assert_fails(OPEN_LITERAL("d.txt", "\xff\xfe\n\0\x3d\xd8\x61\0"), "d.txt:2: not valid UTF-16");
    assert_fails(OPEN_LITERAL("d.txt", "one\n\0\0"), "d.txt:2: a zero byte");
}

TEST(broken_json_is_named_by_line)
{
    assert_fails(open_text("d.jsonl", "{\"text\": \"a\"}\n\n{'text': 'b'}\n"),
                 "d.jsonl:3: this record is not valid JSON", "double quotes");
    assert_fails(open_text("d.jsonl", "{\"text\": \"a\"\n{\"text\": \"b\"}\n"), "d.jsonl:1:", "on line 2");
    assert_fails(open_text("d.jsonl", "{\"text\": \"a\"}\n{\"text\": \"b"), "d.jsonl:2:", "cut short");
    assert_fails(open_text("d.json", "\n[{\"text\": \"a\"},\n"),
                 "d.json:2: the array that opens here never closes");
    assert_fails(open_text("d.json", "[\"a\"]"), "d.json:1: expected a record");
    assert_fails(open_text("d.jsonl", "```json\n{\"text\": \"a\"}\n```"), "d.jsonl:1:", "Markdown fence");
    assert_fails(open_text("d.jsonl", "{\"text\": \"a\"}\n// more"), "d.jsonl:2:", "remove this comment");
    assert_fails(open_text("d.jsonl", "My data\n{\"text\": \"a\"}"), "d.jsonl:1: expected a record");
}

TEST(other_files_are_refused_by_name)
{
    assert_fails(open_path(scratch_path("absent.txt").text), "absent.txt: cannot open it");
    char archive[512] = "d.txt";
    strcpy(archive + 257, "ustar");
    assert_fails(open_bytes("d.tar", archive, sizeof archive), "tar archive", "tar xf");
    assert_fails(open_text("d.xlsx", "PK\3\4 xl/workbook.xml"), "workbook", "CSV UTF-8");
    assert_fails(open_text("d.xls", "\xd0\xcf\x11\xe0"), "workbook", "CSV UTF-8");
    assert_fails(open_text("d.zip", "PK\3\4 d.csv"), "zip archive", "unzip");
    assert_fails(open_text("d.parquet", "PAR1\x15\x04"), "Parquet", "cut short");
    assert_fails(open_text("d.txt", "version https://git-lfs"), "git lfs pull");
    assert_fails(open_text("d.txt", ""), "d.txt: there is nothing to train on");
    assert_fails(open_text("d.json", "[]\n"), "d.json: there is nothing to train on");
}

TEST(a_record_past_the_limit_is_refused)
{
    static const char start[] = "\n{\"text\": \"";
    size_t size = RECORD_LIMIT + 4 * KIB;
    char *text = host_zeroed(size, 1);
    memset(text, 'a', size);
    memcpy(text, start, sizeof start - 1);
    assert_fails(open_bytes("d.jsonl", text, size),
                 "d.jsonl:2: this record is larger than the limit of 8 MiB");
    free(text);
}

TEST(temporary_files_go_to_tmpdir_and_have_no_name)
{
    Path data = scratch_file("d.txt", "a"), folder = scratch_path("spool");
    Path before = path_format("%s", getenv("TMPDIR") ? getenv("TMPDIR") : "");
    setenv("TMPDIR", folder.text, 1);
    assert_fails(open_path(data.text), "spool: cannot make a temporary file here", "TMPDIR");
    assert_ok(folder_make(folder.text));
    assert_ok(open_path(data.text));
    setenv("TMPDIR", before.text, 1);
    assert_int_equal(rmdir(folder.text), 0);
    assert_string_equal(examples(), "97 *256");
}

TEST(a_full_disk_is_a_clear_error)
{
    Path data = scratch_file("d.txt", "more tokens than the disk has room for");
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){16, before.rlim_max}), 0);
    Status status = open_path(data.text);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_fails(status, "heft-tokens-", "cannot write it", "free some space or set TMPDIR");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DATASET_TEST(every_layout_of_json_gives_the_same_examples),
        DATASET_TEST(every_encoding_and_line_end_gives_the_same_tokens),
        DATASET_TEST(a_named_encoding_holds_where_there_is_no_mark),
        DATASET_TEST(text_may_grow_past_a_block_when_it_is_converted),
        DATASET_TEST(characters_and_records_may_straddle_blocks),
        DATASET_TEST(a_pipe_is_judged_by_its_content),
        DATASET_TEST(any_file_may_be_gzipped),
        DATASET_TEST(a_guess_at_plain_text_is_noted),
        DATASET_TEST(broken_text_is_named_by_line),
        DATASET_TEST(broken_json_is_named_by_line),
        DATASET_TEST(other_files_are_refused_by_name),
        DATASET_TEST(a_record_past_the_limit_is_refused),
        DATASET_TEST(temporary_files_go_to_tmpdir_and_have_no_name),
        DATASET_TEST(a_full_disk_is_a_clear_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
