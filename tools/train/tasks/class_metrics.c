#include "tools/train/tasks/class_metrics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/util.h"

typedef struct {
    int32_t truth, predicted;
    int64_t count;
} Cell;

struct ClassMetrics {
    int32_t classes;
    ClassScore *scores;   /* [classes] */
    ARRAY(Cell) mistakes; /* by true class, then by predicted class */
    int64_t omitted;
};

ClassMetrics *class_metrics_create(int32_t classes)
{
    ClassMetrics *tally = host_zeroed(1, sizeof *tally);
    tally->classes = classes;
    tally->scores = host_zeroed(classes, sizeof *tally->scores);
    for (int32_t i = 0; i < classes; i++)
        tally->scores[i].number = i;
    return tally;
}

void class_metrics_free(ClassMetrics *tally)
{
    if (!tally)
        return;
    free(tally->scores);
    free(tally->mistakes.items);
    free(tally);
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
static int64_t place_of(const ClassMetrics *tally, Cell cell)
{
    int64_t low = 0, high = tally->mistakes.count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (precedes(tally->mistakes.items[middle], cell))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void add_mistake(ClassMetrics *tally, Cell cell)
{
    int64_t at = place_of(tally, cell), count = tally->mistakes.count;
    if (at < count && !precedes(cell, tally->mistakes.items[at])) {
        tally->mistakes.items[at].count++;
    } else if (count < MAX_CONFUSION_CELLS) {
        ARRAY_PUSH(&tally->mistakes, cell);
        memmove(tally->mistakes.items + at + 1, tally->mistakes.items + at, (count - at) * sizeof cell);
        tally->mistakes.items[at] = cell;
    } else {
        tally->omitted++;
    }
}

void class_metrics_add(ClassMetrics *tally, int32_t truth, int32_t predicted)
{
    tally->scores[truth].examples++;
    if (predicted == truth)
        tally->scores[truth].correct++;
    else if (predicted != NO_CLASS)
        add_mistake(tally, (Cell){truth, predicted, 1});
}

static bool is_worse(ClassScore a, ClassScore b)
{
    return a.correct * b.examples < b.correct * a.examples;
}

int class_metrics_worst(const ClassMetrics *tally, ClassScore *worst, int most)
{
    int count = 0;
    for (const ClassScore *s = tally->scores; s < tally->scores + tally->classes; s++) {
        if (s->correct == s->examples || (count == most && !is_worse(*s, worst[most - 1])))
            continue;
        int at = count < most ? count++ : most - 1;
        for (; at > 0 && is_worse(*s, worst[at - 1]); at--)
            worst[at] = worst[at - 1];
        worst[at] = *s;
    }
    return count;
}

static void append_cell(json_t *confusion, Cell cell)
{
    if (cell.count > 0)
        json_array_append_new(confusion,
                              json_pack("[i, i, I]", cell.truth, cell.predicted, (json_int_t)cell.count));
}

static json_t *confusion_json(const ClassMetrics *tally)
{
    json_t *confusion = json_array();
    int64_t next = 0;
    for (int32_t truth = 0; truth < tally->classes; truth++) {
        Cell right = {truth, truth, tally->scores[truth].correct};
        for (int64_t end = place_of(tally, right); next < end; next++)
            append_cell(confusion, tally->mistakes.items[next]);
        append_cell(confusion, right);
    }
    return confusion;
}

void class_metrics_summarise(const ClassMetrics *tally, const Classes *classes, json_t *summary)
{
    json_t *scores = json_array();
    for (int32_t i = 0; i < tally->classes; i++)
        json_array_append_new(scores,
                              json_pack("{s:o, s:I, s:I}", "label", json_text(classes_name(classes, i)),
                                        "examples", (json_int_t)tally->scores[i].examples, "correct",
                                        (json_int_t)tally->scores[i].correct));
    json_object_set_new(summary, "classes", scores);
    json_object_set_new(summary, "confusion", confusion_json(tally));
    if (tally->omitted > 0)
        json_object_set_new(summary, "confusion_omitted", json_integer(tally->omitted));
}
