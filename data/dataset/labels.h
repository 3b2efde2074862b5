/* From labels to classes, by the rules of a Labelling. Labels are numbered as they come, and their classes
 * are settled once all are known. A failure leaves it to the caller to name the file. */
#pragma once

#include "data/dataset/dataset.h"

#define REMEDY_COLUMN "name the right column with --label-column"

typedef struct {
    Labelling labelling;
    Classes *seen;           /* the labels, each once, in order of appearance */
    ARRAY(int32_t) class_of; /* [seen]: the known class that each names, or NO_CLASS */
    Classes *known_folded;   /* the known names, folded */
    bool known_are_numbers;  /* some of them, so that a number in the data is a name and no place */
    const Classes *order;    /* all the labels, where the data numbers them itself; else null */
} Labels;

Labels labels_start(Labelling labelling);
void labels_release(Labels *labels);

/* The label's number among those seen, which is what an example is stored with. */
Status labels_add(Labels *labels, const char *label, int32_t *number);

/* Under LABELS_AMONG_KNOWN, refuses a label that is no known class. labels_add() does so itself, but for one
 * that may mark no label. */
Status labels_check_known(const Labels *labels, int32_t label_number);

/* Whether datasets give it to examples that have no label, as they do -1. */
bool may_mark_no_label(const char *label);

/* A copy in which the spellings of a name are equal: "Card_Arrival" and "card arrival", or "+01" and "1". */
Classes *fold_classes(const Classes *classes);

/* Whether the classes will be the known ones, if no further label comes. */
bool labels_fit_known(const Labels *labels);

/* Gives the dataset its classes. `path` is for warnings. */
Status labels_settle(Labels *labels, const char *path, const Reporter *reporter, Dataset *dataset);
