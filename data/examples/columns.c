/* Which columns of a table, or keys of JSON records, hold the text and the label. */

#include "data/examples/kinds.h"
#include "data/formats/splits.h"

/* Each list ends with null. Among sure names the first wins; two likely ones leave the choice to the user. */
static const char *const SURE_TEXTS[] = {"text", "sentence", NULL};
static const char *const LIKELY_TEXTS[] = {
    "texts", "content", "review", "review_text", "review_body", "comment",   "comment_text",
    "tweet", "message", "body",   "document",    "utterance",   "query",     "question",
    "input", "phrase",  "sms",    "email",       "abstract",    "paragraph", NULL};
static const char *const SURE_LABELS[] = {"label", "labels", "gold_label", NULL};
static const char *const LIKELY_LABELS[] = {"class",       "category",     "target",     "intent",
                                            "sentiment",   "topic",        "emotion",    "polarity",
                                            "class_index", "class_name",   "label_name", "label_text",
                                            "label_id",    "is_duplicate", NULL};
static const char *const ROW_NUMBERS[] = {"id", "idx", "index", "uid", "guid", "uuid", "Unnamed: 0", NULL};
static const char *const PAIRS[][2] = {
    {"text", "text_pair"},        {"sentence1", "sentence2"},
    {"premise", "hypothesis"},    {"question1", "question2"},
    {"text1", "text2"},           {"text_a", "text_b"},
    {"sentence_a", "sentence_b"}, {"question", "sentence"},
    {"question", "passage"},      {"text", "text2"},
    {"text", "hypothesis"},
};

#define MAX_COLUMNS 1000 /* that are looked at */

typedef struct {
    const json_t *records;
    ARRAY(const char *) keys; /* in order of appearance */
} Sample;

KeyRole key_role(const char *key)
{
    const char *const *lists[] = {SURE_TEXTS, LIKELY_TEXTS, SURE_LABELS, LIKELY_LABELS, ROW_NUMBERS};
    bool is_usual = keys_match(key, "token_type_ids");
    for (int i = 0; i < COUNT_OF(lists); i++)
        is_usual |= key_is_among(key, lists[i]);
    for (int i = 0; i < COUNT_OF(PAIRS); i++)
        is_usual |= keys_match(key, PAIRS[i][0]) || keys_match(key, PAIRS[i][1]);
    KeyRole role = record_key_role(key);
    return role == KEY_UNKNOWN && is_usual ? KEY_USUAL : role;
}

/* ---- By name ---- */

static const char *find_key(const Sample *sample, const char *name)
{
    const char *found = NULL;
    for (int64_t i = 0; i < sample->keys.count; i++) {
        const char *key = sample->keys.items[i];
        if (text_equal(key, name) || (!found && keys_match(key, name)))
            found = key;
    }
    return found;
}

/* Later records may spell a key differently, and it is still one column. */
static Sample sample_of(const json_t *records)
{
    Sample sample = {records};
    for (size_t i = 0; i < json_array_size(records); i++) {
        const char *key;
        json_t *value;
        json_object_foreach (json_array_get(records, i), key, value) {
            if (sample.keys.count < MAX_COLUMNS && (i == 0 || !find_key(&sample, key)))
                ARRAY_PUSH(&sample.keys, key);
        }
    }
    return sample;
}

static NameList list_columns(const Sample *sample)
{
    NameList list = {0};
    for (int64_t i = 0; i < sample->keys.count; i++)
        name_list_add(&list, sample->keys.items[i]);
    return list;
}

static Status find_given(const Sample *sample, const char *option, const char *given, const char **key)
{
    double number;
    *key = find_key(sample, given);
    if (!*key && read_integer(given, &number) && number >= 1 && number <= (double)sample->keys.count)
        *key = sample->keys.items[(int64_t)number - 1];
    if (!*key)
        return FAIL("%s %s: there is no such column; give one of %s, or its number from 1", option,
                    quoted(given).text, list_columns(sample).text);
    return STATUS_OK;
}

static Status find_given_texts(const Sample *sample, const char *given, Columns *columns)
{
    Cell halves[2];
    split_column_pair(given, halves);
    if (find_key(sample, given) || !strchr(given, ','))
        return find_given(sample, "--text-column", given, &columns->text);
    TRY(find_given(sample, "--text-column", halves[0].text, &columns->text));
    return find_given(sample, "--text-column", halves[1].text, &columns->pair);
}

static bool is_taken(const Columns *columns, const char *key)
{
    return key == columns->text || key == columns->pair || key == columns->label;
}

/* How many free columns have one of the names. `*key` is the one whose name comes first. */
static int find_named(const Sample *sample, const Columns *columns, const char *const *names,
                      const char **key)
{
    int count = 0;
    for (; *names; names++) {
        const char *found = find_key(sample, *names);
        if (found && !is_taken(columns, found) && count++ == 0)
            *key = found;
    }
    return count;
}

/* Sets `*key` if the names settle it. Returns false if they leave it in doubt. */
static bool choose_by_name(const Sample *sample, const Columns *columns, const char *const *sure,
                           const char *const *likely, const char **key)
{
    const char *found = NULL;
    if (*key)
        return true;
    if (find_named(sample, columns, sure, &found) == 0 && find_named(sample, columns, likely, &found) > 1)
        return false;
    *key = found;
    return true;
}

static void choose_pair(const Sample *sample, Columns *columns)
{
    for (int i = 0; i < COUNT_OF(PAIRS) && !columns->text; i++) {
        const char *first = find_key(sample, PAIRS[i][0]), *second = find_key(sample, PAIRS[i][1]);
        if (first && second && !is_taken(columns, first) && !is_taken(columns, second)) {
            columns->text = first;
            columns->pair = second;
        }
    }
}

/* ---- By contents ---- */

typedef bool ColumnTest(ColumnStats stats);

static bool holds_anything(ColumnStats stats)
{
    return stats.filled > 0;
}

static bool holds_sentences(ColumnStats stats)
{
    return 2 * stats.phrases > stats.filled && !stats.repeats;
}

static bool may_hold_text(ColumnStats stats)
{
    return 2 * stats.phrases > stats.filled || (2 * stats.numbers < stats.filled && !stats.repeats);
}

static bool holds_labels(ColumnStats stats)
{
    return stats.repeats && stats.too_long == 0;
}

static bool holds_prose(ColumnStats stats)
{
    return holds_sentences(stats) && 4 * stats.sentences > stats.filled;
}

/* How many free columns pass the test. `*found` is the last of them. */
static int find_passing(const Sample *sample, const Columns *columns, ColumnTest *test, const char **found)
{
    int count = 0;
    for (int64_t i = 0; i < sample->keys.count; i++) {
        const char *key = sample->keys.items[i];
        if (is_taken(columns, key) || key_is_among(key, ROW_NUMBERS) || key_is_among(key, SPLIT_KEYS))
            continue;
        json_auto_t *values = json_array();
        for (size_t row = 0; row < json_array_size(sample->records); row++)
            json_array_append(values, record_value(json_array_get(sample->records, row), key));
        if (test(column_stats(values))) {
            *found = key;
            count++;
        }
    }
    return count;
}

static const char *guess_column(const Sample *sample, const Columns *columns, ColumnTest *const *tests)
{
    const char *found = NULL;
    for (; *tests; tests++)
        if (find_passing(sample, columns, *tests, &found) == 1)
            return found;
    return NULL;
}

/* ---- The choice ---- */

static Status refuse_doubt(const Sample *sample, const char *what)
{
    return FAIL("cannot tell which column holds the %s: it has %s; name them with --text-column and "
                "--label-column, or give their numbers from 1",
                what, list_columns(sample).text);
}

static Status choose_for_classes(const Sample *sample, bool needs_label, Columns *columns)
{
    static ColumnTest *const text_tests[] = {holds_sentences, may_hold_text, holds_anything, NULL};
    static ColumnTest *const label_tests[] = {holds_labels, holds_anything, NULL};
    columns->reads_ids = !columns->text;
    bool has_ids = columns->reads_ids && find_key(sample, "input_ids");
    choose_pair(sample, columns);
    bool text_is_clear = choose_by_name(sample, columns, SURE_TEXTS, LIKELY_TEXTS, &columns->text);
    bool label_is_clear = choose_by_name(sample, columns, SURE_LABELS, LIKELY_LABELS, &columns->label);
    columns->is_plain = has_ids ? columns->label || !needs_label
                                : sample->keys.count == !!columns->text + !!columns->pair + !!columns->label;
    if (!columns->text && !has_ids && text_is_clear)
        columns->text = guess_column(sample, columns, text_tests);
    if (!columns->text && !has_ids)
        return refuse_doubt(sample, "text");
    if (!columns->label && needs_label && label_is_clear && !has_ids)
        columns->label = guess_column(sample, columns, label_tests);
    if (!columns->label && needs_label)
        return refuse_doubt(sample, "label");
    if (columns->reads_ids && !has_ids)
        find_passing(sample, columns, holds_prose, &columns->other_text);
    if (!needs_label)
        columns->label = NULL;
    return STATUS_OK;
}

static Status choose(const Sample *sample, const DatasetOptions *options, Columns *columns)
{
    const FileLayout *layout = &options->layout;
    bool needs_label = options->labelling.mode != LABELS_IGNORED;
    if (layout->text_column)
        TRY(find_given_texts(sample, layout->text_column, columns));
    if (!example_type(options->labelling)->has_classes)
        return STATUS_OK;
    if (layout->label_column && needs_label)
        TRY(find_given(sample, "--label-column", layout->label_column, &columns->label));
    if (columns->label && (columns->label == columns->text || columns->label == columns->pair))
        return FAIL("--text-column and --label-column both name %s; give each its own",
                    quoted(columns->label).text);
    return choose_for_classes(sample, needs_label, columns);
}

static void note_choice(Encoder *encoder, const RecordReader *reader)
{
    const Columns *columns = &encoder->columns;
    char text[sizeof encoder->layout] = "";
    text_append(text, sizeof text, "%s", reader->description);
    if (columns->text)
        text_append(text, sizeof text, "%stext from %s", text[0] ? "; " : "", quoted(columns->text).text);
    if (columns->pair)
        text_append(text, sizeof text, " and %s", quoted(columns->pair).text);
    if (columns->label)
        text_append(text, sizeof text, "%slabels from %s", text[0] ? ", " : "", quoted(columns->label).text);
    if (text_equal(text, encoder->layout))
        return;
    memcpy(encoder->layout, text, sizeof text);
    if (text[0] && (reader->columns || !columns->is_plain))
        report_note(encoder->at->reporter, "%s: %s", encoder->at->path, text);
    if (columns->other_text)
        report_warning(encoder->at->reporter,
                       "%s: the model does not see %s, which holds text too; name what it should read "
                       "with --text-column A, or A,B for a pair",
                       encoder->at->path, quoted(columns->other_text).text);
}

Status choose_columns(Encoder *encoder, const RecordReader *reader, const json_t *records)
{
    /* A file of one object, such as {"data": [records]}, has no columns to choose from. */
    json_t *first = json_array_get(records, 0), *value;
    const char *key;
    if (json_array_size(records) == 1 && example_type(encoder->options->labelling)->has_classes &&
        !record_value(first, "text"))
        json_object_foreach (first, key, value)
            TRY(refuse_wrapped_records(encoder->at, key, value));

    Sample sample = sample_of(records);
    Status status = choose(&sample, encoder->options, &encoder->columns);
    free(sample.keys.items);
    if (status != STATUS_OK)
        return reader->columns ? FAIL("%s (%s): %s", encoder->at->path, reader->description, status_message())
                               : FAIL("%s: %s", encoder->at->path, status_message());
    const char *only = json_string_value(json_array_get(reader->columns, 0));
    if (json_array_size(reader->columns) == 1 &&
        (keys_match(only, "text") || key_role(only) != KEY_WHOLE_RECORD))
        encoder->columns.text = only;
    note_choice(encoder, reader);
    return STATUS_OK;
}
