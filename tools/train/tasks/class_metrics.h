/* What a classifier got right and wrong in one evaluation. Its memory grows with the classes, and not with
 * their square or with the examples. */
#pragma once

#include "data/examples/classes.h"
#include "data/json.h"

#define MAX_CONFUSION_CELLS                                                                                  \
    16384 /* of the confusion matrix, off its diagonal: all there are of 128 classes */

typedef struct ClassMetrics ClassMetrics;

ClassMetrics *class_metrics_create(int32_t classes);
void class_metrics_free(ClassMetrics *metrics); /* null is fine */

/* The first of the largest logits; NO_CLASS if any is not finite, which counts as a mistake. */
int32_t likeliest_class(const float *logits, int32_t count);

void class_metrics_add(ClassMetrics *metrics, int32_t truth, int32_t predicted);

/* Adds to the summary of `train`, or to the result of `eval`:
 *   "classes":   [{"label": "cat", "examples": 50, "correct": 47}, ...], one for each class, by its number
 *   "confusion": [[true, predicted, count], ...], the cells that are not zero, the diagonal's too, in order
 *   "confusion_omitted": the mistakes in cells that had no room, only if there are any */
void class_metrics_summarise(const ClassMetrics *metrics, const Classes *classes, json_t *summary);
