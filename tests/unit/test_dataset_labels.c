/* Labels into classes, and labelled examples into batches. */
#include "data/dataset/batches.h"
#include "data/dataset/dataset.h"
#include "tests/unit/dataset_support.h"

#define assert_ints(actual, ...)                                                                             \
    assert_memory_equal(actual, ((int32_t[]){__VA_ARGS__}), sizeof((int32_t[]){__VA_ARGS__}))

/* Names with spaces between them. */
static Classes *classes_of(const char *names)
{
    Classes *classes = classes_create();
    char *copy = text_copy(names), *unread = copy;
    while (unread)
        classes_add(classes, strsep(&unread, " "));
    free(copy);
    return classes;
}

/* An example for each label. `known` may be null. */
static Status open_labels(const char *labels, const char *known)
{
    Classes *list = classes_of(labels), *head = known ? classes_of(known) : NULL;
    char text[2048] = "text\tlabel\n";
    for (int32_t i = 0; i < classes_count(list); i++)
        text_append(text, sizeof text, "a\t%s\n", classes_name(list, i));
    options.labelling.known = head;
    Status status = open_text("d.tsv", text);
    options.labelling.known = NULL;
    classes_close(list);
    classes_close(head);
    return status;
}

/* As in "kept no yes: 1 0": whose classes they are, their names, and each example's. */
static const char *numbering(const Dataset *of)
{
    static char text[512];
    text[0] = '\0';
    text_append(text, sizeof text, dataset_keeps_known_classes(of) ? "kept" : "own");
    for (int32_t i = 0; i < classes_count(dataset_classes(of)); i++)
        text_append(text, sizeof text, " %s", classes_name(dataset_classes(of), i));
    for (int32_t i = 0; i < dataset_counts(of).examples; i++) {
        IndexEntry entry;
        assert_ok(store_find(of, i, &entry));
        text_append(text, sizeof text, "%s %d", i ? "" : ":", entry.label);
    }
    return text;
}

#define assert_numbering(call, expected) (assert_ok(call), assert_string_equal(numbering(dataset), expected))

TEST(the_models_classes_stay_only_where_the_labels_are_just_those)
{
    assert_numbering(open_labels("no yes no", "yes no"), "kept yes no: 1 0 1");
    assert_numbering(open_labels("no yes", "YES NO"), "kept YES NO: 1 0");
    assert_numbering(open_labels("a A", "A a"), "kept A a: 1 0");
    assert_numbering(open_labels("1 0", "yes no"), "kept yes no: 1 0");
    assert_numbering(open_labels("1 2", "2 1"), "kept 2 1: 1 0");
    assert_numbering(open_labels("crane ant", "crane ant crane"), "kept crane ant crane: 0 1");
    assert_numbering(open_labels("2 0", "LABEL_0 LABEL_1 LABEL_2"), "kept LABEL_0 LABEL_1 LABEL_2: 2 0");
    assert_numbering(open_labels("1 0", "LABEL_0 LABEL_1 LABEL_2"), "own 0 1: 1 0");
    assert_numbering(open_labels("1 2", "no maybe yes"), "own 1 2: 0 1");
    assert_numbering(open_labels("0 1", "1 2"), "own 0 1: 0 1");
    assert_numbering(open_labels("yes no", "LABEL_0 LABEL_1"), "own no yes: 1 0");
    assert_numbering(open_labels("ant bee 0", "ant bee"), "own 0 ant bee: 1 2 0");
    assert_numbering(open_labels("ant bee Ant", "ant bee"), "kept ant bee: 0 1 0");
}

TEST(numbers_that_stand_for_names_are_noted)
{
    assert_ok(open_labels("1 0", "LABEL_0 LABEL_1"));
    assert_null(strstr(notes, "taken as"));
    assert_ok(open_labels("1 0", "ant bee"));
    assert_non_null(strstr(notes, "0 is taken as \"ant\", 1 as \"bee\";"));
    options.labelling.mode = LABELS_AMONG_KNOWN;
    assert_ok(open_labels("ant 2", "ant bee cat"));
    assert_non_null(strstr(notes, "2 is taken as \"cat\";"));
}

TEST(own_classes_are_sorted_and_numbers_have_one_spelling)
{
    assert_numbering(open_labels("b 10 B -2 9 a", NULL), "own -2 9 10 B a b: 5 2 3 0 1 4");
    assert_non_null(strstr(notes, "\"B\" and \"b\" count as two classes"));
    assert_numbering(open_labels("1 1.0 1,00 1.00E+00 \xef\xbc\x91 02", NULL), "own 1 02: 0 0 0 0 0 1");
    assert_numbering(open_text("d.json",
                               "[{\"text\": \"a\", \"label\": 1.0}, {\"Text\": \"b\", \"Label\": \"1\"},"
                               "{\"text\": \"c\", \"label\": [0]}, {\"text\": \"d\", \"label\": true}]"),
                     "own 0 1 true: 1 1 0 2");
}

TEST(held_out_labels_must_be_known)
{
    options.labelling.mode = LABELS_AMONG_KNOWN;
    assert_numbering(open_labels("no 0 No", "yes no maybe"), "kept yes no maybe: 1 0 1");
    assert_fails(open_labels("no never", "yes no"),
                 "d.tsv:3: the label \"never\" is not among the model's 2 classes", "\"yes\", \"no\"");
    assert_fails(open_labels("2", "yes no"), "d.tsv:2: the label \"2\"");
    assert_fails(open_labels("1 0", "1 2"), "d.tsv:3: the label \"0\"");
}

TEST(what_cannot_be_a_class_is_refused)
{
    assert_fails(open_labels("a a", NULL), "d.tsv: every example is of the class \"a\"");
    assert_fails(open_labels("1 2.5 1", NULL), "d.tsv:3: the label 2.5 is a real number");
    assert_fails(open_labels("1 0 NaN", NULL), "d.tsv:4: this example has no label, only \"NaN\"");
    assert_numbering(open_labels("None mild", NULL), "own None mild: 0 1");
    assert_fails(open_labels("a b c d e f g h i j k l m n o p q r s t u", NULL),
                 "21 examples have 21 different", "--label-column");
    assert_fails(open_text("d.csv", "text,label\nx,it is good\ny,it is bad\n"), "free text");
    assert_fails(open_text("d.csv", "text,label\nx,\"a\nb\"\n"), "d.csv:2:", "free text");
    assert_fails(open_text("d.jsonl", "{\"text\": \"a\", \"labels\": [0, 1]}"),
                 "d.jsonl:1:", "has one class");
    assert_fails(open_text("d.jsonl", "{\"text\": \"a\", \"label\": 0}\n{\"text\": \"b\"}"),
                 "d.jsonl:2:", "no label");
    assert_fails(open_text("d.jsonl", "{\"text\": \"a\", \"label\": 0}\n{\"label\": 1}"),
                 "d.jsonl:2: \"text\" is missing");
}

TEST(ids_need_no_tokenizer_and_fill_a_batch)
{
    tokenizer_close(tokenizer);
    tokenizer = NULL;
    options.seq_len = 4;
    assert_ok(open_text(
        "d.jsonl", "{\"input_ids\": [5, 6, 7, 8, 9], \"token_type_ids\": [0, 0, 1, 1, 1], \"label\": \"b\"}\n"
                   "{\"input_ids\": [3, 0], \"attention_mask\": [1, 0], \"label\": \"a\"}\n"
                   "{\"input_ids\": [1, 2], \"label\": \"b\"}\n"));
    assert_int_equal(dataset_counts(dataset).cut, 1);
    Batches *batches = batches_open(dataset, &(BatchOptions){3, 1, 1, .seq_len = 4});
    Batch batch;
    assert_ok(batches_get(batches, 0, 0, 0, &batch));
    assert_true(batch.tokens == 7 && batch.sequences == 3 && batch.targets == 3);
    assert_ints(batch.ids, 5, 6, 7, 9, 3, 1, 2);
    assert_ints(batch.types, 0, 0, 1, 1, 0, 0, 0);
    assert_ints(batch.positions, 0, 1, 2, 3, 0, 0, 1);
    assert_ints(batch.target_rows, 0, 4, 5);
    assert_ints(batch.target_ids, 1, 0, 1);
    batches_close(batches);
    assert_fails(open_text("d.jsonl", "{\"input_ids\": [1], \"token_type_ids\": [2], \"label\": 0}"),
                 "token type 2");
    assert_fails(open_text("d.jsonl", "{\"input_ids\": [], \"label\": 0}"),
                 "d.jsonl:1: this example has no token");
}

TEST(a_long_text_is_cut_and_keeps_its_sep)
{
    scratch_file("bert/vocab.txt", "[UNK]\n[CLS]\n[SEP]\na\nb\n");
    tokenizer_close(tokenizer);
    assert_ok(tokenizer_open(scratch_path("bert").text, &tokenizer));
    options.seq_len = 6;
    assert_labelled(open_text("d.csv", "text,text_pair,label\nb,a a a a,x\n,,y\n"),
                    "\1\4\2+\3\3\2=x | \1\2+\2=y");
    assert_non_null(
        strstr(notes, "cut 1 example at --seq-len 6 (first on line 2), losing 2 tokens; --seq-len 8"));
    assert_non_null(strstr(notes, "d.csv:3: this text is empty"));
    options.seq_len = 2;
    assert_fails(open_text("d.csv", "text,label\na,x\n"), "--seq-len 2 leaves no room");
}

static uint32_t checksum_of(const char *text)
{
    assert_ok(open_text("d.csv", text));
    return dataset_checksum(dataset);
}

TEST(the_checksum_sees_labels_names_and_types)
{
    uint32_t sum = checksum_of("text,text_pair,label\na,bc,x\nd,e,y\n");
    assert_int_equal(checksum_of("label;premise;hypothesis\nx;a;bc\ny;d;e\n"), sum);
    assert_int_not_equal(checksum_of("text,text_pair,label\na,bc,y\nd,e,x\n"), sum);
    assert_int_not_equal(checksum_of("text,text_pair,label\na,bc,x\nd,e,z\n"), sum);
    assert_int_not_equal(checksum_of("text,text_pair,label\nab,c,x\nd,e,y\n"), sum);
}

TEST(a_split_gives_each_class_its_share)
{
    static const char *const cases[][3] = {{"b b b b a a a a", "own a b: 1 1 1 0 0 0", "own a b: 1 0"},
                                           {"b a b a b a b a", "own a b: 1 0 1 0 1 0", "own a b: 1 0"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Dataset *rest = NULL, *held = NULL;
        assert_ok(open_labels(cases[i][0], NULL));
        assert_ok(dataset_split(dataset, 2, SPLIT_EVEN, &rest, &held));
        assert_string_equal(numbering(rest), cases[i][1]);
        assert_string_equal(numbering(held), cases[i][2]);
        dataset_close(rest);
        dataset_close(held);
    }
}

TEST(a_random_split_leaves_every_class_in_training)
{
    static const char *const cases[][3] = {{"a b b c c c", "own a b c: 0 1 2", "own a b c: 1 2 2"},
                                           {"b b b a", "own a b: 1 0", "own a b: 1 1"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Dataset *rest = NULL, *held = NULL;
        assert_ok(open_labels(cases[i][0], NULL));
        assert_ok(dataset_split(dataset, 3, SPLIT_RANDOM, &rest, &held));
        assert_string_equal(numbering(rest), cases[i][1]);
        assert_string_equal(numbering(held), cases[i][2]);
        dataset_close(rest);
        dataset_close(held);
    }
}

/* Checkpoints depend on these. */
TEST(the_rows_of_a_split_are_fixed)
{
    static const char *const wanted[] = {
        [SPLIT_RANDOM] = "c=x | i=y | j=y", [SPLIT_EVEN] = "b=y | g=y | j=y"};
    for (SplitRows rows = SPLIT_RANDOM; rows <= SPLIT_EVEN; rows++) {
        assert_ok(open_text("d.csv", "text,label\na,x\nb,y\nc,x\nd,y\ne,x\nf,y\ng,y\nh,y\ni,y\nj,y\n"));
        Dataset *whole = dataset, *rest = NULL;
        assert_ok(dataset_split(whole, 3, rows, &rest, &dataset));
        dataset_close(whole);
        dataset_close(rest);
        assert_string_equal(labelled(), wanted[rows]);
    }
}

static int32_t every_other(const void *context, int64_t item)
{
    (void)context;
    return (int32_t)(item % 2);
}

static Status open_items(int64_t count, const char *names, LabelMode mode, const char *known)
{
    Classes *list = classes_of(names), *head = classes_of(known);
    dataset_close(dataset);
    Status status = dataset_of_items(&(LabelledItems){"photos", count, list, every_other},
                                     (Labelling){mode, head}, NULL, &dataset);
    classes_close(list);
    classes_close(head);
    return status;
}

TEST(items_follow_the_same_rules)
{
    assert_numbering(open_items(3, "dog cat ant", LABELS_FOR_TRAINING, "dog cat"), "own ant cat dog: 2 1 2");
    assert_numbering(open_items(3, "dog cat ant", LABELS_AMONG_KNOWN, "cat dog"), "kept cat dog: 1 0 1");
    IndexEntry entry;
    int32_t id, type;
    assert_ok(store_find(dataset, 2, &entry));
    assert_ok(store_read(dataset, &entry, &id, &type));
    assert_true(entry.tokens == 1 && id == 2 && type == 0);
    assert_fails(open_items(3, "dog cow", LABELS_AMONG_KNOWN, "cat dog"), "photos: the label \"cow\"");
    assert_fails(open_items(1, "dog cow", LABELS_FOR_TRAINING, "cat dog"),
                 "photos: every example is of the class");

    Classes *classes = classes_numbered(3);
    assert_ok(dataset_synthetic(8, 5, 10, classes, 0, &dataset));
    assert_true(dataset_keeps_known_classes(dataset) && classes_equal(dataset_classes(dataset), classes));
    assert_true(dataset_counts(dataset).tokens == 40 && dataset_counts(dataset).targets == 8);
    classes_close(classes);
}

static char heard[64];

static void hear(void *context, const char *text, const char *pair)
{
    (void)context;
    text_append(heard, sizeof heard, "%s/%s ", text, pair ? pair : "");
}

TEST(texts_to_classify_need_no_labels)
{
    assert_labelled(
        dataset_of_texts((const char *[]){"a", "b"}, (const char *[]){"c", "d"}, 2, &options, NULL, &dataset),
        "a+c | b+d");
    options.labelling.mode = LABELS_IGNORED;
    options.on_text = hear;
    assert_labelled(open_text("d.txt", "text\r\n\r\n\"a, b\"\tc"), "text | \"a, b\"\tc");
    heard[0] = '\0';
    assert_labelled(open_text("d.csv", "premise,hypothesis,label\na,b,\n"), "a+b");
    assert_labelled(open_text("d.csv", "id,text\n1,c\n"), "c");
    assert_string_equal(heard, "a/b c/ ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LABELLED_TEST(the_models_classes_stay_only_where_the_labels_are_just_those),
        LABELLED_TEST(own_classes_are_sorted_and_numbers_have_one_spelling),
        LABELLED_TEST(numbers_that_stand_for_names_are_noted),
        LABELLED_TEST(held_out_labels_must_be_known),
        LABELLED_TEST(what_cannot_be_a_class_is_refused),
        LABELLED_TEST(ids_need_no_tokenizer_and_fill_a_batch),
        LABELLED_TEST(a_long_text_is_cut_and_keeps_its_sep),
        LABELLED_TEST(the_checksum_sees_labels_names_and_types),
        LABELLED_TEST(a_split_gives_each_class_its_share),
        LABELLED_TEST(a_random_split_leaves_every_class_in_training),
        LABELLED_TEST(the_rows_of_a_split_are_fixed),
        LABELLED_TEST(items_follow_the_same_rules),
        LABELLED_TEST(texts_to_classify_need_no_labels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
