#include "tools/train/fit/limits.h"

#include <math.h>

#define GUESSES 6 /* after so many, bisection finishes a search */

/* The predicted peak under other options; INT64_MAX if they are refused. */
static int64_t predict(const Settings *from, const Options *options, int64_t *host)
{
    Settings settings;
    CompiledRun *run = NULL;
    bool planned = settings_resolve(from, options, false, &settings) == STATUS_OK &&
                   compile_for_sizes(&settings, &run) == STATUS_OK;
    int64_t predicted = planned ? run->predicted : INT64_MAX;
    *host = planned ? run->ledger.bytes[KIND_HOST] : 0;
    compiled_free(run);
    return predicted;
}

/* One value of the option that grows, and the size of its plan. */
typedef struct {
    int64_t value, bytes;
} Point;

typedef struct {
    const Settings *settings;
    const char *option;
    int64_t budget;
    Point fitting, too_large;
} Search;

static void note(Search *s, Point point)
{
    *(point.bytes <= s->budget ? &s->fitting : &s->too_large) = point;
}

static Point plan_at(const Search *s, int64_t value)
{
    Options o = s->settings->options;
    int64_t host;
    if (option_set(&o, option_named(s->option), path_format("%lld", (long long)value).text, GIVEN) !=
        STATUS_OK)
        return (Point){value, INT64_MAX};
    return (Point){value, predict(s->settings, &o, &host)};
}

/* Where the line through two plans meets the budget; or half way, if they give no line. */
static double guess(const Search *s, Point a, Point b)
{
    double slope = (double)(b.bytes - a.bytes) / (double)(b.value - a.value);
    if (a.bytes == INT64_MAX || b.bytes == INT64_MAX || !(slope > 0))
        return (double)(s->fitting.value + s->too_large.value) / 2;
    return (double)b.value + (double)(s->budget - b.bytes) / slope;
}

/* Memory is nearly a straight line of either option, so a few guesses come close. Within a page it is flat,
 * and there bisection finishes the search. */
static int64_t search(const CompiledRun *run, int64_t budget, const char *option, int64_t own, int64_t min,
                      int64_t max)
{
    Search s = {run->settings, option, budget, {0}, {max + 1, INT64_MAX}};
    Point before = plan_at(&s, min), last = {own, run->predicted};
    if (before.bytes > budget)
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
            stride = MIN(2 * stride, max);
            next = last.value == s.fitting.value ? low + MIN((double)stride, half)
                                                 : high - MIN((double)stride, half);
        }
        before = last;
        last = plan_at(&s, (int64_t)MIN(MAX(next, low + 1), high - 1));
        note(&s, last);
    }
    return s.fitting.value;
}

int64_t find_max_batch(const CompiledRun *run, int64_t budget)
{
    return search(run, budget, "batch-size", run->settings->options.batch_size, 1,
                  max_batch_size(run->settings));
}

int64_t find_max_seq_len(const CompiledRun *run, int64_t budget)
{
    const Options *o = &run->settings->options;
    int64_t max = run->config.learned_positions ? run->config.max_positions : MAX_TOKENS;
    return search(run, budget, "seq-len", o->seq_len, 2,
                  MIN(max, MAX_BATCH_TOKENS / o->batch_size / (1 + has_pairs(run->settings))));
}

static MinGpus plan_on(const Settings *settings, int ranks, Zero zero)
{
    Settings imagined = *settings;
    imagined.goal.dry_run = true;
    CHOOSE(&imagined.options, gpus, ranks);
    CHOOSE(&imagined.options, zero, zero);
    MinGpus plan = {ranks, zero};
    plan.predicted = predict(&imagined, &imagined.options, &plan.host);
    return plan;
}

/* A rank holds a part of its own, and a share of the rest. Two plans give both, and so the ranks at which the
 * budget is met: infinitely many if the first part alone is over it. */
static double guess_ranks(MinGpus a, MinGpus b, int64_t budget)
{
    double shared = (double)(a.predicted - b.predicted) / (1.0 / a.ranks - 1.0 / b.ranks);
    double spare = (double)(budget - a.predicted) + shared / a.ranks;
    return shared > 0 && spare > 0 ? ceil(shared / spare) : INFINITY;
}

/* At the stage of `last`, a plan on more than one rank. */
static MinGpus min_gpus_at_stage(const Settings *settings, int64_t budget, MinGpus last)
{
    MinGpus fitting = {0}, before = {0};
    int too_few = 1;
    for (int guesses = 0;; guesses++) {
        if (last.predicted <= budget)
            fitting = last;
        else
            too_few = last.ranks;
        int enough = fitting.ranks ? fitting.ranks : MAX_RANKS + 1;
        double next = guesses         ? guess_ranks(before, last, budget)
                      : fitting.ranks ? last.ranks - 1
                                      : 4 * last.ranks;
        if (enough - too_few == 1 || (!fitting.ranks && isinf(next)))
            return fitting;
        if (isinf(next) || guesses > GUESSES)
            next = (too_few + enough) / 2.0;
        before = last;
        last = plan_on(settings, (int)MIN(MAX(next, too_few + 1), enough - 1), last.zero);
    }
}

/* A lower stage may need fewer ranks than a higher one, which holds whole layers beside its shards. */
MinGpus find_min_gpus(const CompiledRun *run, int64_t budget)
{
    const Settings *settings = run->settings;
    MinGpus best = settings->ranks.count > 1 ? plan_on(settings, 1, 0)
                                             : (MinGpus){1, 0, run->predicted, run->ledger.bytes[KIND_HOST]};
    if (best.predicted <= budget)
        return best;
    best = (MinGpus){0};
    if (!can_shard(settings))
        return best;
    for (Zero zero = ZERO_WEIGHTS; zero >= (run->step ? ZERO_STATE : ZERO_WEIGHTS); zero--) {
        MinGpus first = plan_on(settings, best.ranks ? best.ranks : 2, zero);
        if (best.ranks && first.predicted > budget)
            continue;
        best = min_gpus_at_stage(settings, budget, first);
    }
    return best;
}

Path min_gpus_flags(int ranks, Zero zero)
{
    return ranks > 1 ? path_format("--gpus %d --zero %d", ranks, (int)zero) : path_format("--gpus 1");
}
