#include "data/dataset/labels.h"

#include <assert.h>
#include <math.h>
#include <utf8proc.h>

#include "data/dataset/store.h"
#include "data/formats/records.h"

#define NUMBERS_SHOWN 5

/* A new string. Gaps at the ends stay, as in the grade "A-". */
static char *fold_name(const char *name)
{
    const char *digits = name + (*name == '+');
    if (*digits && !digits[strspn(digits, "0123456789")])
        return text_copy(digits + MIN(strspn(digits, "0"), strlen(digits) - 1));
    char *folded = (char *)utf8proc_NFKC_Casefold((const uint8_t *)name);
    if (!folded) /* a folder's name need not be UTF-8 */
        return text_copy(name);
    char *out = folded;
    for (const char *at = folded; *at;) {
        size_t gap = at > folded ? strspn(at, " \t_-") : 0;
        bool is_inside = gap > 0 && at[gap];
        *out++ = (char)(is_inside ? ' ' : *at);
        at += is_inside ? gap : 1;
    }
    *out = '\0';
    return folded;
}

Classes *fold_classes(const Classes *classes)
{
    Classes *folded = classes_create();
    for (int32_t number = 0; number < classes_count(classes); number++) {
        AUTO_FREE char *name = fold_name(classes_name(classes, number));
        classes_add(folded, name);
    }
    return folded;
}

/* The first name that an earlier one repeats, or NO_CLASS. */
static int32_t first_repeat(const Classes *classes)
{
    for (int32_t number = 0; number < classes_count(classes); number++)
        if (classes_find(classes, classes_name(classes, number)) != number)
            return number;
    return NO_CLASS;
}

Labels labels_start(Labelling labelling)
{
    const Classes *known = labelling.known;
    assert(known || labelling.mode != LABELS_AMONG_KNOWN);
    Labels labels = {labelling, classes_create(), .known_folded = known ? fold_classes(known) : NULL};
    double value;
    for (int32_t number = 0; known && number < classes_count(known); number++)
        labels.known_are_numbers |= read_integer(classes_name(known, number), &value);
    if (known && first_repeat(labels.known_folded) != first_repeat(known)) { /* case tells classes apart */
        classes_close(labels.known_folded);
        labels.known_folded = NULL;
    }
    return labels;
}

void labels_release(Labels *labels)
{
    classes_close(labels->seen);
    classes_close(labels->known_folded);
    free(labels->class_of.items);
    free(labels->uses.items);
}

/* By name, then in any spelling, then by number. */
static int32_t find_known(const Labels *labels, const char *label)
{
    const Classes *known = labels->labelling.known;
    int32_t found = known ? classes_find(known, label) : NO_CLASS;
    if (found == NO_CLASS && labels->known_folded) {
        AUTO_FREE char *folded = fold_name(label);
        found = classes_find(labels->known_folded, folded);
    }
    double value;
    if (found == NO_CLASS && known && !labels->known_are_numbers && read_integer(label, &value) &&
        value >= 0 && value < classes_count(known))
        return (int32_t)value;
    return found;
}

bool labels_know(const Labels *labels, const char *label)
{
    return find_known(labels, label) != NO_CLASS;
}

void labels_take_order(Labels *labels, const Classes *order)
{
    for (int32_t number = 0; order && number < labels_count(labels); number++) {
        const char *label = classes_name(labels->seen, number);
        if (classes_find(order, label) == NO_CLASS && !may_mark_no_label(label))
            return;
    }
    labels->order = order;
}

Status labels_check_known(const Labels *labels, int32_t label_number)
{
    if (labels->labelling.mode != LABELS_AMONG_KNOWN || labels->class_of.items[label_number] != NO_CLASS)
        return STATUS_OK;
    const Classes *known = labels->labelling.known;
    const char *label = classes_name(labels->seen, label_number);
    NameList names = {0};
    for (int32_t number = 0; number < classes_count(known); number++)
        name_list_add(&names, classes_name(known, number));
    return FAIL("the label %s is not among the model's %d classes (%s); give one of their names%s, or train "
                "on data that has this class",
                quoted(label).text, names.count, names.text,
                labels->known_are_numbers ? "" : " or numbers from 0");
}

bool may_mark_no_label(const char *label)
{
    return text_is_among(label, NAMES("-1", "-99", "-100", "-999", "-"));
}

Status labels_add(Labels *labels, const char *label, const Location *at, int32_t *number)
{
    *number = classes_find(labels->seen, label);
    if (*number != NO_CLASS) {
        labels->uses.items[*number].examples++;
        return STATUS_OK;
    }
    if (labels_count(labels) == CLASS_LIMIT)
        return FAIL("more than the limit of %d classes; check that these are labels, or merge some",
                    CLASS_LIMIT);
    *number = classes_add(labels->seen, label);
    ARRAY_PUSH(&labels->uses, (LabelUse){*at, 1});
    ARRAY_PUSH(&labels->class_of, find_known(labels, label));
    return may_mark_no_label(label) ? STATUS_OK : labels_check_known(labels, *number);
}

/* Whether they are only LABEL_0, LABEL_1 and so on. */
static bool are_unnamed(const Classes *classes)
{
    Classes *numbered = classes_numbered(classes_count(classes));
    bool unnamed = classes_equal(classes, numbered);
    classes_close(numbered);
    return unnamed;
}

bool labels_fit_known(const Labels *labels)
{
    const Classes *known = labels->labelling.known;
    if (labels->labelling.mode == LABELS_AMONG_KNOWN)
        return true;
    if (!known || classes_count(known) < 2)
        return false;
    AUTO_FREE bool *used = host_zeroed(classes_count(known), sizeof *used);
    bool fit = true;
    for (int64_t i = 0; fit && i < labels->class_of.count; i++) {
        int32_t number = labels->class_of.items[i];
        fit = number != NO_CLASS && !used[number]; /* two labels are never merged */
        if (fit)
            used[number] = true;
    }
    /* A head with no names has nothing to misname, so numbers that reach its last may skip some. */
    bool may_skip = are_unnamed(known) && used[classes_count(known) - 1] && labels->class_of.count > 1;
    for (int32_t number = 0; fit && !may_skip && number < classes_count(known); number++)
        fit = used[classes_find(known, classes_name(known, number))] || used[number];
    return fit;
}

/* Integers first, by value; then the rest by their bytes, as Python sorts them. */
static int compare_labels(const void *a, const void *b)
{
    const char *first = *(const char *const *)a, *second = *(const char *const *)b;
    double x, y;
    if (!read_integer(first, &x))
        x = INFINITY;
    if (!read_integer(second, &y))
        y = INFINITY;
    return x != y ? (x > y) - (x < y) : strcmp(first, second);
}

static Classes *sorted_classes(const Classes *classes)
{
    int32_t count = classes_count(classes);
    AUTO_FREE const char **names = host_zeroed(count, sizeof *names);
    for (int32_t number = 0; number < count; number++)
        names[number] = classes_name(classes, number);
    qsort(names, count, sizeof *names, compare_labels);
    Classes *sorted = classes_create();
    for (int32_t number = 0; number < count; number++)
        classes_add(sorted, names[number]);
    return sorted;
}

static void warn_of_twins(const Classes *classes, const Location *at)
{
    Classes *folded = fold_classes(classes);
    int32_t twin = first_repeat(folded);
    if (twin != NO_CLASS)
        warn_at(at, "%s and %s count as two classes; spell them alike if they are one",
                quoted(classes_name(classes, classes_find(folded, classes_name(folded, twin)))).text,
                quoted(classes_name(classes, twin)).text);
    classes_close(folded);
}

/* Nothing shows that the data's numbers mean what the model's do, so the user must see how they are read. */
static void warn_of_numbers_as_names(const Labels *labels, const Location *at)
{
    const Classes *known = labels->labelling.known;
    if (labels->known_are_numbers || are_unnamed(known))
        return;
    Classes *sorted = sorted_classes(labels->seen);
    char text[1024] = "";
    double value;
    for (int32_t i = 0; i < classes_count(sorted) && read_integer(classes_name(sorted, i), &value); i++) {
        if (i == NUMBERS_SHOWN) {
            text_append(text, sizeof text, ", ...");
            break;
        }
        text_append(text, sizeof text, i ? ", %.0f as %s" : "%.0f is taken as %s", value,
                    quoted(classes_name(known, (int32_t)value)).text);
    }
    if (text[0])
        warn_at(at, "%s; if the numbers mean other classes, give names in their place", text);
    classes_close(sorted);
}

Status labels_settle(Labels *labels, const Location *at, Dataset *dataset)
{
    int32_t count = classes_count(labels->seen), *class_of = labels->class_of.items;
    for (int32_t number = 0; number < count; number++)
        TRY(labels_check_known(labels, number));
    if (labels_fit_known(labels)) {
        warn_of_numbers_as_names(labels, at);
        store_set_classes(dataset, labels->labelling.known, true, class_of, count);
        return STATUS_OK;
    }
    if (count == 1)
        return FAIL("every example is of the class %s, so there is nothing to learn; add examples of another",
                    quoted(classes_name(labels->seen, 0)).text);
    Classes *own = labels->order ? classes_copy(labels->order) : sorted_classes(labels->seen);
    for (int32_t number = 0; number < count; number++)
        class_of[number] = classes_find(own, classes_name(labels->seen, number));
    warn_of_twins(own, at);
    store_set_classes(dataset, own, false, class_of, count);
    classes_close(own);
    return STATUS_OK;
}
