#include "data/dataset/label_cleaning.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "data/formats/records.h"
#include "data/string_list.h"

#define FEW_CLASSES 20       /* so many may each have a single example, as in a first trial */
#define LONE_CLASSES_SHOWN 3 /* of those with one example */
#define RARE_PERCENT 10

/* What programs write for a missing value, and what people do, which may also be a class. */
static const char *const MISSING_VALUES[] = {
    "NaN", "null", "<NA>", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "1e+308" /* Infinity */,
    "\\N", NULL};
static const char *const DOUBTFUL_VALUES[] = {"NA",        "N/A",        "n.a.", "None", "undefined", "inf",
                                              "unlabeled", "unlabelled", "?",    "-",    "--",        NULL};

static bool is_among(const char *label, const char *const *names)
{
    while (*names && strcasecmp(label, *names) != 0)
        names++;
    return *names != NULL;
}

static int32_t label_count(const Intake *intake)
{
    return classes_count(intake->classes.seen);
}

static const char *label_name(const Intake *intake, int32_t label)
{
    return classes_name(intake->classes.seen, label);
}

/* Messages then name the label's first line. */
static Intake *at_label(Intake *intake, int32_t label)
{
    intake->path = intake->label_uses.items[label].first.path;
    intake->line = intake->label_uses.items[label].first.line;
    return intake;
}

/* ---- Marks of no label ---- */

/* The labels that are no such mark. */
typedef struct {
    int32_t count, numbers;
    double least, greatest; /* of the numbers */
} Scale;

static Scale scale_of(const Intake *intake)
{
    Scale scale = {.least = INFINITY, .greatest = -INFINITY};
    for (int32_t i = 0; i < label_count(intake); i++) {
        double value;
        if (may_mark_no_label(label_name(intake, i)))
            continue;
        scale.count++;
        if (read_number(label_name(intake, i), &value))
            scale = (Scale){scale.count, scale.numbers + 1, fmin(scale.least, value),
                            fmax(scale.greatest, value)};
    }
    return scale;
}

/* "-" is a class beside "+". So is -1 on a scale that has other negative numbers or that ends at 1, unless
 * held-out data has a model's two classes beside it. */
static bool marks_no_label(const Intake *intake, Scale scale, int32_t label)
{
    const Labels *labels = &intake->classes;
    const char *name = label_name(intake, label);
    bool is_held_out = labels->labelling.mode == LABELS_AMONG_KNOWN;
    if (!may_mark_no_label(name) ||
        (is_held_out ? labels->class_of.items[label] != NO_CLASS : scale.count < 2))
        return false;
    double value;
    if (!read_number(name, &value))
        return classes_find(labels->seen, "+") == NO_CLASS;
    if (is_held_out && classes_count(labels->labelling.known) == 2 && scale.count == 2)
        return scale.least >= 0;
    return scale.least >= 0 && scale.greatest != -value;
}

static Status drop_unlabelled(Intake *intake, int32_t *becomes)
{
    Scale scale = scale_of(intake);
    int64_t left = dataset_counts(intake->dataset).examples;
    for (int32_t i = 0; i < label_count(intake); i++) {
        if (!marks_no_label(intake, scale, i))
            continue;
        long long examples = intake->label_uses.items[i].examples;
        becomes[i] = NO_CLASS;
        left -= examples;
        if (left == 0)
            return REFUSE(at_label(intake, i),
                          "no example has a label, only %s, as in a test set whose labels are withheld; give "
                          "labelled data, or classify these with `heft predict`",
                          quoted(label_name(intake, i)).text);
        intake_warn_always(at_label(intake, i),
                           "dropped %lld example%s labelled %s, which stands for no label; if it is a class, "
                           "give it another name",
                           examples, examples == 1 ? "" : "s", quoted(label_name(intake, i)).text);
    }
    return STATUS_OK;
}

/* ---- Spellings ---- */

/* Letter case tells short symbols apart, such as "a" and "A", or "Co" and "CO". Numbers have none. */
static bool has_only_symbols(const Intake *intake, const int32_t *becomes)
{
    bool has_letters = false;
    for (int32_t i = 0; i < label_count(intake); i++) {
        Span name = span_of(label_name(intake, i));
        int characters = 0;
        for (int64_t at = 0; at < name.size; characters++)
            span_next_character(name, &at);
        if (characters > 2 && becomes[i] != NO_CLASS)
            return false;
        has_letters |= !read_number(name.bytes, &(double){0});
    }
    return has_letters;
}

/* Each label takes its commonest spelling, or of equals the first. */
static void merge_spellings(Intake *intake, int32_t *becomes)
{
    const LabelUse *uses = intake->label_uses.items;
    Classes *folded = fold_classes(intake->classes.seen);
    int32_t *commonest = host_zeroed(label_count(intake), sizeof *commonest); /* by the first spelling */
    for (int32_t i = 0; i < label_count(intake); i++) {
        int32_t first = classes_find(folded, classes_name(folded, i));
        if (first == i || uses[i].examples > uses[commonest[first]].examples)
            commonest[first] = i;
    }
    NameList others = {0};
    int32_t shown = NO_CLASS;
    for (int32_t i = 0; i < label_count(intake); i++) {
        if (becomes[i] != NO_CLASS)
            becomes[i] = becomes[commonest[classes_find(folded, classes_name(folded, i))]];
        if (becomes[i] != i && becomes[i] != NO_CLASS && shown != NO_CLASS)
            name_list_add(&others, label_name(intake, i));
        else if (becomes[i] != i && becomes[i] != NO_CLASS)
            shown = i;
    }
    if (shown != NO_CLASS)
        intake_warn_always(at_label(intake, shown),
                           "reading the label %s as %s%s%s; if they are different classes, rename them",
                           quoted(label_name(intake, shown)).text,
                           quoted(label_name(intake, becomes[shown])).text,
                           others.count ? ", and likewise " : "", others.text);
    free(commonest);
    classes_close(folded);
}

/* ---- Storing the examples again ---- */

typedef struct {
    const Intake *old;
    Intake *new;
    const int32_t *becomes;
} Relabelling;

static Status relabel_example(void *context, Example example)
{
    const Relabelling *r = context;
    int32_t label = r->becomes[example.label];
    if (label == NO_CLASS)
        return STATUS_OK;
    Place first = r->old->label_uses.items[label].first;
    TRY(intake_count_label(r->new, label_name(r->old, label), first, &example.label));
    return store_add(r->new->dataset, example);
}

static Status relabel(Intake *intake, const int32_t *becomes)
{
    Intake new = {.options = intake->options};
    Status status = intake_start(&new);
    if (status == STATUS_OK)
        status = store_each(intake->dataset, relabel_example, &(Relabelling){intake, &new, becomes});
    if (status == STATUS_OK) {
        DatasetCounts losses = dataset_counts(intake->dataset);
        losses.dropped += losses.examples - dataset_counts(new.dataset).examples;
        status = store_finish(new.dataset, losses);
    }
    dataset_close(intake->dataset);
    labels_release(&intake->classes);
    free(intake->label_uses.items);
    intake->dataset = new.dataset;
    intake->classes = new.classes;
    intake->label_uses = new.label_uses;
    return status;
}

static Status drop_and_merge(Intake *intake)
{
    const Labels *labels = &intake->classes;
    int32_t count = label_count(intake), *becomes = host_zeroed(count, sizeof *becomes);
    for (int32_t i = 0; i < count; i++)
        becomes[i] = i;
    Status status = drop_unlabelled(intake, becomes);
    if (status == STATUS_OK && labels->labelling.mode == LABELS_FOR_TRAINING &&
        !has_only_symbols(intake, becomes))
        merge_spellings(intake, becomes);
    bool changes = false;
    for (int32_t i = 0; i < count; i++)
        changes |= becomes[i] != i;
    if (status == STATUS_OK && changes)
        status = relabel(intake, becomes);
    free(becomes);
    return status;
}

/* ---- What is left ---- */

/* Among labels that are numbers, neither a fraction nor any mark of a missing value is a class. */
static Status check_values(Intake *intake)
{
    int32_t numbers = 0, words = 0;
    double value;
    for (int32_t i = 0; i < label_count(intake); i++) {
        const char *label = label_name(intake, i);
        if (read_number(label, &value))
            numbers++;
        else
            words += !is_among(label, MISSING_VALUES) && !is_among(label, DOUBTFUL_VALUES);
    }
    bool are_numbers = numbers > 0 && words == 0;
    for (int32_t i = 0; i < label_count(intake); i++) {
        const char *label = label_name(intake, i);
        if (is_among(label, MISSING_VALUES) || (are_numbers && is_among(label, DOUBTFUL_VALUES)))
            return REFUSE(at_label(intake, i),
                          "this example has no label, only %s; fill it in or remove the example",
                          quoted(label).text);
        if (are_numbers && !read_integer(label, &value))
            return REFUSE(at_label(intake, i),
                          "the label %s is a real number, but heft predicts classes, not amounts; round the "
                          "labels or give them names, or " REMEDY_COLUMN,
                          label);
    }
    return STATUS_OK;
}

static Status check_repeats(const Intake *intake)
{
    int64_t count = label_count(intake), examples = dataset_counts(intake->dataset).examples, spaces = 0;
    NameList labels = {0};
    for (int32_t i = 0; i < count; i++) {
        name_list_add(&labels, label_name(intake, i));
        for (const char *at = label_name(intake, i); *at; at++)
            spaces += *at == ' ';
    }
    bool named = intake->options->layout.label_column != NULL; /* then the user has seen the column */
    if (!named && 10 * count > 9 * examples && count > 1 && (count > FEW_CLASSES || spaces >= 2 * count))
        return REFUSE(intake,
                      "%lld examples have %lld different labels (%s), which look like free text or "
                      "identifiers, not classes; " REMEDY_COLUMN,
                      (long long)examples, (long long)count, labels.text);
    return STATUS_OK;
}

/* From the last, which a footer is. */
static void warn_of_odd_classes(Intake *intake)
{
    int64_t all = dataset_counts(intake->dataset).examples, lone = 0;
    const char *path = intake->path;
    for (int32_t i = label_count(intake) - 1; i >= 0; i--) {
        const char *label = label_name(intake, i);
        long long examples = intake->label_uses.items[i].examples;
        if (may_mark_no_label(label) ? 100 * examples < RARE_PERCENT * all : is_among(label, DOUBTFUL_VALUES))
            intake_warn_always(at_label(intake, i),
                               "%s is a class, of %lld example%s; if it stands for no label, remove them",
                               quoted(label).text, examples, examples == 1 ? "" : "s");
        else if (examples == 1 && lone++ < LONE_CLASSES_SHOWN)
            intake_warn_always(at_label(intake, i),
                               "the class %s has only this one example; if it is a total, a heading or a "
                               "misspelling, fix or remove it",
                               quoted(label).text);
    }
    if (lone > LONE_CLASSES_SHOWN)
        report_warning(intake->reporter, "%s: in all, %lld classes have only one example", path,
                       (long long)lone);
}

static Status clean(Intake *intake)
{
    const Labels *labels = &intake->classes;
    const char *path = intake->path;
    bool trains = labels->labelling.mode == LABELS_FOR_TRAINING;
    if (!trains || !labels_fit_known(labels))
        TRY(drop_and_merge(intake));
    for (int32_t i = 0; i < label_count(intake); i++)
        if (labels_check_known(labels, i) != STATUS_OK)
            return REFUSE(at_label(intake, i), "%s", status_message());
    if (labels_fit_known(labels))
        return STATUS_OK;
    intake->path = path;
    intake->line = 0;
    TRY(check_values(intake));
    TRY(check_repeats(intake));
    warn_of_odd_classes(intake);
    return STATUS_OK;
}

Status clean_labels(Intake *intake)
{
    const char *path = intake->path;
    Status status = clean(intake);
    intake->path = path;
    intake->line = 0;
    return status;
}
