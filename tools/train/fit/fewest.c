#include "tools/train/fit/fewest.h"

#include <math.h>

#define GUESSES 6 /* after so many, halving finishes a search */

static Fewest plan_on(const Job *job, int ranks, int zero)
{
    Fitter fitter = job_fitter(job, options_copy(&job->options));
    Options *o = &fitter.options;
    option_replace_integer(&o->gpus, ranks);
    option_replace_text(o, &o->zero, path_format("%d", zero).text);
    options_imagine_ranks(o);
    const Candidate *candidate = fitter_as_given(&fitter);
    Fewest plan = {ranks, zero, candidate->predicted, candidate->host};
    fitter_free(&fitter);
    return plan;
}

/* A rank holds a part of its own, and a share of the rest. Two plans give both, and so the ranks at which the
 * budget is met: infinitely many if the first part alone is over it. */
static double guess_ranks(Fewest a, Fewest b, int64_t budget)
{
    double shared = (double)(a.predicted - b.predicted) / (1.0 / a.ranks - 1.0 / b.ranks);
    double room = (double)(budget - a.predicted) + shared / a.ranks;
    return shared > 0 && room > 0 ? ceil(shared / room) : INFINITY;
}

/* At the stage of `last`, a plan on more than one rank. */
static Fewest fewest_at_stage(const Job *job, Fewest last)
{
    Fewest fitting = {0}, before = {0};
    int too_few = 1;
    for (int guesses = 0;; guesses++) {
        if (last.predicted <= job->budget)
            fitting = last;
        else
            too_few = last.ranks;
        int enough = fitting.ranks ? fitting.ranks : MAX_RANKS + 1;
        double next = guesses         ? guess_ranks(before, last, job->budget)
                      : fitting.ranks ? last.ranks - 1
                                      : 4 * last.ranks;
        if (enough - too_few == 1 || (!fitting.ranks && isinf(next)))
            return fitting;
        if (isinf(next) || guesses > GUESSES)
            next = (too_few + enough) / 2.0;
        before = last;
        last = plan_on(job, (int)MIN(MAX(next, too_few + 1), enough - 1), last.zero);
    }
}

/* A lower stage may need fewer ranks than a higher one, which holds whole layers beside its shares. */
Fewest job_fewest_ranks(const Job *job)
{
    const CompiledRun *own = job->compiled;
    Fewest best = job->options.ranks.count > 1 ? plan_on(job, 1, 0)
                                               : (Fewest){1, 0, own->predicted, own->ledger.bytes[KIND_HOST]};
    if (best.predicted <= job->budget)
        return best;
    best = (Fewest){0};
    for (int zero = ZERO_WEIGHTS; zero >= (own->step ? ZERO_STATE : ZERO_WEIGHTS); zero--) {
        Fewest first = plan_on(job, best.ranks ? best.ranks : 2, zero);
        if (best.ranks && first.predicted > job->budget)
            continue;
        best = fewest_at_stage(job, first);
    }
    return best;
}

Path fewest_flags(Fewest fewest)
{
    return fewest.ranks > 1 ? path_format("--gpus %d --zero %d", fewest.ranks, fewest.zero)
                            : path_format("--gpus 1");
}
