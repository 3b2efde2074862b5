/* CSV and TSV as people save them, and the choice of their columns. */
#include "data/examples/encoder.h"
#include "data/formats/limits.h"
#include "data/json.h"
#include "tests/unit/dataset_support.h"

#define assert_noted(text) assert_non_null(strstr(notes, text))

static const char THREE[] = "so good=pos | too bad=neg | it is fine=pos";

TEST(every_layout_of_a_table_gives_the_same_examples)
{
    static const char *const layouts[] = {
        "text,label\nso good,pos\ntoo bad,neg\nit is fine,pos",
        "\xef\xbb\xbf\"Text\";\"Category\"\r\nso good;pos\r\n\r\n;\r\ntoo bad;neg\r\nit is fine;pos\r\n\r\n",
        "LABEL\tSentence\rpos\tso good\rneg\ttoo bad\rpos\tit is fine\r",
        "id|review|sentiment\n1|so good|pos\n2|too bad|neg\n3|it is fine|pos\n",
        "text, label\n\"so good\", pos\ntoo bad, \"neg\"\nit is fine, pos \n",
        "so good,pos\ntoo bad,neg\nit is fine,pos\n",
        "pos\tso good\nneg\ttoo bad\npos\tit is fine\n",
        "v1,v2,,\npos,so good,,\nneg,too bad\npos,it is fine,,,\n",
        ",0,1\n0,so good,pos\n1,too bad,neg\n2,it is fine,pos\n",
        "Reviews\nExported on May 1, 2020\n\ntext,label\nso good,pos\ntoo bad,neg\nit is fine,pos\n",
        "sep=;\nAnfrage;Art\nso good;pos\ntoo bad;neg\nit is fine;pos\n",
        "text,label\nso good,pos\n\xef\xbb\xbftext,label\ntoo bad,neg\nit is fine,pos\n",
    };
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        assert_labelled(open_text("d.csv", layouts[i]), THREE);
        assert_labelled(open_text("d.txt", layouts[i]), THREE);
    }
    static const char wide[] = "\xff\xfe\x61\0 \0b\0\t\0x\0\r\0\n\0c\0 \0d\0\t\0y\0";
    assert_labelled(open_bytes("d.tsv", wide, sizeof wide - 1), "a b=x | c d=y");
}

TEST(the_choices_are_shown_and_can_be_overridden)
{
    assert_labelled(open_text("d.csv", "a, b;x\nc, d;y\n"), "a, b=x | c, d=y");
    assert_noted("d.csv: separated by \";\", with no header; text from \"1\", labels from \"2\"\n");
    options.layout = (FileLayout){"2", "1", ","};
    assert_labelled(open_text("d.csv", "a, b;x\nc, d;y\n"), " b;x=a |  d;y=c");
    options.layout = (FileLayout){.separator = "tab", .header = HEADER_PRESENT};
    assert_labelled(open_text("d.csv", "p\tq\na b\tx\nc d\ty\n"), "a b=x | c d=y");
    assert_noted("separated by tabs, with a header on line 1; text from \"p\", labels from \"q\"");
    options.layout = (FileLayout){"1", "2", .header = HEADER_ABSENT};
    assert_labelled(open_text("d.csv", "text,label\na,x\n"), "text=label | a=x");
    options.layout = (FileLayout){"B,a", "c"};
    assert_labelled(open_text("d.csv", "a,b,c\np,q,x\nr,s,y\n"), "q+p=x | s+r=y");
    options.layout = (FileLayout){.separator = "::"};
    assert_fails(open_text("d.csv", "a::b"), "--separator ::");
}

TEST(a_first_row_is_no_header_for_its_label_alone)
{
    assert_labelled(open_text("d.csv", "why so,question\nit is,answer\nhow so,question\n"),
                    "why so=question | it is=answer | how so=question");
    assert_labelled(open_text("d.csv", "a b,1\nc d,0\ne f,0\n"), "a b=1 | c d=0 | e f=0");
}

TEST(quotes_hold_separators_quotes_and_lines)
{
    assert_labelled(open_text("d.csv", "text,label\r\n\"a,\r\n\r\nb, \"\"c\"\"\",x\r\nd,y\r\n"),
                    "a,\n\nb, \"c\"=x | d=y");
    assert_labelled(open_text("d.tsv", "label\ttext\nx\t\"a\nb\tc\nd\"\ny\te\n"), "a\nb\tc\nd=x | e=y");
    assert_fails(open_text("d.csv", "text,label\n\"a\nb\",x\nc,\n"), "d.csv:4: this example has no label");
}

TEST(a_stray_quote_swallows_no_row)
{
    assert_labelled(open_text("d.tsv", "text\tlabel\n\"a\tx\nb\ty\nc\tx\n"), "\"a=x | b=y | c=x");
    assert_noted("d.tsv:2: reading a quote that encloses no cell as plain text");
    assert_labelled(open_text("d.tsv", "text\tlabel\n\"a\tx\nb\ty\nc\"\tx\n"), "\"a=x | b=y | c\"=x");
    assert_labelled(open_text("d.tsv", "x\t\"a b\ny\t\"c\" d\nx\te f\"\n"), "\"a b=x | \"c\" d=y | e f\"=x");
    assert_labelled(open_text("d.csv", "text,label\n\"a,x\n5\" b,y\n\"c, \"d\" e\",x\n"),
                    "\"a=x | 5\" b=y | c, \"d\" e=x");
}

TEST(a_ragged_row_is_named_by_line)
{
    assert_fails(open_text("d.csv", "text,label\n\na,b,x\nc,d,y\n"),
                 "d.csv:3: this row has 3 columns, but line 1 has 2", "double quotes");
    assert_fails(open_text("d.tsv", "text\tlabel\na\tx\nb\n"), "d.tsv:3: this row has 1 column,");
    assert_fails(open_text("d.csv", "text,label\n"), "d.csv: there is no example");
    char *endless = host_zeroed(RECORD_LIMIT + 2, 1);
    memset(endless, 'a', RECORD_LIMIT + 1);
    assert_fails(open_text("d.csv", endless), "d.csv:1: this row is larger than the limit");
    free(endless);
}

TEST(doubtful_columns_are_left_to_the_user)
{
    assert_fails(open_text("d.csv", "text,topic,sentiment\na,p,x\nb,q,y\n"), "which column holds the label",
                 "\"text\", \"topic\", \"sentiment\"", "--text-column and --label-column");
    assert_fails(open_text("d.csv", "1,a b,c d\n2,e f,g h\n1,i j,k l\n"), "which column holds the text");
    assert_fails(open_text("d.csv", "id,text\n1,a\n2,b\n"), "which column holds the label");
    assert_fails(open_text("d.jsonl", "{\"text\": \"a\"}"),
                 "d.jsonl: cannot tell which column holds the label");
    options.layout.label_column = "3";
    assert_fails(open_text("d.csv", "text,label\na,x\n"), "--label-column \"3\": there is no such column");
    options.layout = (FileLayout){"text", "1"};
    assert_fails(open_text("d.csv", "text,label\na,x\n"), "both name \"text\"");
}

TEST(pairs_are_known_by_their_names)
{
    assert_labelled(open_text("d.csv", "Hypothesis,Premise,label\nb,a,x\nd,c,y\n"), "a+b=x | c+d=y");
    assert_labelled(open_text("d.tsv", "sentence1\tsentence2\tlabel\tidx\na\tb\tx\t0\nc\td\ty\t1\n"),
                    "a+b=x | c+d=y");
    options.type_count = 1;
    assert_fails(open_text("d.csv", "text,text_pair,label\na,b,x\n"), "d.csv:2:", "type_vocab_size");
}

TEST(rows_may_straddle_blocks_and_outlast_the_sample)
{
    enum { ROWS = 8000 };
    SpanBuffer text = {0};
    for (int i = 0; i < ROWS; i++)
        span_append(&text, span_of(path_format("\"a,\n%d\",%s\r\n", 1000 + i, i < 2000 ? "yes" : "no").text));
    assert_ok(open_bytes("d.csv", text.items, text.count));
    assert_int_equal(dataset_counts(dataset).tokens, ROWS * 7);
    assert_int_equal(classes_count(dataset_classes(dataset)), 2);
    span_append(&text, span_of("b,"));
    assert_fails(open_bytes("d.csv", text.items, text.count), "d.csv:16001: this example has no label");
    free(text.items);
}

TEST(a_language_model_reads_tables_too)
{
    assert_examples(open_text("d.csv", "Prompt,Completion\na, b\n"), "97 *32 *98 *256");
    assert_examples(open_text("d.csv", "prompt, completion\na, b\n"), "97 *98 *256");
    assert_examples(open_text("d.csv", "text\na,b\n\"c\nd\"\n"), "97 *44 *98 *256 | 99 *10 *100 *256");
    assert_examples(open_text("d.tsv", "input_ids\tlabels\n[1, 2, 3]\t[-100, -100, 3]\n"), "1 2 *3");
    assert_fails(open_text("d.csv", "text,label\na,x\n"), "d.csv:2:", "class label",
                 "--text-column text,label");
    options.layout.text_column = "text,label";
    assert_examples(open_text("d.csv", "text,label\na,x\n"), "97 *120 *256");
    options.layout.text_column = "body";
    assert_examples(open_text("d.jsonl", "{\"body\": \"a\", \"text\": \"b\"}"), "97 *256");
    options.layout.label_column = "label";
    assert_fails(open_text("d.csv", "text,label\na,x\n"), "--label-column is for classifiers");
}

/* Its records, but with "\n" for every line end, which is how heft reads all text. */
static json_t *read_spectrum_records(const char *name)
{
    char *text = NULL;
    SpanBuffer mended = {0};
    assert_ok(
        file_read(extra_data_path(path_format("csv-spectrum/json/%s", name).text).text, MIB, &text, NULL));
    span_append_replacing(&mended, span_of(text), span_of("\\r\\n"), span_of("\\n"));
    json_t *records = json_loadb(mended.items, mended.count, 0, NULL);
    free(text);
    free(mended.items);
    return records;
}

static Status check_spectrum_file(const void *context, const char *name)
{
    (void)context;
    Path path =
        extra_data_path(path_format("csv-spectrum/csvs/%.*s.csv", (int)strcspn(name, "."), name).text);
    AUTO(location_release) Location at = {path.text};
    AUTO(reader_close) RecordReader reader = {0};
    options.layout.header = HEADER_PRESENT;
    assert_ok(reader_open(&at, read_options(&options), &reader));
    json_auto_t *expected = read_spectrum_records(name), *records = json_array(), *record = NULL;
    do
        assert_ok(reader_next(&reader, &record));
    while (record && json_array_append(records, record) == 0);
    options.layout.header = HEADER_GUESSED;
    return json_equal(records, expected) ? STATUS_OK : FAIL("other records in %s", path.text);
}

TEST(public_files_are_read_right)
{
    if (!is_folder(extra_data_path("csv-spectrum").text))
        skip();
    assert_ok(folder_each(extra_data_path("csv-spectrum/json").text, check_spectrum_file, NULL));
    assert_ok(open_path(extra_data_path("classify/banking77/test.csv").text));
    assert_int_equal(dataset_counts(dataset).examples, 3080);
    assert_int_equal(classes_count(dataset_classes(dataset)), 77);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LABELLED_TEST(every_layout_of_a_table_gives_the_same_examples),
        LABELLED_TEST(the_choices_are_shown_and_can_be_overridden),
        LABELLED_TEST(a_first_row_is_no_header_for_its_label_alone),
        LABELLED_TEST(quotes_hold_separators_quotes_and_lines),
        LABELLED_TEST(a_stray_quote_swallows_no_row),
        LABELLED_TEST(a_ragged_row_is_named_by_line),
        LABELLED_TEST(doubtful_columns_are_left_to_the_user),
        LABELLED_TEST(pairs_are_known_by_their_names),
        LABELLED_TEST(rows_may_straddle_blocks_and_outlast_the_sample),
        DATASET_TEST(a_language_model_reads_tables_too),
        LABELLED_TEST(public_files_are_read_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
