#include "tools/train/tasks/class_metrics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/util.h"

typedef struct {
    int32_t truth, predicted;
    int64_t count;
} Cell;

typedef struct {
    int64_t examples, correct;
} ClassScore;

struct ClassMetrics {
    int32_t classes;
    ClassScore *scores;   /* [classes] */
    ARRAY(Cell) mistakes; /* by true class, then by predicted class */
    int64_t omitted;
};

ClassMetrics *class_metrics_create(int32_t classes)
{
    ClassMetrics *metrics = host_zeroed(1, sizeof *metrics);
    metrics->classes = classes;
    metrics->scores = host_zeroed(classes, sizeof *metrics->scores);
    return metrics;
}

void class_metrics_free(ClassMetrics *metrics)
{
    if (!metrics)
        return;
    free(metrics->scores);
    free(metrics->mistakes.items);
    free(metrics);
}

int32_t likeliest_class(const float *logits, int32_t count)
{
    int32_t best = 0;
    for (int32_t i = 0; i < count; i++) {
        if (!isfinite(logits[i]))
            return NO_CLASS;
        best = logits[i] > logits[best] ? i : best;
    }
    return best;
}

static bool precedes(Cell a, Cell b)
{
    return a.truth != b.truth ? a.truth < b.truth : a.predicted < b.predicted;
}

/* The index of the first mistake that does not precede `cell`. */
static int64_t place_of(const ClassMetrics *metrics, Cell cell)
{
    int64_t low = 0, high = metrics->mistakes.count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (precedes(metrics->mistakes.items[middle], cell))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void add_mistake(ClassMetrics *metrics, Cell cell)
{
    int64_t at = place_of(metrics, cell), count = metrics->mistakes.count;
    if (at < count && !precedes(cell, metrics->mistakes.items[at])) {
        metrics->mistakes.items[at].count++;
    } else if (count < MAX_CONFUSION_CELLS) {
        ARRAY_PUSH(&metrics->mistakes, cell);
        memmove(metrics->mistakes.items + at + 1, metrics->mistakes.items + at, (count - at) * sizeof cell);
        metrics->mistakes.items[at] = cell;
    } else {
        metrics->omitted++;
    }
}

void class_metrics_add(ClassMetrics *metrics, int32_t truth, int32_t predicted)
{
    metrics->scores[truth].examples++;
    if (predicted == truth)
        metrics->scores[truth].correct++;
    else if (predicted != NO_CLASS)
        add_mistake(metrics, (Cell){truth, predicted, 1});
}

static void append_cell(json_t *confusion, Cell cell)
{
    if (cell.count > 0)
        json_array_append_new(confusion,
                              json_pack("[i, i, I]", cell.truth, cell.predicted, (json_int_t)cell.count));
}

static json_t *confusion_json(const ClassMetrics *metrics)
{
    json_t *confusion = json_array();
    int64_t next = 0;
    for (int32_t truth = 0; truth < metrics->classes; truth++) {
        Cell right = {truth, truth, metrics->scores[truth].correct};
        for (int64_t end = place_of(metrics, right); next < end; next++)
            append_cell(confusion, metrics->mistakes.items[next]);
        append_cell(confusion, right);
    }
    return confusion;
}

void class_metrics_summarise(const ClassMetrics *metrics, const Classes *classes, json_t *summary)
{
    json_t *scores = json_array();
    for (int32_t i = 0; i < metrics->classes; i++)
        json_array_append_new(scores,
                              json_pack("{s:o, s:I, s:I}", "label", json_text(classes_name(classes, i)),
                                        "examples", (json_int_t)metrics->scores[i].examples, "correct",
                                        (json_int_t)metrics->scores[i].correct));
    json_object_set_new(summary, "classes", scores);
    json_object_set_new(summary, "confusion", confusion_json(metrics));
    if (metrics->omitted > 0)
        json_object_set_new(summary, "confusion_omitted", json_integer(metrics->omitted));
}
