/* A classifier's classes: names, numbered from 0 in the order of its logits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define CLASS_LIMIT 100000
#define NO_CLASS (-1)
#define REMEDY_COLUMN "name the right column with --label-column"

typedef struct Classes Classes;

/* Release each of these with classes_close(). */
Classes *classes_create(void);            /* with none yet */
Classes *classes_numbered(int32_t count); /* LABEL_0, LABEL_1 and so on, as transformers names them */
Classes *classes_copy(const Classes *classes);
void classes_close(Classes *classes); /* null is fine */

/* Appends a class and returns its number. A name may come twice, as ImageNet's "crane" does. */
int32_t classes_add(Classes *classes, const char *name);

int32_t classes_count(const Classes *classes);
const char *classes_name(const Classes *classes, int32_t number);
int32_t classes_find(const Classes *classes, const char *name); /* the first so named, or NO_CLASS */
bool classes_equal(const Classes *a, const Classes *b);         /* the same names in the same order */

/* How the labels in some data become classes. */
typedef enum {
    LABELS_NONE,         /* there are none: the data is a language model's */
    LABELS_FOR_TRAINING, /* the known classes if the labels are just those, else the data's own, sorted */
    LABELS_AMONG_KNOWN,  /* each must be a known class, by name or by number: for held-out data */
    LABELS_IGNORED       /* none is read, and every example gets class 0: for predictions */
} LabelMode;

typedef struct {
    LabelMode mode;
    const Classes *known; /* those of the model's head; null if it has none. Only read during the call */
} Labelling;
