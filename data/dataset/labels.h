/* From labels to classes, by the rules of a Labelling. Labels are numbered as they come, and their classes
 * are settled once all are known. */
#pragma once

#include "data/dataset/dataset.h"
#include "data/formats/location.h"

typedef struct {
    Location first;
    int64_t examples;
} LabelUse;

typedef struct {
    Labelling labelling;
    Classes *seen;           /* the labels, each once, in order of appearance */
    ARRAY(LabelUse) uses;    /* [seen] */
    ARRAY(int32_t) class_of; /* [seen]: the known class that each names, or NO_CLASS */
    Classes *known_folded;   /* the known names, folded */
    bool known_are_numbers;  /* some of them, so that a number in the data is a name and not an index */
    const Classes *order;    /* all the labels, where the data numbers them itself; else null */
} Labels;

Labels labels_start(Labelling labelling);
void labels_release(Labels *labels);

static inline int32_t labels_count(const Labels *labels)
{
    return (int32_t)labels->uses.count;
}

bool labels_know(const Labels *labels, const char *label); /* whether it stands for a known class */

/* Sets `order`, if that is not null and has every label so far but for marks of no label. */
void labels_take_order(Labels *labels, const Classes *order);

/* Keeps placeholders, footers and second spellings from becoming classes: it drops examples that are marked
 * as having no label, merges spellings, and refuses or warns of what else is unlikely to be a class. It may
 * replace the finished dataset, which `at` names. `is_named_column` says that the user chose the column. */
Status labels_clean(Labels *labels, const Location *at, bool is_named_column, Dataset **dataset);

/* From here on, a failure leaves it to the caller to name the file. */

/* Counts an example of a label, and gives the label's number, which is what the example is stored with. */
Status labels_add(Labels *labels, const char *label, const Location *at, int32_t *number);

/* Under LABELS_AMONG_KNOWN, refuses a label that is no known class. labels_add() does so itself, but for one
 * that may mark no label. */
Status labels_check_known(const Labels *labels, int32_t label_number);

bool may_mark_no_label(const char *label); /* datasets give it to examples that have none, as they do -1 */

/* A copy in which the spellings of a name are equal: "Card_Arrival" and "card arrival", or "+01" and "1". */
Classes *fold_classes(const Classes *classes);

/* Whether the classes will be the known ones, if no further label comes. */
bool labels_fit_known(const Labels *labels);

/* Gives the dataset its classes. */
Status labels_settle(Labels *labels, const Location *at, Dataset *dataset);
