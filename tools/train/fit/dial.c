#include "tools/train/fit/dial.h"

#include "engine/base/util.h"

typedef struct {
    int64_t budget;
    DialPoint fitting, too_large;
} Bracket;

static void note(Bracket *b, DialPoint point)
{
    *(point.bytes <= b->budget ? &b->fitting : &b->too_large) = point;
}

/* Where the line through two plans meets the budget; or half way, if they give no line. */
static double guess(const Bracket *bracket, DialPoint a, DialPoint b)
{
    double slope = (double)(b.bytes - a.bytes) / (double)(b.value - a.value);
    if (a.bytes == INT64_MAX || b.bytes == INT64_MAX || !(slope > 0))
        return (double)(bracket->fitting.value + bracket->too_large.value) / 2;
    return (double)b.value + (double)(bracket->budget - b.bytes) / slope;
}

/* Memory is nearly a straight line of any count, so a few guesses come close. Within a page it is flat, and
 * there bisection finishes the search. */
int64_t largest_that_fits(Dial dial, DialPoint known, int64_t budget)
{
    if (known.value == dial.max && known.bytes <= budget)
        return dial.max;
    Bracket b = {budget, {0}, {dial.max + 1, INT64_MAX}};
    DialPoint before = {dial.min, dial.predict(dial.context, dial.min)}, last = known;
    if (before.bytes > budget)
        return dial.min - 1;
    note(&b, before);
    note(&b, last);
    int64_t stride = 1;
    for (int guesses = 0; b.too_large.value - b.fitting.value > 1;) {
        double low = (double)b.fitting.value, high = (double)b.too_large.value, half = (high - low) / 2;
        double next = guess(&b, before, last);
        if (guesses < GUESSES && before.bytes != last.bytes) {
            guesses++;
            stride = 1;
        } else {
            stride = MIN(2 * stride, dial.max);
            next = last.value == b.fitting.value ? low + MIN((double)stride, half)
                                                 : high - MIN((double)stride, half);
        }
        before = last;
        last.value = (int64_t)MIN(MAX(next, low + 1), high - 1);
        last.bytes = dial.predict(dial.context, last.value);
        note(&b, last);
    }
    return b.fitting.value;
}
