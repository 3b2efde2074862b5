#include "data/dataset/columns.h"

#include <ctype.h>
#include <stdlib.h>

#include "data/dataset/record_kinds.h"
#include "data/dataset/record_marks.h"
#include "data/formats/records.h"
#include "data/string_list.h"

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
static const char *const OTHER_NAMES[] = {"token_type_ids", NULL};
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
    const json_t *sample;
    ARRAY(const char *) keys; /* in order of appearance */
} Survey;

static bool is_among(const char *key, const char *const *names)
{
    while (*names && !keys_match(key, *names))
        names++;
    return *names != NULL;
}

/* The two halves of "A,B". The second is empty if there is no comma. */
static void split_names(const char *given, Cell halves[2])
{
    size_t size = strcspn(given, ",");
    halves[0] = halves[1] = (Cell){0};
    text_append(halves[0].text, sizeof halves[0].text, "%.*s", (int)size, given);
    text_append(halves[1].text, sizeof halves[1].text, "%s", given + size + (given[size] == ','));
}

bool is_column_name(const char *name, const FileLayout *layout)
{
    double number;
    if (keys_match(name, "") || read_number(name, &number))
        return false;
    Cell texts[2];
    split_names(layout->text_column ? layout->text_column : "", texts);
    const char *given[] = {texts[0].text, texts[1].text, layout->label_column, NULL};
    const char *const *lists[] = {given,         SURE_TEXTS,  LIKELY_TEXTS, SURE_LABELS,
                                  LIKELY_LABELS, ROW_NUMBERS, OTHER_NAMES};
    bool found = is_record_key(name);
    for (int i = 0; i < COUNT_OF(lists); i++)
        found |= is_among(name, lists[i]);
    for (int i = 0; i < COUNT_OF(PAIRS); i++)
        found |= keys_match(name, PAIRS[i][0]) || keys_match(name, PAIRS[i][1]);
    return found;
}

Cell usual_name(Cell name, const FileLayout *layout)
{
    Cell singular = name;
    size_t size = strlen(name.text);
    if (size > 1 && tolower((unsigned char)name.text[size - 1]) == 's')
        singular.text[size - 1] = '\0';
    return !is_column_name(name.text, layout) && is_column_name(singular.text, layout) ? singular : name;
}

/* ---- By name ---- */

static const char *find_key(const Survey *survey, const char *name)
{
    const char *found = NULL;
    for (int64_t i = 0; i < survey->keys.count; i++) {
        const char *key = survey->keys.items[i];
        if (text_equal(key, name) || (!found && keys_match(key, name)))
            found = key;
    }
    return found;
}

/* Later records may spell a key differently, and it is still one column. */
static Survey survey_of(const json_t *sample)
{
    Survey survey = {sample};
    for (size_t i = 0; i < json_array_size(sample); i++) {
        const char *key;
        json_t *value;
        json_object_foreach (json_array_get(sample, i), key, value) {
            if (survey.keys.count < MAX_COLUMNS && (i == 0 || !find_key(&survey, key)))
                ARRAY_PUSH(&survey.keys, key);
        }
    }
    return survey;
}

static NameList list_columns(const Survey *survey)
{
    NameList list = {0};
    for (int64_t i = 0; i < survey->keys.count; i++)
        name_list_add(&list, survey->keys.items[i]);
    return list;
}

static Status find_given(const Survey *survey, const char *option, const char *given, const char **key)
{
    double number;
    *key = find_key(survey, given);
    if (!*key && read_integer(given, &number) && number >= 1 && number <= (double)survey->keys.count)
        *key = survey->keys.items[(int64_t)number - 1];
    if (!*key)
        return FAIL("%s %s: there is no such column; give one of %s, or its number from 1", option,
                    quoted(given).text, list_columns(survey).text);
    return STATUS_OK;
}

static Status find_given_texts(const Survey *survey, const char *given, Columns *columns)
{
    Cell halves[2];
    split_names(given, halves);
    if (find_key(survey, given) || !strchr(given, ','))
        return find_given(survey, "--text-column", given, &columns->text);
    TRY(find_given(survey, "--text-column", halves[0].text, &columns->text));
    return find_given(survey, "--text-column", halves[1].text, &columns->pair);
}

static bool is_taken(const Columns *columns, const char *key)
{
    return key == columns->text || key == columns->pair || key == columns->label;
}

/* How many free columns have one of the names. `*key` is the one whose name comes first. */
static int find_named(const Survey *survey, const Columns *columns, const char *const *names,
                      const char **key)
{
    int count = 0;
    for (; *names; names++) {
        const char *found = find_key(survey, *names);
        if (found && !is_taken(columns, found) && count++ == 0)
            *key = found;
    }
    return count;
}

/* Sets `*key` if the names settle it. Returns false if they leave it in doubt. */
static bool choose_by_name(const Survey *survey, const Columns *columns, const char *const *sure,
                           const char *const *likely, const char **key)
{
    const char *found = NULL;
    if (*key)
        return true;
    if (find_named(survey, columns, sure, &found) == 0 && find_named(survey, columns, likely, &found) > 1)
        return false;
    *key = found;
    return true;
}

static void choose_pair(const Survey *survey, Columns *columns)
{
    for (int i = 0; i < COUNT_OF(PAIRS) && !columns->text; i++) {
        const char *first = find_key(survey, PAIRS[i][0]), *second = find_key(survey, PAIRS[i][1]);
        if (first && second && !is_taken(columns, first) && !is_taken(columns, second)) {
            columns->text = first;
            columns->pair = second;
        }
    }
}

/* ---- By contents ---- */

typedef bool ColumnTest(Profile profile);

static bool holds_anything(Profile profile)
{
    return profile.filled > 0;
}

static bool holds_sentences(Profile profile)
{
    return 2 * profile.phrases > profile.filled && !profile_repeats(profile);
}

static bool may_hold_text(Profile profile)
{
    return 2 * profile.phrases > profile.filled ||
           (2 * profile.numbers < profile.filled && !profile_repeats(profile));
}

static bool holds_labels(Profile profile)
{
    return profile_repeats(profile) && profile.unwieldy == 0;
}

static bool holds_prose(Profile profile)
{
    return holds_sentences(profile) && 4 * profile.sentences > profile.filled;
}

/* How many free columns pass the test. `*found` is the last of them. */
static int find_passing(const Survey *survey, const Columns *columns, ColumnTest *test, const char **found)
{
    int count = 0;
    for (int64_t i = 0; i < survey->keys.count; i++) {
        const char *key = survey->keys.items[i];
        if (is_taken(columns, key) || is_among(key, ROW_NUMBERS) || is_part_key(key))
            continue;
        json_t *values = json_array();
        for (size_t row = 0; row < json_array_size(survey->sample); row++)
            json_array_append(values, record_value(json_array_get(survey->sample, row), key));
        if (test(profile_of(values))) {
            *found = key;
            count++;
        }
        json_decref(values);
    }
    return count;
}

static const char *guess_column(const Survey *survey, const Columns *columns, ColumnTest *const *tests)
{
    const char *found = NULL;
    for (; *tests; tests++)
        if (find_passing(survey, columns, *tests, &found) == 1)
            return found;
    return NULL;
}

/* ---- The choice ---- */

static Status refuse_doubt(const Survey *survey, const char *what)
{
    return FAIL("cannot tell which column holds the %s: it has %s; name them with --text-column and "
                "--label-column, or give their numbers from 1",
                what, list_columns(survey).text);
}

static Status choose_for_classes(const Survey *survey, bool needs_label, Columns *columns)
{
    static ColumnTest *const text_tests[] = {holds_sentences, may_hold_text, holds_anything, NULL};
    static ColumnTest *const label_tests[] = {holds_labels, holds_anything, NULL};
    columns->reads_ids = !columns->text;
    bool has_ids = columns->reads_ids && find_key(survey, "input_ids");
    choose_pair(survey, columns);
    bool text_is_clear = choose_by_name(survey, columns, SURE_TEXTS, LIKELY_TEXTS, &columns->text);
    bool label_is_clear = choose_by_name(survey, columns, SURE_LABELS, LIKELY_LABELS, &columns->label);
    columns->is_plain = has_ids ? columns->label || !needs_label
                                : survey->keys.count == !!columns->text + !!columns->pair + !!columns->label;
    if (!columns->text && !has_ids && text_is_clear)
        columns->text = guess_column(survey, columns, text_tests);
    if (!columns->text && !has_ids)
        return refuse_doubt(survey, "text");
    if (!columns->label && needs_label && label_is_clear && !has_ids)
        columns->label = guess_column(survey, columns, label_tests);
    if (!columns->label && needs_label)
        return refuse_doubt(survey, "label");
    if (columns->reads_ids && !has_ids)
        find_passing(survey, columns, holds_prose, &columns->other_text);
    if (!needs_label)
        columns->label = NULL;
    return STATUS_OK;
}

static Status choose(const Survey *survey, const DatasetOptions *options, Columns *columns)
{
    const FileLayout *layout = &options->layout;
    LabelMode mode = options->labelling.mode;
    if (layout->text_column)
        TRY(find_given_texts(survey, layout->text_column, columns));
    if (mode == LABELS_NONE)
        return STATUS_OK;
    if (layout->label_column && mode != LABELS_IGNORED)
        TRY(find_given(survey, "--label-column", layout->label_column, &columns->label));
    if (columns->label && (columns->label == columns->text || columns->label == columns->pair))
        return FAIL("--text-column and --label-column both name %s; give each its own",
                    quoted(columns->label).text);
    return choose_for_classes(survey, mode != LABELS_IGNORED, columns);
}

Status choose_columns(const json_t *sample, const DatasetOptions *options, Columns *columns)
{
    *columns = (Columns){0};
    Survey survey = survey_of(sample);
    Status status = choose(&survey, options, columns);
    free(survey.keys.items);
    return status;
}
