#include "tools/train/fit/search.h"

#include <math.h>

#include "tools/train/fit/dial.h"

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

/* A count in `choice`, as a Dial whose value is the blocks that are spared. */
typedef struct {
    Fitter *fitter;
    Choice *choice;
    int64_t *count, most;
} Sparing;

static int64_t predict_sparing(void *context, int64_t spared)
{
    const Sparing *s = context;
    *s->count = s->most - spared;
    return fitter_plan(s->fitter, *s->choice)->predicted;
}

/* Lowers a count in `choice` as far as the device's memory allows. Returns whether that fits. */
static bool lower(const Search *s, Choice *choice, int64_t *count, int64_t least)
{
    Sparing sparing = {s->fitter, choice, count, *count};
    Dial dial = {predict_sparing, &sparing, 0, *count - least};
    if (predict_sparing(&sparing, 0) > s->budget.bytes)
        return false;
    DialPoint all = {dial.max, predict_sparing(&sparing, dial.max)};
    *count = sparing.most - largest_that_fits(dial, all, s->budget.bytes);
    return true;
}

/* Unasked, activations are offloaded only with every block recomputed: all of them would pin ten times more.
 */
static int64_t least_recomputed(const Search *s, Choice choice)
{
    return choice.offload & ~s->plainest.offload & OFFLOAD_ACTIVATIONS ? s->utmost.recomputed
                                                                       : s->plainest.recomputed;
}

static bool lower_recomputed(const Search *s, Choice *choice)
{
    return lower(s, choice, &choice->recomputed, least_recomputed(s, *choice));
}

static bool lower_offloaded(const Search *s, Choice *choice)
{
    return lower(s, choice, &choice->offloaded, s->plainest.offloaded);
}

/* The most blocks that a choice can recompute and still win, if it waits so long for its copies. Its work
 * grows in a straight line with them. */
static int64_t recomputed_to_win(const Search *s, Choice choice, double waiting)
{
    Choice few = s->plainest, many = s->plainest;
    few.batch_size = many.batch_size = choice.batch_size;
    few.zero = many.zero = choice.zero;
    many.recomputed = s->utmost.recomputed;
    if (!s->best)
        return many.recomputed;
    double least = work_seconds(&fitter_plan(s->fitter, few)->cost, s->rates) + waiting;
    if (least >= s->to_beat)
        return -1;
    double most = work_seconds(&fitter_plan(s->fitter, many)->cost, s->rates) + waiting;
    double share = most < s->to_beat ? 1 : (s->to_beat - least) / (most - least);
    return few.recomputed + (int64_t)(share * (double)(many.recomputed - few.recomputed));
}

/* Trades recomputing for offloading, with the rest of the choice fixed. Recomputing least wins if the copies
 * hide. Else this walks there from the other extreme, and the wait for copies only grows on the way. */
static void consider_counts(Search *s, Choice choice)
{
    choice.recomputed = recomputed_to_win(s, choice, 0);
    Choice end = choice;
    if (choice.recomputed < least_recomputed(s, choice) || !lower_recomputed(s, &end))
        return;
    lower_offloaded(s, &end);
    consider(s, end);
    int64_t stride = divide_up(choice.recomputed - end.recomputed, TRADES), next = choice.recomputed;
    for (double waiting = 0; choice.offloaded > s->plainest.offloaded;) {
        Choice trade = choice;
        trade.recomputed = MIN(next, recomputed_to_win(s, choice, waiting));
        if (trade.recomputed <= end.recomputed || !lower_offloaded(s, &trade))
            return;
        lower_recomputed(s, &trade);
        consider(s, trade);
        const StepCost *cost = &fitter_plan(s->fitter, trade)->cost;
        waiting = step_seconds(cost, s->rates) - work_seconds(cost, s->rates);
        next = trade.recomputed - stride;
    }
}

/* Each batch size that divides a step's examples, largest first. A smaller one never saves work. */
static void consider_splits(Search *s, Choice choice)
{
    int64_t examples = fitter_step_examples(s->fitter);
    int64_t min = MAX(s->utmost.batch_size, divide_up(examples, MAX_BATCH));
    int64_t max = trains_batch_norm(&s->fitter->settings) ? s->plainest.batch_size : MIN(examples, MAX_BATCH);
    Choice lean = leaner_plan(s->fitter, s->utmost)->choice;
    for (choice.batch_size = max; choice.batch_size >= min; choice.batch_size--) {
        if (examples % choice.batch_size != 0)
            continue;
        if (recomputed_to_win(s, choice, 0) < least_recomputed(s, choice))
            return;
        lean.batch_size = choice.batch_size;
        if (choice.offload == s->plainest.offload ||
            fitter_plan(s->fitter, lean)->predicted <= s->budget.bytes)
            consider_counts(s, choice);
    }
}

/* The plainest set comes first. The embeddings cost nothing, so they go with any other. */
static void consider_offloads(Search *s, Choice choice)
{
    unsigned optional = s->utmost.offload & ~s->plainest.offload;
    consider(s, choice);
    for (unsigned added = 0; added <= optional; added++) {
        choice.offload = s->plainest.offload | added;
        choice.offloaded = choice.offload & BLOCK_OFFLOADS ? s->utmost.offloaded : 0;
        unsigned embeddings = choice.offload & OFFLOAD_WEIGHTS ? 0 : optional & OFFLOAD_EMBEDDINGS;
        if (!(added & ~optional) && (!added || (added & OFFLOAD_EMBEDDINGS) == embeddings))
            consider_splits(s, choice);
    }
}

static void consider_stages(Search *s)
{
    s->utmost = fitter_utmost(s->fitter, s->plainest.on_disk);
    for (Choice choice = s->plainest; choice.zero <= ZERO_WEIGHTS; choice.zero++) {
        s->utmost.zero = choice.zero;
        if (fitter_may_take_stage(s->fitter, choice.zero))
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
    return s.best ? s.best : fitter_leanest(f);
}

bool fitter_can_fit(Fitter *f, Budget budget)
{
    const Candidate *leanest = fitter_leanest(f);
    return candidate_fits(leanest, budget) ||
           (leanest->predicted <= budget.bytes && candidate_fits(fitter_choose(f, budget, NULL), budget));
}
