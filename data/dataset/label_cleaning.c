/* Keeps placeholders, footers and second spellings among a file's labels from becoming classes. */
#include <math.h>

#include "data/dataset/labels.h"
#include "data/dataset/store.h"
#include "data/formats/records.h"

#define FEW_CLASSES 20       /* so many may each have a single example, as in a first trial */
#define LONE_CLASSES_SHOWN 3 /* of those with one example */
#define RARE_PERCENT 10

/* What programs write for a missing value, and what people do, which may also be a class. */
static const char *const MISSING_VALUES[] = {
    "NaN", "null", "<NA>", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "1e+308" /* Infinity */,
    "\\N", NULL};
static const char *const DOUBTFUL_VALUES[] = {"NA",        "N/A",        "n.a.", "None", "undefined", "inf",
                                              "unlabeled", "unlabelled", "?",    "-",    "--",        NULL};

static const char *label_name(const Labels *labels, int32_t label)
{
    return classes_name(labels->seen, label);
}

/* Where the label first comes. */
static const Location *at_label(const Labels *labels, int32_t label)
{
    return &labels->uses.items[label].first;
}

/* ---- Marks of no label ---- */

/* The labels that are no such mark. */
typedef struct {
    int32_t count, numbers;
    double min, max; /* of the numbers */
} Scale;

static Scale scale_of(const Labels *labels)
{
    Scale scale = {.min = INFINITY, .max = -INFINITY};
    for (int32_t i = 0; i < labels_count(labels); i++) {
        double value;
        if (may_mark_no_label(label_name(labels, i)))
            continue;
        scale.count++;
        if (read_number(label_name(labels, i), &value))
            scale = (Scale){scale.count, scale.numbers + 1, fmin(scale.min, value), fmax(scale.max, value)};
    }
    return scale;
}

/* "-" is a class beside "+". So is -1 on a scale that has other negative numbers or that ends at 1, unless
 * held-out data has a model's two classes beside it. */
static bool marks_no_label(const Labels *labels, Scale scale, int32_t label)
{
    const char *name = label_name(labels, label);
    bool is_held_out = labels->labelling.mode == LABELS_AMONG_KNOWN;
    if (labels->order)
        return classes_find(labels->order, name) == NO_CLASS;
    if (!may_mark_no_label(name) ||
        (is_held_out ? labels->class_of.items[label] != NO_CLASS : scale.count < 2))
        return false;
    double value;
    if (!read_number(name, &value))
        return classes_find(labels->seen, "+") == NO_CLASS;
    if (is_held_out && classes_count(labels->labelling.known) == 2 && scale.count == 2)
        return scale.min >= 0;
    return scale.min >= 0 && scale.max != -value;
}

static Status drop_unlabelled(const Labels *labels, int64_t left, int32_t *becomes)
{
    Scale scale = scale_of(labels);
    for (int32_t i = 0; i < labels_count(labels); i++) {
        if (!marks_no_label(labels, scale, i))
            continue;
        long long examples = labels->uses.items[i].examples;
        becomes[i] = NO_CLASS;
        left -= examples;
        if (left == 0)
            return FAIL_AT(
                at_label(labels, i),
                "no example has a label, only %s, as in a test set whose labels are withheld; give "
                "labelled data, or classify these with `heft predict`",
                quoted(label_name(labels, i)).text);
        warn_at(at_label(labels, i),
                "dropped %lld example%s labelled %s, which stands for no label; if it is a class, "
                "give it another name",
                examples, PLURAL(examples), quoted(label_name(labels, i)).text);
    }
    return STATUS_OK;
}

/* ---- Spellings ---- */

/* Letter case tells short symbols apart, such as "a" and "A", or "Co" and "CO". Numbers have none. */
static bool has_only_symbols(const Labels *labels, const int32_t *becomes)
{
    bool has_letters = false;
    for (int32_t i = 0; i < labels_count(labels); i++) {
        if (span_count_characters(span_of(label_name(labels, i))) > 2 && becomes[i] != NO_CLASS)
            return false;
        has_letters |= !is_number(label_name(labels, i));
    }
    return has_letters;
}

/* Each label takes its commonest spelling, or of equals the first. */
static void merge_spellings(const Labels *labels, int32_t *becomes)
{
    const LabelUse *uses = labels->uses.items;
    Classes *folded = fold_classes(labels->seen);
    AUTO_FREE int32_t *commonest =
        host_zeroed(labels_count(labels), sizeof *commonest); /* by the first spelling */
    for (int32_t i = 0; i < labels_count(labels); i++) {
        int32_t first = classes_find(folded, classes_name(folded, i));
        if (first == i || uses[i].examples > uses[commonest[first]].examples)
            commonest[first] = i;
    }
    NameList others = {0};
    int32_t shown = NO_CLASS;
    for (int32_t i = 0; i < labels_count(labels); i++) {
        if (becomes[i] != NO_CLASS)
            becomes[i] = becomes[commonest[classes_find(folded, classes_name(folded, i))]];
        if (becomes[i] != i && becomes[i] != NO_CLASS && shown != NO_CLASS)
            name_list_add(&others, label_name(labels, i));
        else if (becomes[i] != i && becomes[i] != NO_CLASS)
            shown = i;
    }
    if (shown != NO_CLASS)
        warn_at(at_label(labels, shown),
                "reading the label %s as %s%s%s; if they are different classes, rename them",
                quoted(label_name(labels, shown)).text, quoted(label_name(labels, becomes[shown])).text,
                others.count ? ", and likewise " : "", others.text);
    classes_close(folded);
}

/* ---- Storing the examples again ---- */

typedef struct {
    const Labels *old;
    const int32_t *becomes;
    Labels labels;
    Dataset *dataset;
} Relabelling;

static Status relabel_example(void *context, Example example)
{
    Relabelling *r = context;
    int32_t label = r->becomes[example.label];
    if (label == NO_CLASS)
        return STATUS_OK;
    TRY(labels_add(&r->labels, label_name(r->old, label), at_label(r->old, label), &example.label));
    return store_add(r->dataset, example);
}

static Status relabel(Labels *labels, const int32_t *becomes, Dataset **dataset)
{
    Relabelling r = {labels, becomes};
    TRY(store_create_alike(*dataset, &r.dataset));
    r.labels = labels_start(labels->labelling);
    r.labels.order = labels->order;
    Status status = store_each(*dataset, relabel_example, &r);
    DatasetCounts losses = dataset_counts(*dataset);
    losses.dropped += losses.examples - dataset_counts(r.dataset).examples;
    dataset_close(*dataset);
    labels_release(labels);
    *dataset = r.dataset;
    *labels = r.labels;
    return status == STATUS_OK ? store_finish(*dataset, losses) : status;
}

static Status drop_and_merge(Labels *labels, Dataset **dataset)
{
    int32_t count = labels_count(labels);
    AUTO_FREE int32_t *becomes = host_zeroed(count, sizeof *becomes);
    for (int32_t i = 0; i < count; i++)
        becomes[i] = i;
    TRY(drop_unlabelled(labels, dataset_counts(*dataset).examples, becomes));
    if (labels->labelling.mode == LABELS_FOR_TRAINING && !labels->order && !has_only_symbols(labels, becomes))
        merge_spellings(labels, becomes);
    for (int32_t i = 0; i < count; i++)
        if (becomes[i] != i)
            return relabel(labels, becomes, dataset);
    return STATUS_OK;
}

/* ---- What is left ---- */

/* Among labels that are numbers, neither a fraction nor any mark of a missing value is a class. */
static Status check_values(const Labels *labels)
{
    int32_t numbers = 0, words = 0;
    double value;
    for (int32_t i = 0; i < labels_count(labels); i++) {
        const char *label = label_name(labels, i);
        if (read_number(label, &value))
            numbers++;
        else
            words += !text_is_among_any_case(label, MISSING_VALUES) &&
                     !text_is_among_any_case(label, DOUBTFUL_VALUES);
    }
    bool are_numbers = numbers > 0 && words == 0;
    for (int32_t i = 0; i < labels_count(labels); i++) {
        const char *label = label_name(labels, i);
        if (text_is_among_any_case(label, MISSING_VALUES) ||
            (are_numbers && text_is_among_any_case(label, DOUBTFUL_VALUES)))
            return FAIL_AT(at_label(labels, i),
                           "this example has no label, only %s; fill it in or remove the example",
                           quoted(label).text);
        if (are_numbers && !read_integer(label, &value))
            return FAIL_AT(at_label(labels, i),
                           "the label %s is a real number, but heft predicts classes, not amounts; round the "
                           "labels or give them names, or " REMEDY_COLUMN,
                           label);
    }
    return STATUS_OK;
}

static Status check_repeats(const Labels *labels, int64_t examples)
{
    int64_t count = labels_count(labels), spaces = 0;
    NameList names = {0};
    for (int32_t i = 0; i < count; i++) {
        name_list_add(&names, label_name(labels, i));
        for (const char *at = label_name(labels, i); *at; at++)
            spaces += *at == ' ';
    }
    if (10 * count > 9 * examples && count > 1 && (count > FEW_CLASSES || spaces >= 2 * count))
        return FAIL("%lld examples have %lld different labels (%s), which look like free text or "
                    "identifiers, not classes; " REMEDY_COLUMN,
                    (long long)examples, (long long)count, names.text);
    return STATUS_OK;
}

/* From the last, which a footer is. */
static void warn_of_odd_classes(const Labels *labels, const Location *at, int64_t all)
{
    int64_t lone = 0;
    for (int32_t i = labels_count(labels) - 1; i >= 0; i--) {
        const char *label = label_name(labels, i);
        long long examples = labels->uses.items[i].examples;
        if (may_mark_no_label(label) ? 100 * examples < RARE_PERCENT * all
                                     : text_is_among_any_case(label, DOUBTFUL_VALUES))
            warn_at(at_label(labels, i),
                    "%s is a class, of %lld example%s; if it stands for no label, remove them",
                    quoted(label).text, examples, PLURAL(examples));
        else if (examples == 1 && lone++ < LONE_CLASSES_SHOWN)
            warn_at(at_label(labels, i),
                    "the class %s has only this one example; if it is a total, a heading or a "
                    "misspelling, fix or remove it",
                    quoted(label).text);
    }
    if (lone > LONE_CLASSES_SHOWN)
        warn_at(at, "in all, %lld classes have only one example", (long long)lone);
}

Status labels_clean(Labels *labels, const Location *at, bool is_named_column, Dataset **dataset)
{
    if (labels->labelling.mode != LABELS_FOR_TRAINING || !labels_fit_known(labels))
        TRY(drop_and_merge(labels, dataset));
    for (int32_t i = 0; i < labels_count(labels); i++)
        TRY_AT(at_label(labels, i), labels_check_known(labels, i));
    if (labels->order || labels_fit_known(labels))
        return STATUS_OK;
    TRY(check_values(labels));
    if (!is_named_column) /* else the user has seen it */
        TRY_AT(at, check_repeats(labels, dataset_counts(*dataset).examples));
    warn_of_odd_classes(labels, at, dataset_counts(*dataset).examples);
    return STATUS_OK;
}
