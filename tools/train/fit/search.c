#include "tools/train/fit/search.h"

#include <math.h>
#include <stddef.h>

/* The estimate cannot tell nearer times apart, so a plainer choice stands unless another takes less than this
 * share of its time. */
#define CLEARLY_FASTER 0.99

#define TRADES 6 /* at most, of recomputing for offloading, that are tried between their two extremes */

/* A laptop's. Only their proportions matter, since they only rank the choices. */
static const Rates CPU_RATES = {0.4, 0.4, 40, 40, 4};

/* Of the choice, and the same with no weights streamed unasked. */
static const Candidate *leaner_plan(Fitter *f, Choice choice)
{
    const Candidate *streamed = fitter_plan(f, choice);
    choice.offload &= ~OFFLOAD_WEIGHTS | f->settings.options.offload;
    if (!(choice.offload & BLOCK_OFFLOADS))
        choice.offloaded = 0;
    const Candidate *resident = fitter_plan(f, choice);
    return resident->predicted <= streamed->predicted ? resident : streamed;
}

/* The highest ZeRO stage need not take least: it holds whole layers beside its shards. */
const Candidate *fitter_leanest(Fitter *f)
{
    const Candidate *leanest = leaner_plan(f, fitter_utmost(f, f->settings.options.offload_dir != NULL));
    for (Choice choice = leanest->choice; leanest->sizes && ++choice.zero <= ZERO_WEIGHTS;)
        if (fitter_may_take_stage(f, choice.zero) && fitter_plan(f, choice)->predicted < leanest->predicted)
            leanest = fitter_plan(f, choice);
    return leanest;
}

typedef struct {
    Fitter *fitter;
    Budget budget;
    Rates rates;
    Choice plainest, utmost;
    const Candidate *best; /* null until one fits */
    double to_beat;        /* seconds */
} Search;

static void consider(Search *s, Choice choice)
{
    const Candidate *candidate = fitter_plan(s->fitter, choice);
    if (!candidate_fits(candidate, s->budget))
        return;
    double seconds = step_seconds(&candidate->cost, s->rates);
    if (seconds < s->to_beat) {
        s->best = candidate;
        s->to_beat = CLEARLY_FASTER * seconds;
    }
}

/* One of a choice's counts of blocks. */
typedef struct {
    size_t field;
    int64_t least, most;
    bool frees_host; /* and the disk, so their budgets bind it too */
    double saving;   /* of each block, roughly; 0 if unknown */
} Count;

/* The bytes by which a choice misses the budgets that a count can help it to meet. */
static int64_t excess(const Search *s, Choice choice, Count count)
{
    const Candidate *c = fitter_plan(s->fitter, choice);
    int64_t offloaded = MAX(c->host - s->budget.host_bytes, c->disk - s->budget.disk_bytes);
    return MAX(c->predicted - s->budget.bytes, count.frees_host ? offloaded : INT64_MIN);
}

static int64_t *count_in(Choice *choice, Count count)
{
    return (int64_t *)((char *)choice + count.field);
}

/* Its saving is that in `sample`. */
static Count measure_count(const Search *s, Count count, Choice sample)
{
    if (count.least == count.most)
        return count;
    *count_in(&sample, count) = count.least;
    count.saving = (double)fitter_plan(s->fitter, sample)->predicted;
    *count_in(&sample, count) = count.most;
    count.saving -= (double)fitter_plan(s->fitter, sample)->predicted;
    count.saving /= (double)(count.most - count.least);
    return count;
}

/* Moves a count to the least at which memory is enough, and returns whether there is one. Memory
 * is nearly a straight line of it, so a guess or two find that. Only `exact` tries one less to be sure. */
static bool settle(const Search *s, Choice *choice, Count count, bool exact)
{
    int64_t *blocks = count_in(choice, count), too_few = count.least - 1, enough = count.most + 1;
    for (double last_over = NAN, last_blocks = NAN; enough - too_few > 1;) {
        *blocks = MIN(MAX(*blocks, too_few + 1), enough - 1);
        double over = (double)excess(s, *choice, count);
        double saving = (last_over - over) / ((double)*blocks - last_blocks);
        count.saving = saving > 0 ? saving : MAX(count.saving, 1);
        *(over > 0 ? &too_few : &enough) = *blocks;
        if (!exact && over <= 0 && -over < count.saving)
            break;
        last_over = over, last_blocks = (double)*blocks;
        *blocks += (int64_t)MIN(ceil(over / count.saving), (double)count.most);
    }
    *blocks = MIN(enough, count.most);
    return enough <= count.most;
}

/* Unasked, activations are offloaded only with every block recomputed: all of them would pin ten times more.
 * If they were asked for, from a fixed number of blocks, only recomputing makes them fewer. */
static Count recomputed_count(const Search *s, Choice choice)
{
    bool all = choice.offload & ~s->plainest.offload & OFFLOAD_ACTIVATIONS;
    return (Count){offsetof(Choice, recomputed), all ? s->utmost.recomputed : s->plainest.recomputed,
                   s->utmost.recomputed,
                   s->plainest.offload & OFFLOAD_ACTIVATIONS && s->plainest.offloaded == s->utmost.offloaded};
}

static Count offloaded_count(const Search *s, Choice choice)
{
    return (Count){offsetof(Choice, offloaded), s->plainest.offloaded,
                   choice.offload & BLOCK_OFFLOADS ? s->utmost.offloaded : 0};
}

/* With its batch and its ZeRO stage, but only the offload that was asked for. */
static Choice plain_twin(const Search *s, Choice choice, int64_t recomputed)
{
    Choice twin = s->plainest;
    twin.batch_size = choice.batch_size, twin.zero = choice.zero, twin.recomputed = recomputed;
    return twin;
}

/* The most blocks that a choice can recompute and still win, if it waits so long for its copies. Its work
 * grows in a straight line with them. */
static int64_t recomputed_to_win(const Search *s, Choice choice, double waiting)
{
    int64_t few = s->plainest.recomputed, many = s->utmost.recomputed;
    if (!s->best)
        return many;
    double least =
        work_seconds(&fitter_plan(s->fitter, plain_twin(s, choice, few))->cost, s->rates) + waiting;
    if (least >= s->to_beat)
        return -1;
    double most =
        work_seconds(&fitter_plan(s->fitter, plain_twin(s, choice, many))->cost, s->rates) + waiting;
    double share = most < s->to_beat ? 1 : (s->to_beat - least) / (most - least);
    return few + (int64_t)(share * (double)(many - few));
}

/* Trades recomputing for offloading, with the rest of the choice fixed. Recomputing least wins if the copies
 * hide. Else this walks there from the other extreme, and the wait for copies only grows on the way. */
static void consider_counts(Search *s, Choice choice)
{
    Count recomputed = recomputed_count(s, choice), offloaded = offloaded_count(s, choice);
    choice.recomputed = recomputed.most, choice.offloaded = offloaded.most;
    const Candidate *most = fitter_plan(s->fitter, choice);
    if (excess(s, choice, recomputed) > 0)
        return;
    recomputed = measure_count(s, recomputed, plain_twin(s, choice, 0));
    double spare = (double)(s->budget.bytes - most->predicted);
    recomputed.most = recomputed_to_win(s, choice, 0);
    if ((double)(choice.recomputed - recomputed.most - 1) * recomputed.saving > spare)
        return;
    offloaded = measure_count(s, offloaded, choice);
    Choice end = choice;
    end.recomputed -= (int64_t)(spare / MAX(recomputed.saving, 1));
    if (!settle(s, &end, recomputed, false))
        return;
    settle(s, &end, offloaded, false);
    consider(s, end);
    int64_t stride = divide_up(recomputed.most - end.recomputed, TRADES), next = recomputed.most;
    for (double waiting = 0; offloaded.saving > 0;) {
        choice.recomputed = MIN(next, recomputed_to_win(s, choice, waiting));
        double freed = (double)(choice.recomputed - end.recomputed) * recomputed.saving;
        choice.offloaded = end.offloaded - (int64_t)(freed / offloaded.saving);
        if (choice.recomputed <= end.recomputed || !settle(s, &choice, offloaded, false))
            return;
        settle(s, &choice, recomputed, false);
        consider(s, choice);
        const StepCost *cost = &fitter_plan(s->fitter, choice)->cost;
        waiting = step_seconds(cost, s->rates) - work_seconds(cost, s->rates);
        next = choice.recomputed - stride;
    }
}

/* Offloading saves no more than it moves. */
static bool is_hopeless(const Search *s, Choice choice)
{
    int64_t over =
        fitter_plan(s->fitter, plain_twin(s, choice, s->utmost.recomputed))->predicted - s->budget.bytes;
    return over > (choice.on_disk ? s->budget.disk_bytes : s->budget.host_bytes);
}

/* Each batch size that divides a step's examples, largest first. A smaller one never saves work. */
static void consider_splits(Search *s, Choice choice)
{
    int64_t examples = fitter_step_examples(s->fitter);
    int64_t min = MAX(s->utmost.batch_size, divide_up(examples, MAX_BATCH));
    int64_t max = trains_batch_norm(&s->fitter->settings) ? s->plainest.batch_size : MIN(examples, MAX_BATCH);
    for (choice.batch_size = max; choice.batch_size >= min; choice.batch_size--) {
        if (examples % choice.batch_size != 0)
            continue;
        if (recomputed_to_win(s, choice, 0) < recomputed_count(s, choice).least)
            return;
        if (!is_hopeless(s, choice))
            consider_counts(s, choice);
    }
}

/* The plainest set comes first. The embeddings cost nothing, so they go with any other. */
static void consider_offloads(Search *s, Choice choice)
{
    unsigned optional = s->utmost.offload & ~s->plainest.offload;
    for (unsigned added = 0; added <= optional; added++) {
        choice.offload = s->plainest.offload | added;
        unsigned embeddings = choice.offload & OFFLOAD_WEIGHTS ? 0 : optional & OFFLOAD_EMBEDDINGS;
        if (!(added & ~optional) && (!added || (added & OFFLOAD_EMBEDDINGS) == embeddings))
            consider_splits(s, choice);
    }
}

static void consider_stages(Search *s)
{
    s->utmost = fitter_utmost(s->fitter, s->plainest.on_disk);
    consider(s, s->plainest);
    for (Choice choice = s->plainest; choice.zero <= ZERO_WEIGHTS; choice.zero++) {
        s->utmost.zero = choice.zero;
        if (fitter_may_take_stage(s->fitter, choice.zero) &&
            leaner_plan(s->fitter, s->utmost)->predicted <= s->budget.bytes)
            consider_offloads(s, choice);
    }
}

const Candidate *fitter_choose(Fitter *f, Budget budget, const GpuSpec *gpu)
{
    Rates rates = gpu ? gpu_rates(gpu, f->settings.ranks.count) : CPU_RATES;
    Search s = {f, budget, rates, fitter_plainest(f), .to_beat = INFINITY};
    consider_stages(&s);
    if (!s.best && !s.plainest.on_disk && f->settings.options.offload_dir) {
        s.plainest.on_disk = true;
        consider_stages(&s);
    }
    if (!s.best)
        return fitter_leanest(f);
    Choice choice = s.best->choice;
    Count offloaded = measure_count(&s, offloaded_count(&s, choice), choice);
    settle(&s, &choice, measure_count(&s, recomputed_count(&s, choice), plain_twin(&s, choice, 0)), true);
    settle(&s, &choice, offloaded, true);
    const Candidate *fewest = fitter_plan(f, choice);
    return candidate_fits(fewest, budget) ? fewest : s.best;
}

bool fitter_can_fit(Fitter *f, Budget budget)
{
    const Candidate *leanest = fitter_leanest(f);
    return candidate_fits(leanest, budget) ||
           (leanest->predicted <= budget.bytes && candidate_fits(fitter_choose(f, budget, NULL), budget));
}
