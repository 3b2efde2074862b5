/* A long text file is tokenised in pieces, and must get the ids of the whole. */
#include "data/tokenizer/text_pieces.h"
#include "engine/base/random.h"
#include "tests/unit/dataset_support.h"

#define TEXT_BYTES (400 * KIB)

/* A model over "a", "b", "1" and the given spellings of a space and a line break. */
#define MODEL(S, N)                                                                                          \
    "\"model\": {\"type\": \"BPE\", \"vocab\": {\"a\": 0, \"b\": 1, \"1\": 2, \"" S "\": 3, \"" N "\": 4,"   \
    " \"aa\": 5, \"aaaa\": 6, \"ab\": 7, \"" S "a\": 8, \"" S S "\": 9, \"" N S "\": 10, \"11\": 11,"        \
    " \"111\": 12}, \"merges\": [\"" N " " S "\", \"" S " a\", \"a a\", \"aa aa\", \"a b\", \"" S " " S      \
    "\", \"1 1\", \"11 1\"]}"

/* Puts a space before every input, and has no words: merges reach across the whole text. */
static const char SENTENCEPIECE[] =
    "{\"normalizer\": {\"type\": \"Sequence\", \"normalizers\": ["
    "   {\"type\": \"Prepend\", \"prepend\": \"\\u2581\"},"
    "   {\"type\": \"Replace\", \"pattern\": {\"String\": \" \"}, \"content\": \"\\u2581\"}]}," MODEL(
        "\\u2581", "\\n") "}";

/* Counts digits in threes from the start of their run, and splits a run of spaces by how it ends. */
static const char BYTE_LEVEL[] =
    "{\"pre_tokenizer\": {\"type\": \"Sequence\", \"pretokenizers\": ["
    "   {\"type\": \"Split\", \"behavior\": \"Isolated\", \"invert\": false, \"pattern\":"
    "    {\"Regex\": \" ?\\\\p{L}+|\\\\p{N}{1,3}|\\\\s*[\\\\r\\\\n]+|\\\\s+(?!\\\\S)|\\\\s+\"}},"
    "   {\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"use_regex\": false}]}," MODEL("\\u0120",
                                                                                               "\\u010a") "}";

/* Runs of one character, of random lengths up to `longest_run`. */
static char *random_runs(uint32_t longest_run)
{
    char *text = host_zeroed(TEXT_BYTES + 1, 1);
    for (uint32_t at = 0; at < TEXT_BYTES;) {
        uint32_t length = MIN(1 + random_bits(longest_run, at) % longest_run, (uint32_t)TEXT_BYTES - at);
        memset(text + at, "aab1  \n"[random_bits(0, at) % 7], length);
        at += length;
    }
    return text;
}

static char *repeated(const char *unit, size_t size)
{
    char *text = host_zeroed(size + 1, 1);
    for (size_t i = 0, period = strlen(unit); i < size; i++)
        text[i] = unit[i % period];
    return text;
}

/* Frees `text`. Returns the size of the largest piece. */
static int64_t assert_pieces_equal_whole(char *text)
{
    TokenIds whole = {0}, joined = {0};
    assert_ok(tokenizer_encode(tokenizer, text, strlen(text), &whole));
    TextPieces pieces = {tokenizer};
    int64_t held = 0;
    for (Span rest = span_of(text), more = rest; more.size > 0;) {
        more = span_slice(rest, 0, span_valid_size(span_slice(rest, 0, MIN(rest.size, 64 * KIB))));
        rest = span_slice(rest, more.size, rest.size);
        assert_ok(text_pieces_add(&pieces, more, &joined));
        held = MAX(held, pieces.end);
    }
    assert_int_equal(joined.count, whole.count);
    assert_memory_equal(joined.items, whole.items, whole.count * sizeof(int32_t));
    text_pieces_release(&pieces);
    free(whole.items);
    free(joined.items);
    free(text);
    return held;
}

static void assert_all_texts_join(void)
{
    assert_in_range(assert_pieces_equal_whole(random_runs(3)), 1, 80 * KIB);
    assert_in_range(assert_pieces_equal_whole(repeated("ab a 1\n", TEXT_BYTES)), 1, 80 * KIB);
    assert_pieces_equal_whole(random_runs(500));
    assert_pieces_equal_whole(random_runs(9000));
    assert_pieces_equal_whole(repeated("a", TEXT_BYTES));
    assert_pieces_equal_whole(repeated("1", TEXT_BYTES));

    char *long_gap = repeated("ab ", TEXT_BYTES);
    memset(long_gap + 50 * KIB, ' ', 30 * KIB);
    long_gap[50 * KIB] = long_gap[80 * KIB] = '\n';
    assert_pieces_equal_whole(long_gap);
}

TEST(pieces_join_under_a_tokenizer_that_prefixes_a_space)
{
    use_tokenizer(SENTENCEPIECE, "{}");
    assert_all_texts_join();
}

TEST(pieces_join_under_a_tokenizer_that_splits_by_a_pattern)
{
    use_tokenizer(BYTE_LEVEL, "{}");
    assert_all_texts_join();
}

TEST(a_piece_never_starts_inside_a_character)
{
    assert_in_range(assert_pieces_equal_whole(repeated("\xe4\xb8\xad", 3 * 100 * KIB)), 1, 80 * KIB);
}

TEST(windows_run_on_across_pieces)
{
    char *text = random_runs(3);
    options.seq_len = 63;
    assert_ok(open_text("long.txt", text));
    assert_int_equal(dataset_counts(dataset).tokens, TEXT_BYTES + 1);
    assert_int_equal(dataset_counts(dataset).examples, divide_up(TEXT_BYTES + 1, 63));
    for (int32_t number = 0, at = 0; number < dataset_counts(dataset).examples; number++) {
        IndexEntry entry;
        int32_t ids[63], labels[63];
        assert_ok(store_find(dataset, number, &entry));
        assert_ok(store_read(dataset, &entry, ids, labels));
        for (int32_t i = 0; i < entry.tokens; i++, at++)
            assert_int_equal(ids[i], at < TEXT_BYTES ? text[at] : 256);
    }
    free(text);
}

TEST(a_run_past_the_limit_is_refused)
{
    char *text = repeated(" ", UNBROKEN_TEXT_LIMIT + 1);
    assert_fails(open_text("long.txt", text), "long.txt:1:", "one unbroken run, past the limit of 512 KiB");
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DATASET_TEST(pieces_join_under_a_tokenizer_that_prefixes_a_space),
        DATASET_TEST(pieces_join_under_a_tokenizer_that_splits_by_a_pattern),
        DATASET_TEST(a_piece_never_starts_inside_a_character),
        DATASET_TEST(windows_run_on_across_pieces),
        DATASET_TEST(a_run_past_the_limit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
