#include "tools/train/fit/reach.h"

#include "tools/job/options/tasks.h"

/* One value of the option that grows, and the size of its plan: INT64_MAX if it was refused. */
typedef struct {
    int64_t value, bytes;
} Point;

typedef struct {
    const Job *job;
    const OptionInfo *option;
    Point fitting, too_large;
} Search;

static void note(Search *s, Point point)
{
    *(point.bytes <= s->job->budget ? &s->fitting : &s->too_large) = point;
}

static Point plan_at(const Search *s, int64_t value)
{
    Fitter fitter = job_fitter(s->job, options_copy(&s->job->options));
    Option *option = option_at(&fitter.options, s->option);
    option_replace_integer(option, value);
    option->origin = GIVEN;
    Point point = {value, fitter_as_given(&fitter)->predicted};
    fitter_free(&fitter);
    return point;
}

/* Where the line through two plans meets the budget; or half way, if they give no line. */
static double guess(const Search *s, Point a, Point b)
{
    double slope = (double)(b.bytes - a.bytes) / (double)(b.value - a.value);
    if (a.bytes == INT64_MAX || b.bytes == INT64_MAX || !(slope > 0))
        return (double)(s->fitting.value + s->too_large.value) / 2;
    return (double)b.value + (double)(s->job->budget - b.bytes) / slope;
}

/* Memory is nearly a straight line of either option, so a few guesses come close. Within a page it is flat,
 * and there halving finishes the search. */
static int64_t search(const Job *job, const char *name, int64_t least, int64_t most)
{
    enum { GUESSES = 6 };
    Search s = {job, NULL, {0}, {most + 1, INT64_MAX}};
    if (option_find(name, job->command, &s.option) != STATUS_OK)
        return 0;
    Point before = plan_at(&s, least),
          last = {option_at(&job->options, s.option)->integer, job->compiled->predicted};
    if (before.bytes > job->budget)
        return 0;
    note(&s, before);
    note(&s, last);
    int64_t stride = 1;
    for (int guesses = 0; s.too_large.value - s.fitting.value > 1;) {
        double low = (double)s.fitting.value, high = (double)s.too_large.value, half = (high - low) / 2;
        double next = guess(&s, before, last);
        if (guesses < GUESSES && before.bytes != last.bytes) {
            guesses++;
            stride = 1;
        } else {
            stride = MIN(2 * stride, most);
            next = last.value == s.fitting.value ? low + MIN((double)stride, half)
                                                 : high - MIN((double)stride, half);
        }
        before = last;
        last = plan_at(&s, (int64_t)MIN(MAX(next, low + 1), high - 1));
        note(&s, last);
    }
    return s.fitting.value;
}

int64_t job_largest_batch(const Job *job)
{
    return search(job, "batch-size", 1, most_batch_size(&job->options, &job->compiled->config));
}

int64_t job_longest_sequence(const Job *job)
{
    const Options *o = &job->options;
    const Config *config = &job->source.config;
    int64_t most = config->learned_positions ? config->max_positions : MAX_TOKENS;
    return search(job, "seq-len", 2, MIN(most, MAX_BATCH_TOKENS / o->batch_size));
}
